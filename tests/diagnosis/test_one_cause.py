"""One mistake is one cause, under whichever operator a generated graph meets it."""

from dataclasses import replace

import pytest

from pytest_tvm.core.case import HUNTING

SHAPE = "(float[N,3] x) => (int64[2] y) { s = Shape (x)  y = %s (s) }"
DIM = """(float[N,3] x) => (int64 y) <int64 i = {0}> {
    s = Shape (x)  d = Gather (s, i)  y = %s }"""
AXES = "(float[2,3] x, int64[1] a) => (float[?,?] y) { y = %s (x, a) }"
SHORT = """(float[1,1,5] x, float[1,1,3] z) => (float[?,?,?] y) {
    p = MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]> (x)  y = %s }"""


@pytest.fixture
def cause(lab):
    def cause(graph, *, is_drawn=True, **settings):
        case = lab.case(graph, **settings)
        return lab.diagnose(replace(case, wants=HUNTING) if is_drawn else case).cause

    lab.skip_before("0.27", "these are mistakes of TVM 0.27")
    return cause


def test_the_refusal_of_a_shape_is_one_cause_in_any_model(cause):
    [one] = {cause(SHAPE % "Abs"), cause(SHAPE % "Neg", is_drawn=False)}
    assert one.startswith("shapeexpr-import-error-")


def test_a_dim_that_is_taken_for_a_tensor_is_one_cause(cause):
    uses = "Abs (d)", "Min (d, d)"
    assert {cause(DIM % use, shape_mode="dynamic") for use in uses} == {"dim-as-tensor"}


def test_ignored_axes_are_one_cause_wherever_they_raise(cause):
    graph = "(float[1,2,3,4] x) => (float[?,?,?,?] y) <%s> { y = Resize <axes = [3]> (%s) }"
    by_scale = graph % ("float[1] s = {2}", 'x, "", s')
    by_size = graph % ("int64[1] s = {8}", 'x, "", "", s')
    assert {cause(by_scale), cause(by_size)} == {"resize-ignores-axes"}
    fed = """(float[1,2,3,4] x, float[1] s) => (float[?,?,?,?] y) {
        y = Resize <axes = [3]> (x, "", s) }"""
    assert cause(fed).startswith("resize-import-error-")


def test_one_refusal_in_lowering_is_one_cause_at_import_and_in_the_compiler(cause):
    graph = """(float[1,%s] x) => (float[1,%s] y) <float[%d] s = {1, %s}> {
        y = Resize <coordinate_transformation_mode = "half_pixel_symmetric"> (x, "", s) }"""
    line, plane = graph % ("1,2", "1,4", 3, "1, 2"), graph % ("1,2,2", "1,4,4", 4, "1, 2, 2")
    [one] = {cause(each, opset=19) for each in (line, plane)}
    assert one.startswith("resize-compile-error-")


def test_a_converter_that_reads_no_attribute_is_one_cause(cause):
    graph = """(float[2] x) => (bool[2] y) <float[2] zero = {0, 0}, float[2] signs = {1, -1}> {
        a = Abs (x)  b = Mul (a, signs)  c = Div (b, zero)  y = IsInf <detect_%s = 0> (c) }"""
    assert {cause(graph % s) for s in ("negative", "positive")} == {"isinf-ignores-attributes"}


def test_a_result_that_is_wrong_only_in_a_branch_is_one_cause(cause):
    graph = """(bool c, float[3,2] x) => (float[3,2] y) <float[2] w = {1, 2}> {
        y = If <then_branch = t () => (float[3,2] a) {
                    n = BatchNormalization (x, w, w, w, w)  a = %s },
                else_branch = e () => (float[3,2] b) { b = Identity (x) }> (c) }"""
    uses = "Cast <to = 1> (n)", "Add (n, x)"
    assert {cause(graph % use) for use in uses} == {"batchnormalization-in-branch"}


def test_copied_code_is_one_cause_but_a_models_owner_hears_of_each_operator(cause):
    [one] = {cause(AXES % op) for op in ("ReduceMax", "ReduceProd")}
    assert one.startswith("reduce-import-error-")
    assert cause(AXES % "ReduceMax", is_drawn=False).startswith("reducemax-import-error-")


def test_an_error_that_a_wrong_result_sets_off_has_its_cause(cause):
    [one] = {cause(SHORT % use) for use in ("Add (p, z)", "Identity (p)")}
    assert one.startswith("maxpool-mismatch-")


def test_a_check_of_the_compiler_is_one_cause(cause):
    graph = "(float16[3] x) => (float16[3] y) { y = %s (x) }"
    [one] = {cause(graph % op) for op in ("Asin", "Cosh")}
    assert one.startswith("compiler-compile-error-")


def test_a_result_without_a_shape_is_one_cause_whatever_trips_on_it(cause):
    graph = """(float[4,3] x, float[3] z, int64[1] a, int64[1] b) => (float[?,?] y) {
        s = Slice (x, a, b)  %s }"""
    uses = "y = Mul (s, z)", "m = ArgMax (s)  y = Cast <to = 1> (m)"
    assert {cause(graph % use) for use in uses} == {"slice-shapeless"}


def test_one_mistake_in_a_family_of_operators_is_one_cause(cause):
    graph = "(float[2,3] x) => (float[2,3] y) { y = %s <noop_with_empty_axes = 1> (x) }"
    [one] = {cause(graph % op) for op in ("ReduceL1", "ReduceSumSquare")}
    assert one.startswith("reduce-mismatch-")


def test_a_node_that_is_handed_the_wrong_dtype_is_no_cause(cause):
    graph = """(int32[4,3] x) => (int32[?] y) <int64[1] i = {0}> {
        m = ReduceMean <keepdims = 0> (x, i)  y = %s }"""
    assert cause(graph % "Gather (m, i)") == cause(graph % "Identity (m)")


@pytest.mark.slow
def test_a_shape_that_repeats_tvms_wrong_belief_is_no_cause(cause):
    graph = """(float[1,2,4] b, float[1,1,2] s) => (int64[2] y) <int64[1] most = {1}> {
        kept = NonMaxSuppression (b, s, most)  y = Shape (kept) }"""
    assert cause(graph, is_drawn=False).startswith("nonmaxsuppression-mismatch-")


def test_a_reproducer_keeps_only_the_attributes_that_the_fault_needs(lab):
    case = lab.case("""(float[1,1,4] x) => (float[?,?,?] y, int64[?,?,?] i) {
        y, i = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1> (x) }""")
    location = lab.locate(replace(case, wants=HUNTING))
    [node] = lab.reduce(location, fewest_attributes=True).model.graph.node
    assert [each.name for each in node.attribute] == ["kernel_shape"]
