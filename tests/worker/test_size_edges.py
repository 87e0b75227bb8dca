"""The sizes at which a dynamic case is tried. The first line of each model says what is right."""

import numpy as np
import pytest
from harness_kit import BATCHED_RELU, ZOOS, proto
from hypothesis import Phase, find, settings

from pytest_tvm import strategies
from pytest_tvm.core.case import ShapeSet, SizeRange
from pytest_tvm.core.jobs import Prepare, Resample
from pytest_tvm.models.signature import signature_of

EDGES = ZOOS / "edges"


def ranges(**ends):
    return (ShapeSet(ranges={dim: SizeRange(*each) for dim, each in ends.items()}),)


def chosen(lab, model, **options):
    """Each sample by its dims' sizes, without running TVM."""
    model = EDGES / f"{model}.onnxtxt" if str(model).isidentifier() else model
    case = lab.case(model, shape_mode="dynamic", **options)
    trial = lab.judge.make(Prepare(case, lab.folder / "trial"))
    trial = lab.judge.with_edges(Resample(trial, lab.folder / "trial", case))
    signature = signature_of(trial.model.value)
    sizes = (signature.sizes_in(each.shapes) for each in trial.samples)
    keys = [tuple(min(each[dim]) for dim in signature.dims) for each in sizes]
    return dict(reversed(list(zip(keys, trial.samples, strict=True)))), trial.data.value


@pytest.mark.parametrize(
    ("name", "wanted", "least", "greatest"),
    [
        ("slice_above_table", {1, 31, 32, 33}, 0, 67),
        ("position_table", {1, 31, 32}, 0, 32),
        ("if_on_length", {100, 101}, 0, 203),
        ("frames_table", {199, 200}, 4, 203),
        ("skip_connection", {68}, 4, 96),
        ("half_scale_odd", {83}, 16, 112),
        ("pool_then_upsample", set(), 2, 8),
    ],
)
def test_the_last_dim_meets_the_graphs_constants(lab, name, wanted, least, greatest):
    sizes = {each[-1] for each in chosen(lab, name)[0]}
    assert wanted <= sizes
    assert (min(sizes), max(sizes)) == (least, greatest)


def test_a_constant_is_held_against_the_sum_of_two_dims(lab):
    assert {23, 24, 25} <= {sum(each) for each in chosen(lab, "rolling_cache")[0]}


def test_a_decoders_mask_follows_and_only_its_empty_cache_can_fail_it(lab):
    samples, data = chosen(lab, ZOOS / "exports" / "llm" / "llama_kv_dynamo.onnx")
    assert all(total == past + seq for _, seq, total, past in samples)
    assert not samples[1, 1, 1, 0].edge.is_only_noted
    assert [s.edge.is_only_noted for sizes, s in samples.items() if not sizes[0]] == [True]
    assert [bool(s.edge) for s in data.samples] == sorted(bool(s.edge) for s in data.samples)
    assert data.samples[-1].edge.is_only_noted


def test_a_range_has_its_ends_tried_and_nothing_outside(lab):
    path = ZOOS / "exports" / "llm" / "llama_kv_dynamo.onnx"
    samples, _ = chosen(lab, path, shape_sets=ranges(past=(20, 300), seq=(1, 1)))
    assert {seq for _, seq, _, _ in samples} == {1}
    pasts = [past for *_, past in samples]
    assert (min(pasts), max(pasts)) == (20, 300)


def test_an_end_that_cannot_be_tried_is_named(lab):
    samples, data = chosen(lab, "position_table", shape_sets=ranges(S=(2, 40)))
    assert (min(samples), max(samples)) == ((2,), (32,))
    assert data.size_notes == ["onnxruntime refuses S = 40, an end of its range"]
    _, data = chosen(lab, BATCHED_RELU, shape_sets=ranges(N=(1, 10**12)))
    assert "too large to try" in data.size_notes[0]


def test_listed_sizes_get_no_edges(lab):
    samples, _ = chosen(lab, "empty_cache_last", shape_sets=(ShapeSet({"P": 4}),))
    assert {past for past, _ in samples} == {4}
    assert (4, 1) in samples


