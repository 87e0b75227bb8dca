"""Every bug of models/bugs that gives wrong values is found behind every gate."""

import tomllib

import onnx
import pytest
from gates import GATES, buried
from harness_kit import MODELS

from pytest_tvm.models.loading import load_model

CASES = tomllib.loads((MODELS / "baseline.toml").read_text(encoding="utf-8"))["cases"]
#: (the model, its mode, its culprit). A wrong dtype or rank with the right values is left out.
WRONG_VALUED = [
    (name.partition("::")[0].removeprefix("models/"), name.rpartition("-")[2], line["cause"])
    for name, lines in CASES.items()
    if name.startswith("models/bugs/")
    and "/passes/" not in name
    and (line := lines.get("0.27", {})).get("status") == "mismatch"
    and " differ" in line["message"]
]


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize(("model", "mode", "cause"), WRONG_VALUED, ids=[w[0] for w in WRONG_VALUED])
def test_a_buried_bug_is_caught_with_its_culprit(lab, model, mode, cause, gate):
    lab.skip_if_mended(MODELS / model, shape_mode=mode)
    onnx.save(buried(load_model(MODELS / model), gate), lab.folder / "buried.onnx")
    finding = lab.check(lab.folder / "buried.onnx", shape_mode=mode).finding
    assert finding
    assert cause.startswith(f"{finding.seen_in.op}-{finding.status}-".lower())


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("model", ["residual_convnet", "transformer_block"])
def test_the_same_gates_round_right_nodes_pass(lab, model, gate):
    right = load_model(MODELS / "networks" / f"{model}.onnxtxt")
    onnx.save(buried(right, gate), lab.folder / "buried.onnx")
    verdict = lab.check(lab.folder / "buried.onnx")
    assert (verdict.status, verdict.checked) == ("passed", 1)
