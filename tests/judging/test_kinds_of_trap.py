"""For each trap, other models of its kind."""

import numpy as np
import onnx
import pytest
from harness_kit import MISMATCH, RELU
from onnx import numpy_helper

from pytest_tvm.core.case import InputSetting, ShapeSet

#: kind: (opset, graph, words that a note must have)
PASSING = {
    "blank draw": (14, "(float[3,3] x, int64 k) => (float[3,3] y) { y = Trilu (x, k) }", None),
    "both wrong": (
        19,
        """(float[1,1,8,8] x) => (float[1,1,8,8] y) {
        y = AveragePool <kernel_shape = [2, 2], dilations = [3, 3], auto_pad = "SAME_LOWER">
            (x) }""",
        "shape inference it is [1, 1, 8, 8]",
    ),
    "checker refuses": (
        19,
        """(float[1,6,2,2] x) => (float[1,6,2,2] y) <float[3] s = {1, 2, 3}, float[3] b = {0, 1, 0}>
        { n = GroupNormalization <num_groups = 3> (x, s, b)  y = Relu (n) }""",
        "onnx.checker objects",
    ),
    "float16 overflow": (
        17,
        """(float16[64] x) => (float16[64] y) <float c = {9}> { k = Cast <to = 10> (c)
        a = Mul (x, k)  e = Exp (a)  y = Log (e) }""",
        None,
    ),
    "half inside": (
        17,
        """(float[2,3,8,8] x, float16[4,3,3,3] w) => (float[2,4,6,6] y) { h = Cast <to = 10> (x)
        c = Conv (h, w)  s = Softmax (c)  y = Cast <to = 1> (s) }""",
        "float16 rounds differently",
    ),
    "byte sums": (
        17,
        "(uint8[2,3,64] a, int8[2,64,4] b) => (int32[2,3,4] y) { y = MatMulInteger (a, b) }",
        None,
    ),
    "integer overflow": (
        17,
        "(int32[40] x) => (int32[40] y) <int32 k = {500000000}> { a = Mul (x, k)  y = Abs (a) }",
        None,
    ),
    "sums above 2**53": (
        18,
        """(int64[2,3] x) => (int64 y) <int64 k = {900000000000000007}> {
        s = Add (x, k)  t = ReduceSum <keepdims = 0> (s)  y = Sub (t, k) }""",
        "the reference is wrong at ReduceSum",
    ),
    "no kernel": (
        17,
        """(double[1,2,5,5] x, double[3,2,2,2] w) => (double[1,3,4,4] y) {
        c = Conv (x, w)  y = LeakyRelu (c) }""",
        "onnx.reference is the reference",
    ),
    "old opset": (
        5,
        "(float[2,3] a, float[2,3] b) => (float[2,3] y) { y = Mul (a, b) }",
        "at opset 7",
    ),
    "new opset": (onnx.defs.onnx_opset_version(), RELU, ""),
    "reference breaks the spec": (
        17,
        """(float[1,1,12] x) => (float[1,1,?] y) {
        p = MaxPool <kernel_shape = [3], dilations = [3], strides = [2], auto_pad = "SAME_UPPER">
            (x)
        y = Tanh (p) }""",
        "the reference is wrong at MaxPool",
    ),
    "window larger than its input": (
        17,
        """(float[1,1,2] x, float[1,1,3] v) => (float[1,1,?] y) {
        p = MaxPool <kernel_shape = [3], strides = [2]> (x)  y = Concat <axis = 2> (p, v) }""",
        "the reference is wrong at MaxPool",
    ),
    "scatter": (
        17,
        """(float[3,4] d, int64[3,3] i, float[3,3] u) => (float[3,4] y) {
        y = ScatterElements <axis = 1> (d, i, u) }""",
        None,
    ),
    "undefined cast": (
        17,
        """(int32[50] x) => (int32[50] y) { f = Cast <to = 1> (x)  n = Abs (f)  r = Reciprocal (n)
        m = Add (r, f)  y = Cast <to = 6> (m) }""",
        None,
    ),
    "unsorted": (
        17,
        "(float[4] x) => (float[4] y) { y = Add (b, a)  b = Tanh (a)  a = Neg (x) }",
        "they were sorted",
    ),
}


