"""The options, each with its ini twin. This is loaded in every run, so it imports only pytest."""

from typing import Any, Literal, NamedTuple

import pytest


class Option(NamedTuple):
    name: str
    kind: Literal["linelist", "string", "int", "float", "bool"]
    metavar: str
    help: str

    @property
    def flag(self) -> str:
        return f"--tvm-{self.name}"

    @property
    def key(self) -> str:
        return f"tvm_{self.name.replace('-', '_')}"


OPTIONS = (
    Option("models", "linelist", "PATH", "a folder, model, archive or hf://org/repo[@rev][/path]"),
    Option("opsets", "linelist", "LIST", "opsets to convert to, such as native,13,21"),
    Option("dim", "linelist", "NAME=SIZES", "sizes for a symbolic dim: N=1,4 or past=0..2048"),
    Option("input-shapes", "linelist", "SHAPES", 'one shape set: "data:[1,3,224,224] mask:[1,8]"'),
    Option("shape-modes", "linelist", "LIST", "static, dynamic or both (default: both)"),
    Option("target", "linelist", "TARGET", "a name, JSON or 'llvm -mcpu=…' (default: llvm)"),
    Option("pipeline", "linelist", "NAME", "fused, passes, Pass+Pass, package.module:function, …"),
    Option("rewrite", "linelist", "NAME", "change the model first: such as fold, a+b or module:f"),
    Option(
        "device", "string", "SPEC", "local, none, qemu, rpc://host:port, tracker://host:port/key"
    ),
    Option("cc", "string", "COMPILER", "links for another architecture (default: from the triple)"),
    Option("tolerance", "float", "X", "allowed error as a share of the output's largest magnitude"),
    Option("seed", "int", "N", "decides the inputs (default: 0)"),
    Option("timeout", "float", "SECONDS", "time limit for one case (default: 900)"),
    Option("memory", "float", "GB", "memory limit for one case (default: 4/5 of the machine's)"),
    Option("reduce", "float", "SECONDS", "time to shrink each distinct failure (default: 60)"),
    Option("findings", "int", "N", "the most faults to look for in one case (default: 5)"),
    Option("dump-ir", "bool", "", "keep the IR of every case, also of those that pass"),
    Option("out", "string", "DIR", "where results go (default: tvm-results)"),
    Option("baseline", "string", "FILE", "known failures"),
    Option("against", "string", "TVM", "another build to compare with: 0.26, a venv or a folder"),
    Option("update-baseline", "bool", "", "rewrite the baseline from this run"),
    Option("shard", "string", "I/N", "run share I of N, counted from 1"),
    Option("cache", "bool", "", "reuse a pass whose every ingredient is unchanged"),
    Option("explore", "int", "N", "one more case per model, in which Hypothesis tries N examples"),
    Option("explore-nonfinite", "bool", "", "let --tvm-explore draw NaN and infinity too"),
    Option("tune-trials", "int", "N", "MetaSchedule trials in the tuned pipeline (default: 8)"),
    Option("generate", "int", "N", "add N generated graphs"),
    Option("generate-seconds", "float", "S", "run no more generated graphs after S seconds"),
    Option("generate-ops", "linelist", "LIST", "each generated graph holds one of these operators"),
    Option("measure", "bool", "", "time each passing case against onnxruntime"),
    Option(
        "slowdown", "float", "X", "how many times slower than the baseline fails (default: 1.5)"
    ),
)


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("tvm", "checking Apache TVM against onnxruntime")
    for option in OPTIONS:
        ways: dict[str, dict[str, Any]] = {
            "bool": {"action": "store_true"},
            "linelist": {"action": "append"},
            "int": {"type": int},
            "float": {"type": float},
        }
        way = ways.get(option.kind, {}) | ({"metavar": option.metavar} if option.metavar else {})
        text = option.help + ("; repeatable" if option.kind == "linelist" else "")
        group.addoption(option.flag, dest=option.key, default=None, help=text, **way)
        parser.addini(option.key, option.help, type=option.kind, default=None)


def names_models(config: pytest.Config) -> bool:
    return bool(config.getoption("tvm_models") or ini_value(config, "tvm_models"))


def adds_cases(config: pytest.Config) -> bool:
    """Whether there is a zoo, or graphs to generate."""
    graphs = config.getoption("tvm_generate")
    return names_models(config) or bool(
        ini_value(config, "tvm_generate") if graphs is None else graphs
    )


def ini_value(config: pytest.Config, key: str) -> Any:
    try:
        value = config.getini(key)
    except (TypeError, ValueError, pytest.UsageError) as error:  # which one varies with pytest
        raise pytest.UsageError(f"ini {key}: {error}.") from None
    # [tool.pytest.ini_options] lets numbers through in a list.
    return list(map(str, value)) if isinstance(value, list) else value
