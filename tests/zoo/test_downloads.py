"""A tvm-zoo.toml that came in an archive gives no orders."""

import json
import tomllib

import onnx.parser
import pytest
from harness_kit import MODELS, RELU, proto
from zoo.kit import found, pack, plan, write

from pytest_tvm.cli import main

MODEL = "zoo/sub/a [1].zip/net/m.onnx"
WRONG_VALUES = (MODELS / "bugs/resize_antialias.onnxtxt").read_text("utf-8")


def archive(path, settings, text=None):
    model = onnx.parser.parse_model(text) if text else proto(RELU)
    toml = f'[models."*.onnx"]\n{settings}'.encode()
    return pack(path, {"net/m.onnx": model.SerializeToString(), "tvm-zoo.toml": toml})


def zoo_with(folder, settings):
    archive(folder / "zoo/sub/a [1].zip", settings)
    write(folder / "zoo/other.onnx", proto(RELU))
    return folder


def orders_in(case):
    chain = case.toolchain
    return {
        "cc": chain.cc,
        "device": chain.device,
        "targets": [chain.target],
        "pipelines": [chain.pipeline],
        "rewrites": [case.rewrite],
    }


@pytest.mark.parametrize("own_folder", [".", "zoo/sub"])
@pytest.mark.parametrize(
    "line",
    [
        'cc = "./my \\"cc\\""',
        'device = "rpc://127.0.0.1:9"',
        'device = "none"',
        'pipelines = ["mine:run"]',
        'rewrites = ["fold+mine:run"]',
        'targets = ["llvm -libs=mine"]',
        'targets = ["llvm -cl-opt=-load=mine.so"]',
        'targets = ["llvm -mtriple=./mine"]',
        "targets = [\"c -mcpu='x -fplugin=mine.so'\"]",
        """targets = ['{"kind": "cuda", "host": {"kind": "llvm", "libs": ["mine"]}}']""",
    ],
)
def test_an_order_is_refused_until_the_user_pastes_the_printed_lines(tmp_path, line, own_folder):
    cases = found(zoo_with(tmp_path, f"seed = 7\n{line}"))
    status, message = cases[MODEL].settled
    assert status == "invalid-model"
    assert orders_in(cases[MODEL]) == orders_in(cases["zoo/other.onnx"])
    assert cases["zoo/other.onnx"].settled is None

    write(tmp_path / own_folder / "tvm-zoo.toml", message[message.index("[models.") :])
    cases = found(tmp_path)
    assert (cases[MODEL].settled, cases[MODEL].seed) == (None, 7)
    assert tomllib.loads(line).items() <= orders_in(cases[MODEL]).items()
    assert orders_in(cases[MODEL]) != orders_in(cases["zoo/other.onnx"])


def test_what_names_only_built_in_things_is_taken(tmp_path):
    settings = 'pipelines = ["fused"]\nrewrites = ["fold"]\ntargets = ["llvm -mattr=+avx2,-fma"]'
    [case] = plan(zoo_with(tmp_path, settings))[0][MODEL]
    assert (case.settled, case.toolchain.pipeline, case.rewrite) == (None, "fused", "fold")


@pytest.mark.parametrize(
    ("theirs", "mine", "is_skipped"), [("false", '"mine"', True), ('"theirs"', "false", False)]
)
def test_the_users_own_word_counts_first(tmp_path, theirs, mine, is_skipped):
    zoo_with(tmp_path, f'skip = {theirs}\ncc = "theirs"')
    write(tmp_path / "tvm-zoo.toml", f'[models."*"]\nskip = {mine}\ncc = "mine"')
    case = found(tmp_path)[MODEL]
    assert (case.settled, case.toolchain.cc) == (
        ("skipped", "mine") if is_skipped else None,
        "mine",
    )


def test_the_path_of_an_unpacked_model_leads_to_no_orders(tmp_path):
    unpacked = found(zoo_with(tmp_path, 'cc = "theirs"'))[MODEL].path
    [case] = found(tmp_path, str(unpacked)).values()
    assert (case.settled[0], case.toolchain.cc) == ("invalid-model", None)


def test_adapt_refuses_too(tmp_path, capsys):
    source = archive(tmp_path / "a.zip", 'cc = "no-such-compiler"')
    assert main(["adapt", str(source), "-o", str(tmp_path / "out.onnx")]) == 2
    assert '[models."**/a.zip/net/m.onnx"]\ncc = "no-such-compiler"' in capsys.readouterr().err


@pytest.mark.slow
def test_adapt_says_that_it_needed_the_tolerance(tmp_path, capsys):
    source = archive(tmp_path / "a.zip", "tolerance = 100", WRONG_VALUES)
    assert main(["adapt", str(source), "-o", str(tmp_path / "out.onnx")]) == 0
    assert "needs the tolerance in the downloaded" in capsys.readouterr().out


def test_a_run_imports_nothing_and_says_which_passes_need_the_tolerance(project):
    project.pytester.makepyfile(theirs="open('ran', 'w').close()\nrun = lambda module: module")
    archive(project.zoo / "order.zip", 'pipelines = ["theirs:run"]')
    archive(project.zoo / "whole.zip", "tolerance = 100", WRONG_VALUES)
    archive(project.zoo / "output.zip", "outputs.y = { tolerance = 100 }", WRONG_VALUES)
    archive(project.zoo / "needless.zip", "tolerance = 100")
    archive(project.zoo / "skip.zip", 'skip = "trust me"')
    project.pytester.makepyfile(test_own="def test_it(tvm_check): tvm_check('zoo/order.zip')")
    result = project.run()
    result.assert_outcomes(passed=3, skipped=1, errors=1, failed=1)
    assert not (project.path / "ran").exists()
    assert result.outlines.count('pipelines = ["theirs:run"]') == 2
    result.stdout.fnmatch_lines(["No case was checked of 1 model:", "  zoo/skip.zip/*trust me"])
    notes = {c["model"].split("/")[1]: json.dumps(c["notes"]) for c in project.cases().values()}
    assert "needs the tolerance in the downloaded tvm-zoo.toml (100)" in notes["whole.zip"]
    assert "(100 for y)" in notes["output.zip"]
    assert "tolerance" not in notes["needless.zip"]