@pytest.fixture
def lab(lab):
    lab.skip_before("0.27", "older releases have faults of their own in these models")
    return lab


@pytest.mark.parametrize("kind", PASSING)
def test_it_passes(lab, kind):
    opset, graph, words = PASSING[kind]
    verdict = lab.check(graph, opset)
    assert verdict.status == "passed", verdict.message
    assert words is None or words in " ".join(verdict.notes)
    assert words is not None or "proves little" not in " ".join(verdict.notes)


def test_a_long_convolution_of_like_values_is_rounding(lab):
    graph = "(float[1,3000,1] x, float[1,3000,1] w, float c) => (float[1,1,1] z) {" + (
        "y = Conv (x, w)  z = Sub (y, c) }"
    )
    values = {"x": 0.1, "w": 0.7, "c": 209}
    verdict = lab.check(graph, inputs={n: InputSetting(value=v) for n, v in values.items()})
    assert verdict.status == "inconclusive"
    assert "from the exact result" in verdict.message


@pytest.mark.parametrize(("kind", "fault"), [("float", "single"), ("float16", "half")])
def test_a_slightly_wrong_sum_is_no_rounding(lab, kind, fault):
    graph = f"({kind}[8,64] a, {kind}[64,8] b) => ({kind}[8,8] y) {{ y = MatMul (a, b) }}"
    verdict = lab.check(graph, pipeline=f"faulty_passes:stretched_{fault}")
    assert (verdict.status, verdict.finding.seen_in.op) == ("mismatch", "MatMul")


def test_a_fault_behind_a_bug_of_the_reference_is_found(lab):
    graph = """(float[1,1,9] x) => (float[?,?,?] y) <float[3] s = {1, 1, 1.38}> {
        p = MaxPool <kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER"> (x)
        y = Resize (p, "", s) }"""
    lab.skip_if_mended(graph)
    finding = lab.check(graph).finding
    assert finding.seen_in.op == "Resize"
    assert "the reference is wrong at MaxPool" in finding.notes[-1]


def test_two_against_one_is_no_proof(lab):
    lab.skip_if_mended(MISMATCH)
    finding = lab.check(MISMATCH).finding
    assert "onnx.reference shares TVM's mistake" in finding.notes[0]


def test_a_later_sample_is_judged_though_the_first_is_rounding(lab):
    lab.skip_if_mended(MISMATCH)
    graph = """(float[64] x, float[1,1,W] v) => (float[64] y, float[?,?,?] z) <float k = {1e6}> {
        a = Tanh (x)  b = Mul (a, k)  y = Sin (b)
        z = MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]> (v) }"""
    feeds = tuple({"v": np.arange(width, dtype="f").reshape(1, 1, -1)} for width in (4, 5))
    verdict = lab.check(graph, feeds=feeds)
    assert (verdict.finding.seen_in.op, verdict.shapes["v"]) == ("MaxPool", [1, 1, 5])
    assert verdict.message.startswith('output "z"')


FLIPPING = """(float[300,300] x, float[300,300] w) => (float[300,300] y) <float s = {0.001},
    int16 z = {0}, float k = {0.05}> { m = MatMul (x, w)  a = Mul (m, k)  t = Tanh (a)
    q = QuantizeLinear (t, s, z)  y = DequantizeLinear (q, s, z) }"""


def test_flipped_steps_pass_with_a_note(lab):
    verdict = lab.check(FLIPPING, 21)
    assert verdict.status == "passed"
    assert "quantisation steps flipped" in verdict.notes[0]


def test_a_fault_of_fusion_shows_among_flipped_steps(lab):
    verdict = lab.check(FLIPPING, 21, pipeline="faulty_passes:wrongly_fused")
    assert verdict.status == "mismatch"
    assert "their fusion" in verdict.finding.notes[0]


