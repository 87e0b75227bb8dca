import pytest
from harness_kit import COMPILE_ERROR, IMPORT_ERROR, MISMATCH, MODELS, RELU, UNSUPPORTED

from pytest_tvm.core.case import InputSetting


@pytest.mark.parametrize(
    ("graph", "status", "op", "pass_name"),
    [
        (UNSUPPORTED, "unsupported", "Celu", None),
        (IMPORT_ERROR, "import-error", "Pow", None),
        (COMPILE_ERROR, "compile-error", None, "LegalizeOps"),
        (MISMATCH, "mismatch", "MaxPool", None),
    ],
)
def test_a_fault_is_classed_by_its_stage(lab, graph, status, op, pass_name):
    verdict = lab.check(graph)
    assert (verdict.status, verdict.finding.seen_in.op, verdict.finding.seen_in.pass_name) == (
        status,
        op,
        pass_name,
    )


@pytest.mark.parametrize(
    ("graph", "opset", "status"),
    [
        ("(float[2] x) => (float[2] y) { y = Relu (missing) }", 18, "invalid-model"),
        ("(float[2] x) => (float[2] y) { y = Neg (a)  a = Relu (y) }", 18, "invalid-model"),
        ("(float[2] x, int64[2] i) => (float[2] y) { y = Add (x, i) }", 18, "invalid-model"),
        ("(float[2] x) => (float[2] y) { y = Nonsense (x) }", 18, "invalid-model"),
        ("(int16[2] x) => (int16[2] y) <int16 z = {0}> { y = Mod (x, z) }", 18, "no-reference"),
        ("(int64[2] x) => (int64[2] y) <int64 z = {0}> { y = Div (x, z) }", 18, "no-reference"),
    ],
)
def test_other_peoples_faults_are_not_charged_to_tvm(lab, graph, opset, status):
    assert lab.check(graph, opset).status == status


def test_an_opset_is_really_converted(lab):
    slice_by_attribute = "(float[4] x) => (float[2] y) { y = Slice <starts = [1], ends = [3]> (x) }"
    assert lab.check(slice_by_attribute, 9).status == "import-error"
    assert lab.check(slice_by_attribute, 9, convert_to=13).status == "passed"


def test_a_conversion_that_changes_the_results_is_refused(lab):
    softmax = "(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax <axis = 1> (x) }"
    verdict = lab.check(softmax, 13, convert_to=11)
    assert verdict.status == "unconvertible"
    assert 'changed the results in onnxruntime, from Softmax "y" on' in verdict.message


def test_a_node_without_a_form_at_that_opset_is_named(lab):
    verdict = lab.check("(float[2,2] x) => (float y) { [det] y = Det (x) }", convert_to=9)
    assert verdict.status == "unconvertible"
    assert verdict.message == (
        'converting opset 18 to 9 failed: Det "det" cannot be converted: '
        "opset 9 has no such operator."
    )


def test_an_ill_conditioned_model_is_not_blamed(lab):
    graph = """(float[64] x) => (float[64] y) <float k = {1e6}> {
        a = Tanh (x)  b = Mul (a, k)  y = Sin (b) }"""
    verdict = lab.check(graph)
    assert verdict.status == "inconclusive"
    assert "No node is wrong" in verdict.message


def test_a_long_sum_is_not_blamed(lab):
    graph = "(float[4000000] x) => (float[1] y) { a = Abs (x)  y = ReduceSum (a) }"
    assert lab.check(graph).status == "inconclusive"


def test_the_mean_of_many_equal_values_is_not_blamed(lab):
    graph = "(float[1,2,250,250] x) => (float[1,2,1,1] y) { y = GlobalAveragePool (x) }"
    assert lab.check(graph, inputs={"x": InputSetting(value=0.1)}).status == "inconclusive"


