"""The models of zoos/blocked that run whole. The first line of each says how."""

import json

import numpy as np
import onnx
import pytest
from edge_feeds import faults_in_tvm
from harness_kit import ZOOS
from rewrite_traps import normal

from pytest_tvm.cli import main
from pytest_tvm.models.loading import load_model

RATES = np.array(8000), np.array(16000)
#: The status as it is, the dims that stay symbolic, and inputs that `adapt` does not draw.
CURED = {
    "image_scaler": ("unsupported", 0, [{"image": normal(1, 3, 4, 4)}]),
    "keras_rnn_loop": ("unsupported", 1, [{"rnn_input:0": normal(6, 4, 2)}]),
    "length_mask": (
        "compile-error",
        2,
        [{"feats": normal(3, 6, 3), "lengths": np.array([2, 6, 0])}],
    ),
    "tf_nn_resize": ("import-error", 1, [{"input_1:0": normal(6, 3, 5, 2)}]),
    "vad_rate_switch": (
        "unsupported",
        1,
        [{"audio": normal(6, 8), "state": normal(2, 6, 2), "sr": rate} for rate in RATES],
    ),
    "vad_window_inside_if": (
        None,
        3,
        [{"audio": normal(2, 72), "state": normal(2, 2, 3), "sr": rate} for rate in RATES],
    ),
}


def adapted(name):
    assert main(["adapt", str(ZOOS / "blocked" / f"{name}.onnxtxt"), "-o", "out.onnx"]) == 0
    return onnx.load("out.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("name", CURED)
def test_adapt_cures_it_and_bare_tvm_agrees(name, project, lab):
    path, (status, symbolic, feeds) = ZOOS / "blocked" / f"{name}.onnxtxt", CURED[name]
    verdict = lab.check(path, shape_mode="dynamic")
    lab.skip_before("0.27", "older releases have faults in the plain operators too")
    assert verdict.status == status or (status is None and verdict.finding)
    model, feeds = adapted(name), dict(zip("ab", feeds, strict=False))
    metadata = {each.key: each.value for each in model.metadata_props}
    assert len(json.loads(metadata.get("pytest-tvm.dims", "{}"))) == symbolic
    found = faults_in_tvm(lab, {name: (load_model(path), model, feeds)})
    assert found == {name: dict.fromkeys(feeds)}


@pytest.mark.lengthy
def test_any_order_is_right_for_an_unsorted_top_k(project, lab, capsys):
    lab.skip_before("0.26", "its TopK gives int32 indices")
    (node,) = adapted("topk_unsorted").graph.node
    assert "equivalents.TopK" in capsys.readouterr().out
    assert (node.op_type, list(node.attribute)) == ("TopK", [])


@pytest.mark.lengthy
def test_a_mask_from_lengths_is_not_folded_where_a_length_of_one_would_change_it(project):
    text = (ZOOS / "blocked" / "length_mask.onnxtxt").read_text(encoding="utf-8")
    dividing = "w = Where(p3, fz, feats)  n = Cast<to = 1>(longest)  y = Div(w, n)"
    (project.zoo / "exact.onnxtxt").write_text(text)
    (project.zoo / "mean.onnxtxt").write_text(text.replace("y = Where(p3, fz, feats)", dividing))
    project.run("--tvm-rewrite=fold", "--tvm-shape-modes=static", "--tvm-device=none")
    assert [*project.statuses().values()] == ["compiled", "unconvertible"]
