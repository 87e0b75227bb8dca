"""The values that people feed. The first line of each model's file says what is right."""

import numpy as np
import pytest
from harness_kit import RELU, ZOOS, proto

from pytest_tvm.core.case import InputSetting
from pytest_tvm.core.jobs import Prepare
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.values import make_value

GATHER = "(float[5,2] x, int64[3] i) => (float[3,2] y) { y = Gather (x, i) }"
ML = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>\ng '


def trap(name):
    return ZOOS / "value_edges" / f"{name}.onnxtxt"


def samples(lab, model, *args, **settings):
    return lab.judge.make(Prepare(lab.case(model, *args, **settings), lab.folder / "t")).samples


def at_edges(lab, model, name, *args, **settings):
    return [each.feed[name] for each in samples(lab, model, *args, **settings) if each.edge]


@pytest.mark.parametrize(
    ("model", "name", "is_it"),
    [
        ("attention_nan_query", "q", lambda q: np.isnan(q).any()),
        ("convinteger_wide", "x", lambda x: (x == 255).all()),
        ("forest_double_tie", "x", lambda x: (x == 60).any()),
        ("gathernd_negative", "i", lambda i: i[0, 1] < 0),
        ("gqa_window_cache", "seqlens_k", lambda n: n[0] > 16),
        ("mha_f16_empty_row", "attention_mask", lambda m: not m[1].any() and m[0, -1] > m[0, 0]),
        ("mha_f16_large", "q", lambda q: abs(q).min() >= 70),
        ("onehotencoder_nan", "x", lambda x: np.isnan(x).any()),
        ("onehotencoder_nan", "x", lambda x: (x == 2).any()),
    ],
)
def test_the_values_that_a_rewrite_could_get_wrong_are_drawn(lab, model, name, is_it):
    assert any(map(is_it, at_edges(lab, trap(model), name)))


def test_both_infinities_reach_a_test_inside_a_branch(lab):
    graph = """(float[3] x, bool c) => (bool[3] y) <float zero = {0}> { n = Neg (x)
      y = If (c) <then_branch = t () => (bool[3] a) { a = IsInf (n) },
                  else_branch = e () => (bool[3] b) { b = Less (n, zero) }> }"""
    drawn = np.array(at_edges(lab, graph, "x"))
    assert ((drawn == np.inf).any(0) & (drawn == -np.inf).any(0)).all()
    assert not np.isnan(drawn).any()


def test_each_feature_meets_its_own_thresholds_through_a_scaler(lab):
    graph = """(float[3,2] x) => (float[3,2] y) {
      s = ai.onnx.ml.Scaler <offset = [100.0, -40.0], scale = [0.5, 2.0]> (x)
      y = ai.onnx.ml.Binarizer <threshold = 8.0> (s) }"""
    first = at_edges(lab, ML + graph, "x")[0]
    assert (116 in first[:, 0], -36 in first[:, 1]) == (True, True)


def test_a_label_to_ignore_is_drawn_although_it_is_no_class(lab):
    graph = """(float[6,4] x, int64[6] label) => (float y) {
      y = SoftmaxCrossEntropyLoss <ignore_index = -100> (x, label) }"""
    [labels] = at_edges(lab, graph, "label")
    assert -100 in labels
    assert set(labels) <= {-100, 0, 1, 2, 3}


def test_ties_reach_the_nodes_that_have_a_rule_for_them(lab):
    graph = "(float[8] x) => (int64[1] y) { p = Softmax (x)  y = ArgMax (p) }"
    assert [(x == x.max()).sum() for x in at_edges(lab, graph, "x")] == [4, 8]


def test_plain_floats_and_the_users_inputs_get_no_edge(lab):
    guarded = """(float[2,3] x) => (float[2,3] y) <float zero = {0}> {
      p = Softmax (x)  n = IsNaN (p)  y = Where (n, zero, p) }"""
    assert at_edges(lab, GATHER, "i")
    assert not at_edges(lab, RELU, "x")
    assert not at_edges(lab, guarded, "x")
    assert not at_edges(lab, GATHER, "i", 10)  # negative indices came with opset 11
    assert not at_edges(lab, GATHER, "i", inputs={"i": InputSetting(range=(0, 2))})
    assert not at_edges(lab, GATHER, "i", feeds=({"i": np.arange(3)},))
    assert not at_edges(lab, GATHER, "i", is_example=True)


def test_an_edge_that_onnx_leaves_undefined_is_dropped(lab):
    graph = "(int8[64] a, int8[64] b) => (int8[64] y) { y = Div (a, b) }"
    feeds = [each.feed for each in samples(lab, graph) if each.edge]
    assert feeds
    assert not any(((each["a"] == -128) & (each["b"] == -1)).any() for each in feeds)


def test_values_from_the_models_constants_are_private(lab):
    ordinary, edge = samples(lab, trap("sentinel_in_a_reading"))
    assert -9999 in edge.feed["x"]
    assert (ordinary.origins.public, edge.origins.public) == (("x",), ())


def test_exploring_draws_from_the_same_edges():
    usage, shapes = Usage(proto(GATHER)), {"x": [5, 2], "i": [3]}
    indices = make_value(usage, "i", shapes, 0, InputSetting(pattern="edges"))
    assert -5 <= indices.min() < 0


@pytest.mark.parametrize(
    ("model", "culprit", "edge"),
    [
        ("relu_hides_nan", "Relu", "NaN for a missing value"),
        ("sentinel_in_a_reading", "Resize", "values at the model's own constants"),
        ("alarm_above_a_limit", "Resize", "values at the model's own constants"),
    ],
)
def test_a_fault_at_an_edge_fails_the_case(lab, model, culprit, edge):
    lab.skip_if_mended(trap(model))
    finding = lab.check(trap(model)).finding
    assert (finding.status, finding.seen_in.op) == ("mismatch", culprit)
    assert f"it fails with {edge}" in finding.notes


def test_a_fault_that_needs_padding_at_the_start_is_found(lab):
    lab.skip_if_mended(trap("starts_with_padding"))
    finding = lab.check(trap("starts_with_padding")).finding
    assert (finding.status, finding.seen_in.op) == ("mismatch", "Resize")
    assert not finding.whole_sample.feed["attention_mask"][:, 0].all()


def test_a_negative_index_shows_the_fault_of_older_releases(lab):
    is_wrong = lab.is_on("0.25") or lab.is_on("0.26")
    assert lab.check(trap("gathernd_negative")).status == ("mismatch" if is_wrong else "passed")


@pytest.mark.parametrize(
    ("model", "edge"),
    [
        ("fp16_channel_norm", "normally distributed inputs"),
        ("half_head", "large values that float16 still holds"),
        ("missing_then_best", "NaN for a missing value"),
    ],
)
def test_what_onnx_leaves_open_at_an_edge_is_only_a_note(lab, model, edge):
    lab.skip_before("0.27", "the traps' answers are for TVM 0.27")
    verdict = lab.check(trap(model))
    assert verdict.status == "passed"
    assert any(note.startswith(f"with {edge}, ") for note in verdict.notes)