@pytest.mark.parametrize(
    "graph",
    [
        """(float[2,3] x) => (float[2,5] y) <int64[4] p = {0, 1, 0, 1}> {
        y = Pad <mode = "wrap"> (x, p) }""",
        """(float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}> {
        y = Resize <coordinate_transformation_mode = "half_pixel_symmetric"> (x, "", s) }""",
    ],
    ids=["Pad", "Resize"],
)
def test_a_mode_of_a_later_opset_is_the_models_fault(lab, graph):
    verdict = lab.check(graph, 18)
    assert verdict.status == "invalid-model"
    assert "from opset 19 on" in verdict.message


def test_an_image_keeps_more_than_one_row_through_its_strides(lab):
    graph = """(float[N,1,H,W] x, float[2,1,3,3] w) => (float[?,?,?,?] y) {
        c = Conv <strides = [16, 16], pads = [1, 1, 1, 1]> (x, w)  y = Softmax (c) }"""
    assert min(lab.check(graph).runs[0][0].expected["y"].shape) > 1


def test_split_sizes_are_found(lab):
    graph = "(float[2,9] x, int64[3] s) => (float[2,?] a, float[2,?] b, float[2,?] c) {" + (
        "a, b, c = Split <axis = 1> (x, s) }"
    )
    verdict = lab.check(graph)
    sizes = (verdict.finding.sample if verdict.finding else verdict.runs[0][0]).feed["s"]
    assert (sizes.sum(), sizes.min() > 0) == (9, True)


@pytest.mark.parametrize(
    ("graph", "value", "status", "words"),
    [
        ("(float[3] x) => (float[3] y) { y = Log (x) }", -1, "inconclusive", "only NaN"),
        ("(float[3] x) => (int64[1,?] y) { y = NonZero (x) }", 0, "passed", "constant or empty"),
        ("(float[3] x) => (float[3] y, float[3] z) { y = Log (x) z = Neg (x) }", [-1, -2, -3],
         "passed", 'output "y" is all NaN'),
    ],
    ids=["NaN", "empty", "one output"],
)  # fmt: skip
def test_given_inputs_that_prove_nothing_do_not_pass_in_silence(lab, graph, value, status, words):
    verdict = lab.check(graph, feeds=({"x": np.full(3, value, "f")},))
    assert verdict.status == status
    assert words in " ".join([verdict.message, *verdict.notes])


def test_stored_inputs_are_kept_where_they_fit_the_dims(lab):
    graph, x = "(float[N,2] x) => (float[N,2] y) { y = Neg (x) }", np.eye(5, 2, dtype="f")
    np.savez(lab.folder / "test_data_0.npz", x=x)
    path = lab.case(graph).path
    kept, other = (lab.check(path, shape_sets=(ShapeSet({"N": n}),)) for n in (5, 6))
    assert (kept.runs[0][0].feed["x"] == x).all()
    assert (other.shapes["x"], "inputs were generated" in other.notes[0]) == ([6, 2], True)


@pytest.mark.parametrize("weights", [[3], [3, 4]], ids=["one value", "one for each set"])
def test_stored_data_may_override_an_initializer(lab, weights):
    graph = "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 1}> { y = Mul (x, w) }"
    for number, weight in enumerate(weights):
        data, x = lab.folder / f"test_data_set_{number}", np.array([1, 2], "f")
        data.mkdir()
        for name, value in {
            "input_0": x,
            "input_1": x * 0 + weight,
            "output_0": x * weight,
        }.items():
            onnx.save_tensor(numpy_helper.from_array(value), data / f"{name}.pb")
    verdict = lab.check(graph)
    assert verdict.status == "passed"
    stored = [actual["y"].tolist() for sample, actual in verdict.runs if sample.stored]
    assert stored == [[w, 2 * w] for w in weights]


