"""What may excuse a difference, and what may not."""

import numpy as np
import pytest
from harness_kit import RELU

from pytest_tvm.core.case import InputSetting
from pytest_tvm.core.finding import Part

IN_A_BRANCH = """({inputs}, bool c) => ({kind} y) {constants} {{
  y = If <then_branch = t () => ({kind} p) {{ {body} p = Identity (r) }},
          else_branch = e () => ({kind} q) {{ {other} q = Identity (r2) }}> (c) }}"""


def in_both_branches(inputs, kind, constants, body):
    other = body.replace("r =", "r2 =").replace("a =", "a2 =").replace("(a", "(a2")
    return IN_A_BRANCH.format(inputs=inputs, kind=kind, constants=constants, body=body, other=other)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("parts", "settings", "status", "words"),
    [
        (
            ("float[4000000] x", "float[1]", "", "a = Abs (x)  r = ReduceSum (a)"),
            {},
            "inconclusive",
            "Rounding explains it",
        ),
        (
            ("float[2] x", "int32[2]", "", "r = Cast <to = 6> (x)"),
            {"inputs": {"x": InputSetting(value=1e18)}},
            "inconclusive",
            "which ONNX leaves undefined",
        ),
        (
            (
                "int64[2,3] x",
                "int64",
                "<int64 k = {900000000000000007}>",
                "a = Add (x, k)  r = ReduceSum <keepdims = 0> (a)",
            ),
            {},
            "passed",
            "the reference is wrong at ReduceSum",
        ),
    ],
    ids=["rounding", "undefined", "the reference's bug"],
)
def test_a_node_in_a_branch_is_excused_like_any_other(lab, parts, settings, status, words):
    verdict = lab.check(in_both_branches(*parts), **settings)
    assert verdict.status == status
    assert words in " ".join([verdict.message, *verdict.notes])


@pytest.mark.parametrize(
    ("beside", "settings"),
    [
        ("h = Cast <to = 10> (w)  s = Softmax (h)  z = Cast <to = 1> (s)", {}),
        ("i = Cast <to = 6> (w)  z = Cast <to = 1> (i)", {"w": InputSetting(value=1e18)}),
    ],
    ids=["float16", "undefined"],
)
def test_what_excuses_one_output_does_not_excuse_another(lab, beside, settings):
    graph = f"""(float[64] w, float[64] x) => (float[64] z, float[64] y) {{
        {beside}  n = Neg (x)  y = Tanh (n) }}"""
    verdict = lab.check(graph, pipeline="faulty_passes:slightly_wrongly_fused", inputs=settings)
    assert verdict.status == "mismatch"
    assert [each.output for each in verdict.finding.differences] == ["y"]


@pytest.mark.parametrize(
    ("graph", "pipeline"),
    [
        ("(float16[64,16] x) => (float16[64,16] y) { y = Softmax (x) }", "functions"),
        ("(float16[64,16] x) => (float16[64,16] y) { y = Sigmoid (x) }", "functions"),
        (
            "(float16[8,32] x, float16[32] g) => (float16[8,32] y)"
            "{ y = LayerNormalization (x, g) }",
            "functions",
        ),
        ("(float[8,4096] x, float[4096,8] w) => (float[8,8] y) { y = MatMul (x, w) }", "sum"),
    ],
    ids=["Softmax", "Sigmoid", "LayerNormalization", "a long sum"],
)
def test_errors_that_all_go_one_way_are_no_rounding(lab, graph, pipeline):
    assert lab.check(graph, pipeline=f"faulty_passes:stretched_{pipeline}").status == "mismatch"
    assert lab.check(graph).status == "passed"


@pytest.mark.parametrize("op", ["Erf", "Gelu"])
def test_float64_is_judged_by_a_reference_with_all_its_digits(lab, op):
    assert lab.check(f"(double[64] x) => (double[64] y) {{ y = {op} (x) }}", 20).status == "passed"


