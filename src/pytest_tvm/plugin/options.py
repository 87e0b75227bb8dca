"""Reading and checking the options."""

import contextlib
import hashlib
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_tvm.core.errors import UsageError
from pytest_tvm.plugin.declare import OPTIONS, Option, ini_value
from pytest_tvm.plugin.shared_facts import located_option, path_option
from pytest_tvm.zoo.option_layers import option_layers, split_words
from pytest_tvm.zoo.settings import Layer

_BY_NAME = {option.name: option for option in OPTIONS}


@dataclass(frozen=True)
class Options:
    #: Weaker and stronger than tvm-zoo.toml.
    ini: list[Layer]
    command_line: list[Layer]
    out: Path
    baseline: Path | None
    update_baseline: bool
    #: With the folder from which a relative path counts.
    against: tuple[str, Path] | None
    shard: tuple[int, int] | None
    cache: bool
    reduce: float
    findings: int
    explore: int
    explore_nonfinite: bool
    tune_trials: int
    generate: int
    generate_seconds: float | None
    generate_ops: tuple[str, ...]

    @property
    def matrix(self) -> str:
        settings = [layer.settings for layer in (*self.ini, *self.command_line)]
        facts = settings, self.explore, *self.generate_ops
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def read_options(config: pytest.Config) -> Options:
    def get(name: str, default: Any = None) -> Any:
        option = _BY_NAME[name]
        values = (config.getoption(option.key), ini_value(config, option.key), default)
        return next((value for value in values if value is not None), None)

    def at_least(name: str, least: int, default: int) -> Any:
        if not least <= get(name, default) < math.inf:
            raise UsageError(f"--tvm-{name} must be {least} or more, not {get(name)}.")
        return get(name, default)

    options = Options(
        ini=_layers(lambda option: ini_value(config, option.key), lambda o: f"ini {o.key}"),
        command_line=_layers(lambda option: config.getoption(option.key), lambda o: o.flag),
        out=path_option(config, "tvm_out") or config.invocation_params.dir / "tvm-results",
        baseline=path_option(config, "tvm_baseline"),
        update_baseline=get("update-baseline", False),
        against=located_option(config, "tvm_against"),
        shard=_shard(get("shard")),
        cache=get("cache", False),
        reduce=at_least("reduce", 0, 60),
        findings=at_least("findings", 1, 5),
        explore=at_least("explore", 0, 0),
        explore_nonfinite=get("explore-nonfinite", False),
        tune_trials=at_least("tune-trials", 1, 8),
        generate=at_least("generate", 0, 0),
        generate_seconds=get("generate-seconds"),
        generate_ops=tuple(split_words(get("generate-ops", []))),
    )
    at_least("generate-seconds", 0, 0)
    if options.update_baseline and not options.baseline:
        raise UsageError("--tvm-update-baseline needs --tvm-baseline=FILE.")
    if options.cache and not config.pluginmanager.hasplugin("cacheprovider"):
        raise UsageError("--tvm-cache needs pytest's cache: drop -p no:cacheprovider.")
    return options


def shown_path(config: pytest.Config, path: Path) -> Path:
    start = config.invocation_params.dir
    return Path(os.path.relpath(path, start)) if path.is_relative_to(start) else path


def _layers(value_of: Callable[[Option], Any], origin_of: Callable[[Option], str]) -> list[Layer]:
    return option_layers(lambda n: value_of(_BY_NAME[n]), lambda n: origin_of(_BY_NAME[n]))


def _shard(text: str | None) -> tuple[int, int] | None:
    if not text:
        return None
    parts = re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--tvm-shard: {text!r} is not I/N with I from 1 to N, such as 1/4.")
    return int(parts[1]), int(parts[2])