def test_a_constant_that_is_too_much_work_is_named(lab):
    square = """(float[S,1] x) => (float[A,S] y) <int64[1] z = {0}, int64[1] e = {30000}> {
      t = Transpose (x)  m = MatMul (x, t)  y = Slice (m, z, e, z) }"""
    samples, data = chosen(lab, square)
    assert max(samples) < (1000,)
    assert "S against a constant near 30000" in data.size_notes[0]


def test_a_crash_of_onnxruntime_at_an_empty_batch_costs_only_that_edge(lab):
    samples, _ = chosen(lab, ZOOS / "exports" / "speech" / "lstm_kws_ts.onnx")
    assert min(samples)[0] == 1


def test_the_strategies_draw_the_constants_and_keep_to_a_range():
    model = proto("""(float[S] x) => (float[A] y) <int64[1] z = {0}, int64[1] e = {500}> {
      y = Slice (x, z, e, z) }""")
    seeded = settings(derandomize=True, database=None, phases=[Phase.generate], max_examples=300)
    assert find(strategies.shapes(model), lambda s: s["x"][0] > 500, settings=seeded)["x"] == [501]
    within = strategies.shapes(model, dims={"S": "40..90"})
    assert find(within, lambda s: True, settings=seeded)["x"] == [40]
    assert find(within, lambda s: s["x"][0] >= 90, settings=seeded)["x"] == [90]


@pytest.mark.parametrize("name", ["causal_mask_empty_past", "size_zero_as_number"])
def test_folded_models_are_right_with_an_empty_cache(lab, name):
    verdict = lab.check(EDGES / f"{name}.onnxtxt", shape_mode="dynamic", rewrite="fold")
    assert verdict.status == "passed"
    caches = (s.feed.get("past", s.feed.get("cache")) for s, _ in verdict.runs)
    assert 0 in map(np.size, caches)


@pytest.mark.parametrize(
    ("name", "rewrite", "op", "edge"),
    [
        ("half_scale_odd", "none", "Resize", "height = 113"),
        ("if_on_length", "fold", "IsInf", "S = 101"),
        ("long_clip_bonus", "fold", "Resize", "T = "),
        ("nothing_retrieved", "none", "MatMul", "D = 0"),
    ],
)
def test_a_fault_at_an_edge_fails_the_case(lab, name, rewrite, op, edge):
    if not lab.is_on("0.27"):
        pytest.skip("the traps' answers are for TVM 0.27")
    finding = lab.check(EDGES / f"{name}.onnxtxt", shape_mode="dynamic", rewrite=rewrite).finding
    assert (finding.status, finding.seen_in.op) == ("mismatch", op)
    assert edge in finding.whole_sample.edge.what


@pytest.mark.parametrize(
    ("name", "is_edge"),
    [
        ("slice_above_table", lambda shapes: shapes["x"][1] > 32),
        ("empty_cache_last", lambda shapes: shapes["past"][1] == 0),
    ],
)
def test_a_slice_that_must_clamp_is_right_or_caught(lab, name, is_edge):
    lab.skip_before("0.27", "earlier releases fail on these at any size")
    verdict = lab.check(EDGES / f"{name}.onnxtxt", shape_mode="dynamic", rewrite="fold")
    if verdict.finding:
        assert is_edge(verdict.finding.whole_sample.shapes)
    else:
        assert verdict.status == "passed"
        assert any(is_edge(sample.shapes) for sample, _ in verdict.runs)


def test_an_empty_input_fails_a_case_only_if_its_range_has_it(lab):
    path = EDGES / "sum_empty.onnxtxt"
    verdict = lab.check(path, shape_mode="dynamic")
    assert verdict.status == "passed"
    assert verdict.notes[0].startswith("with P = 0, TVM gives mismatch")
    finding = lab.check(path, shape_mode="dynamic", shape_sets=ranges(P=(0, 8))).finding
    assert (finding.status, finding.sample.shapes) == ("mismatch", {"x": [0]})