QUANTIZE = """(float[4000] x) => (int8[4000] y) <float s = {0.1}, int8 z = {0}> {
    y = QuantizeLinear (x, s, z) }"""


def test_a_step_that_differs_far_from_a_tie_is_no_flip(lab):
    x = np.linspace(-5, 5, 4000, dtype="f")
    x[7] = -50
    verdict = lab.check(QUANTIZE, pipeline="faulty_passes:narrow_range", feeds=({"x": x},))
    assert verdict.status == "mismatch"


def test_quantizing_nan_is_undefined(lab):
    x = np.linspace(-5, 5, 4000, dtype="f")
    x[::2] = np.nan
    assert lab.check(QUANTIZE, feeds=({"x": x},)).status in ("passed", "inconclusive")


@pytest.mark.parametrize(("opset", "is_excused"), [(18, True), (28, False)])
def test_a_wide_shift_is_undefined_only_until_onnx_defines_it(lab, opset, is_excused):
    graph = """(uint32[3] x, uint32[3] n) => (uint32[3] y) {
        y = BitShift <direction = "LEFT"> (x, n) }"""
    feed = {"x": np.array([1, 2, 3], "uint32"), "n": np.array([32, 33, 40], "uint32")}
    status = lab.check(graph, opset, feeds=(feed,)).status
    assert status in (("passed", "inconclusive") if is_excused else ("mismatch",))


def test_an_old_softmax_sums_over_all_later_axes(lab):
    graph = "(float[1,2,100000] x) => (float[1,2,100000] y) { y = Softmax (x) }"
    assert not lab.check(graph, 11, inputs={"x": InputSetting(range=(0, 0.01))}).status.is_red


def test_a_pass_that_fails_on_one_llvm_target_is_red(lab):
    pipeline = "faulty_passes:raises_for_a_named_cpu"
    verdict = lab.check(RELU, target="llvm -mcpu=generic", pipeline=pipeline)
    assert (verdict.status, verdict.finding.part) == ("compile-error", Part.TOOLCHAIN)


@pytest.mark.parametrize(
    ("graph", "opset"),
    [
        # onnxruntime takes the attributes' float32 for the result.
        ("(double[40] x) => (double[40] y) { y = Shrink <bias = 0.3, lambd = 0.7> (x) }", 18),
        # ONNX defines these two with float32 statistics and constants.
        ("(double[2,9] x, double[9] s) => (double[2,9] y) { y = RMSNormalization (x, s) }", 23),
        ('(double[9] x) => (double[9] y) { y = Gelu <approximate = "tanh"> (x) }', 20),
        # onnx.reference forgets that it flattened the axes until opset 13.
        ("(double[2,3,4] x) => (double[2,3,4] y) { y = Hardmax <axis = 1> (x) }", 12),
    ],
    ids=["shrink", "stash-type", "gelu", "old-hardmax"],
)
def test_a_reference_that_is_weak_in_float64_is_no_evidence(lab, graph, opset):
    assert lab.check(graph, opset).status != "mismatch"


@pytest.mark.parametrize(
    ("graph", "value"),
    [
        ("(float16[1] x) => (float16[1] y) { y = ReduceL2 (x) }", 600),
        (
            "(float[2] x) => (float[2] y) { y = MeanVarianceNormalization <axes = [0]> (x) }",
            [30.1, 31.3],
        ),
    ],
    ids=["squares", "cancellation"],
)
def test_what_onnxs_own_formula_loses_is_not_tvms_fault(lab, graph, value):
    assert lab.check(graph, inputs={"x": InputSetting(value=value)}).status != "mismatch"


def test_a_decimal_default_may_be_read_in_float64(lab):
    graph = "(double[50] x) => (double[50] y) { a = Abs (x)  n = Neg (a)  y = LeakyRelu (n) }"
    assert not lab.check(graph).status.is_red