def test_a_sum_that_stops_growing_is_past_the_bound(lab):
    graph = "(float16[1,2,128,128] x) => (float16[1,2,1,1] y) { y = GlobalAveragePool (x) }"
    verdict = lab.check(graph, inputs={"x": InputSetting(value=0.5)})
    assert (verdict.status, verdict.is_rounding) == ("inconclusive", False)
    assert 'compute GlobalAveragePool "y" in float32' in verdict.message


def test_a_cast_out_of_range_is_called_undefined(lab):
    graph = "(float[2] x) => (int32[2] y) { y = Cast <to = 6> (x) }"
    verdict = lab.check(graph, inputs={"x": InputSetting(value=1e18)})
    assert verdict.status == "inconclusive"
    assert "is cast to int32, which ONNX leaves undefined" in verdict.message


def test_another_epsilon_is_caught_at_the_default_tolerance(lab):
    graph = """(float[3,4] x) => (float[3,4] y) <float k = {0.5}, float[4] g = {1, 1, 1, 1}> {
        a = Mul (x, k)  y = LayerNormalization <epsilon = 1e-12> (a, g) }"""
    verdict = lab.check(graph, pipeline="faulty_passes:other_epsilon")
    assert (verdict.status, verdict.finding.seen_in.op) == ("mismatch", "LayerNormalization")
    assert verdict.finding.differences[0].error < 1e-3


def test_a_real_fault_is_found_in_an_ill_conditioned_model(lab):
    graph = """(float[1,1,65] x) => (float[1,1,33] y) <float k = {1e6}> {
        a = Tanh (x)  b = Mul (a, k)  c = Sin (b)
        y = MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]> (c) }"""
    verdict = lab.check(graph)
    assert (verdict.status, verdict.finding.seen_in.op) == ("mismatch", "MaxPool")


def test_a_difference_in_nan_alone_is_called_that(lab):
    graph = "(float[2] x) => (float[2] y) <float[2] h = {nan, 0}> { a = Add (x, h)  y = Relu (a) }"
    assert lab.check(graph).finding.notes == (
        "only the handling of NaN differs",
        "onnx.reference agrees with onnxruntime",
    )


def test_a_random_output_is_inconclusive_only_if_it_really_varies(lab):
    lab.skip_before("0.26", "TVM 0.25 has no Dropout")
    graph = (
        "(float[99] x) => (float[99] y) <float r = {%s}, bool t = {1}> { y = Dropout (x, r, t) }"
    )
    assert lab.check(graph % 0.5).status == "inconclusive"
    assert lab.check(graph % 0.0).status == "passed"


def test_a_random_operator_that_tvm_lacks_is_unsupported(lab):
    graph = "(float[2] x) => (float[2] y) { y = RandomNormalLike (x) }"
    assert lab.check(graph).status == "unsupported"


@pytest.mark.parametrize(
    ("pipeline", "op"),
    [("tanh_gelu", "Erf"), ("ignored_mask", "Cast")],
)
def test_a_subtle_fault_is_caught_at_the_default_tolerance(lab, pipeline, op):
    path = MODELS / "networks" / "transformer_block.onnxtxt"
    verdict = lab.check(path, pipeline=f"faulty_passes:{pipeline}")
    assert (verdict.status, verdict.finding.seen_in.op) == ("mismatch", op)


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "c"},
        {"target": "llvm -mcpu=generic"},
        {"target": '{"kind": "llvm"}'},
        {"pipeline": "fused"},
    ],
)
def test_other_targets_and_pipelines_pass(lab, settings):
    assert lab.check(RELU, **settings).status == "passed"


@pytest.mark.parametrize("target", ["metal", "llvm -mtriple=riscv64-linux-gnu"])
def test_a_target_that_cannot_run_here_is_skipped_with_the_reason(lab, target):
    verdict = lab.check(RELU, target=target)
    assert verdict.status == "skipped"
    assert "no metal device" in verdict.message or "cannot run on this" in verdict.message