def test_a_fault_without_a_kernel_in_onnxruntime_is_reduced(lab):
    graph = """(double[1,1,5] x, double[1,1,1] w) => (double[?,?,?] y) <int64 e = {2}> {
        c = Conv (x, w)  p = Pow (c, e)  y = LeakyRelu (p) }"""
    assert [node.op_type for node in lab.reduce(lab.locate(graph)).model.graph.node] == ["Pow"]


def test_an_input_that_tvm_cannot_take_is_not_charged_to_its_reader(lab):
    graph = "(int4[4] x) => (float[4] y) { d = %s  y = Tanh (e) }"
    uses = ("Transpose (x)  e = Cast <to = 1> (d)", "Cast <to = 1> (x)  e = Neg (d)")
    findings = [lab.diagnose(graph % use, 21) for use in uses]
    assert [each.declared for each in findings] == ["int4[4]"] * 2
    assert findings[0].cause == findings[1].cause


def test_a_local_function_with_a_standard_name_is_not_that_operators_fault(lab):
    text = """<ir_version: 8, opset_import: ["" : 18, "my" : 1]>
        g (float[4] x) => (float[4] y) { y = my.Relu (x) }
        <domain: "my", opset_import: ["" : 18]> Relu (a) => (b) { b = Neg (a) }"""
    finding = lab.diagnose(text).as_fault()
    assert (finding.status, finding.culprit) == ("mismatch", None)
    assert finding.message.startswith("TVM does not inline the model's local functions (Relu)")


@pytest.mark.lengthy
def test_no_cut_makes_up_a_dim(lab):
    graph = """(float[N,1,T] x, float[1,1,5] w, float[1,1,4] v) => (int64 n)
        <int64 zero = {0}, int64[1] lo = {0}, int64[1] hi = {-3}, int64[1] ax = {2}> {
        c = Conv <strides = [3]> (x, w)  r = Relu (c)  p = Conv <pads = [3, 3]> (r, v)
        q = Slice (p, lo, hi, ax)  g = Sigmoid (q)  m = Mul (g, r)  t = Tanh (m)
        s = Shape (t)  n = Gather (s, zero) }"""
    location = lab.locate(graph, shape_mode="dynamic")
    inputs = lab.reduce(location).model.graph.input
    assert {dim.dim_param for each in inputs for dim in each.type.tensor_type.shape.dim} <= {
        "N",
        "T",
        "",
    }
    assert (location.diagnosis.culprit.op, location.diagnosis.raiser) == ("Mul", "Gather")


def test_a_node_that_the_reproducer_lacks_is_not_the_culprit(lab):
    graph = """(float[] x) => (float[] y) {
        a = Sigmoid (x)  b = Neg (a)  y = Transpose <perm = [1, 0]> (b) }"""
    assert lab.diagnose(graph, 13, shape_mode="dynamic").cause.startswith("transpose-")


def test_a_users_pipeline_runs_with_its_target(lab):
    graph = "(float[2,5] x) => (float[2,5] y) <int64 a = {1}> { y = CumSum (x, a) }"
    verdict = lab.check(graph, pipeline="faulty_passes:sorts")
    assert (verdict.status, verdict.pipeline_changed) == ("passed", True)


def test_a_pipeline_that_the_target_refuses_is_the_toolchains_fault(lab):
    verdict = lab.check(RELU, target="c", pipeline="fused")
    assert verdict.status == "skipped"
    assert "fails even on a trivial model" in verdict.message


def test_a_pipeline_that_fails_on_everything_is_one_cause_and_no_operators(lab):
    graphs = (RELU, "(float[2] x) => (float[2] y) { a = Tanh (x)  y = Exp (a) }")
    one, other = (lab.diagnose(each, pipeline="faulty_passes:always_raises") for each in graphs)
    assert (one.cause, one.culprit.op) == (other.cause, None)


def test_an_illegal_instruction_on_a_target_that_the_cpu_can_run_is_tvms(lab):
    graph = "(float[3] x) => (float[3] y) { y = Sigmoid (x) }"
    assert (
        lab.check(graph, target="llvm -mcpu=generic", pipeline="faulty_passes:illegal").status
        == "crash"
    )
