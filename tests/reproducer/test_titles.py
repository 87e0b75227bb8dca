"""A title names what sets its fault off, and the issue says what was tried."""

import ast
import subprocess
import sys

import pytest
from harness_kit import TVM, model_text

CONTRIB = """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
g (float[1,2,2] x, float[2,6] w, float[6] b, int32[1,2] mask) => (float[1,2,2] y) {
    y = com.microsoft.Attention <num_heads = 1> (x, w, b, mask) }"""
#: name: (graph, how the title begins, what the issue says, what it does not say)
ISSUES = {
    "two_bugs": (
        "(int64 x, int64 slope) => (int64 y) { y = PRelu (x, slope) }",
        "[Bug] [Relax][ONNX] PRelu fails to import with int64 data: Prelu requires",
        "passes with float32 in place of int64 and, to avoid another fault, with shape [1]",
        "any one of these",
    ),
    "required_attribute": (
        "(float[1,4,2,2] x) => (float[1,4,2,2] y) { y = LRN <size = 4> (x) }",
        "[Bug] [Relax][ONNX] LRN fails to import with size=4\n",
        "passes with `size=3`",
        "legalization",
    ),
    "wrong_import": (
        """(int64[2] i) => (float[2,3] y) <int64 depth = {3}, float[2] values = {0, 1}> {
            y = OneHot (i, depth, values) }""",
        "[Bug] [Relax][ONNX] OneHot gives the wrong dtype: float64, expected float32",
        "The imported module is wrong already: it gives the result of `OneHot`",
        "legalization",
    ),
    "further": (
        """(int64[2] i) => (int32[2,3] y) <float depth = {3}, int32[2] values = {0, 1}> {
            y = OneHot (i, depth, values) }""",
        "[Bug] [Relax][ONNX] OneHot fails to import with float32 input depth: Mismatched type on "
        "argument 3 when calling: relax.op.one_hot\n",
        "goes with int64 in place of float32 for `depth`, and the model then ends in `mismatch`",
        "The same model passes",
    ),
    "wrong_output": (
        "(float[2] x) => (float[2] y, bool[2] mask) { y, mask = Dropout (x) }",
        "[Bug] [Relax][ONNX] Dropout gives the wrong dtype for its output mask: float32, expected",
        "passes without the output `mask`",
        "with the output",
    ),
    "one_part": (
        "(float[1,3] x) => (seq(float[1,3]) y) { y = SplitToSequence (x) }",
        "[Bug] [Relax][ONNX] SplitToSequence gives the wrong kind of value with size 1 in axis 0",
        "a tensor, expected a sequence",
        "attachment.zip",
    ),
    "last_output": (
        """(float[2,2] x) => (float[?] y, int64[?] first, int64[?] inverse) {
            y, first, inverse = Unique (x) }""",
        "[Bug] [Relax][ONNX] Unique fails at run time with the output inverse_indices: match_cast",
        "passes without the output `inverse_indices`",
        "has a size that TVM does not know",
    ),
    "empty_constant": (
        """(float x) => (bool y) <int64[0] shape = {}> {
            y = ConstantOfShape <value = bool[1] {1}> (shape) }""",
        "[Bug] [Relax][ONNX] ConstantOfShape fails to import with the attribute value and an empty",
        "with size 1 in place of each size 0",
        "constant data",
    ),
    "request": (
        "(float[2,2] x, int64[1] axes) => (float[?,?] y) { y = ReduceSumSquare (x, axes) }",
        "[Relax][ONNX] Feature request: support ReduceSumSquare with non-constant axes (",
        "passes with constant `axes`.",
        "[Bug]",
    ),
    "in_topi": (
        "(bool[2] x) => (bool[1] y) { y = ReduceMax (x) }",
        "[Bug] [Relax][ONNX] ReduceMax fails to compile in LegalizeOps with bool data",
        "the error passes through `max`, `python/tvm/topi/reduction.py:",
        "<module>",
    ),
    "one_of_several_results": (
        """(int32[2,2] x) => (int64[?] counts) { y, first, inverse, counts = Unique (x) }""",
        "[Bug] [Relax][ONNX] Unique fails at run time with the output inverse_indices",
        "The importer gives the output counts of `Unique` the type",
        "the result of",
    ),
    "size_that_a_later_node_needs": (
        """(float[1,1,2,1] x) => (float[1,3,2,3] y) <int64[1] a = {3}, int64[1] b = {1}> {
            shape = Concat <axis = 0> (a, b, a)  y = Expand (x, shape) }""",
        "[Bug] [Relax][ONNX] Concat with constant inputs makes Expand fail to import",
        "The importer gives the result of `Concat` the type",
        "size 2 in axis",
    ),
    "zeros_expected": (
        """(float[1,1,2,2] x) => (float[1,1,1,1] y)
            <float[1,4] rois = {1, 1, 1, 1}, int64[1] batch = {0}> {
            y = RoiAlign (x, rois, batch) }""",
        "[Bug] [Relax][ONNX] RoiAlign returns uninitialized memory",
        "Each kernel's result is filled with 77",
        "An error is relative",
    ),
    "beside_a_mode": (
        """(uint8[2,4,3,2] x) => (uint8[2,4,1,1] y) {
            y = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [2, 2], strides = [3, 2]> (x) }""",
        "[Bug] [Relax][ONNX] MaxPool (auto_pad=SAME_UPPER) gives wrong values with strides=[3, 2]",
        "passes without `strides`",
        "without `auto_pad`",
    ),
    "announced_error": (
        "(bool[3] x, bool[3] z) => (bool[3] y) { y = Equal (x, z) }",
        "[Bug] [Relax][ONNX] Equal fails to compile with bool data: LLVM module verification "
        "failed: Invalid operand types for FCmp instruction\n",
        "passes with float32 in place of bool",
        "is filled with",
    ),
    "shape_as_data": (
        "(float[3] x, int64[2] to) => (int64[?,?] y) { s = Shape (x)  y = Expand (s, to) }",
        "[Bug] [Relax][ONNX] Expand fails to import with a shape as data",
        "Expand._impl_v13",
        "a shape as input",
    ),
    "error_repeats_the_trigger": (
        """(float[1,1,2,2] x) => (float[1,1,3,3] y) <int64[4] sizes = {1, 1, 3, 3}> {
            y = Resize <coordinate_transformation_mode = "half_pixel_symmetric"> (x, , , sizes)
        }""",
        "[Bug] [Relax][ONNX] Resize fails to compile in LegalizeOps with "
        "coordinate_transformation_mode=half_pixel_symmetric\n",
        "Unsupported coordinate_transformation_mode",
        "Feature request",
    ),
    "empty_setting": (
        model_text(
            """(float[4,1,3] x) => (float[4,5,2] y)
                <float[0] roi = {}, float[0] scales = {}, int64[3] sizes = {4, 5, 2}> {
                y = Resize (x, roi, scales, sizes) }""",
            11,
        ),
        "[Bug] [Relax][ONNX] Resize fails to import with empty roi and empty scales: Only one of",
        "Resize._impl_v18",
        "The same model passes",
    ),
    "contrib": (
        CONTRIB,
        "[Bug] [Relax][ONNX] com.microsoft.Attention fails to import with the input mask_index",
        "passes without `mask_index`",
        "number 4",
    ),
}


def functions_around(place):
    tree = ast.parse((TVM / place["file"]).read_text(encoding="utf-8"))
    named = (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef | ast.ClassDef))
    return ".".join(each.name for each in named if each.lineno <= place["line"] <= each.end_lineno)


@pytest.mark.slow
@pytest.mark.parametrize("name", ISSUES)
def test_an_issue_names_its_trigger(project, lab, name):
    graph, title, said, not_said = ISSUES[name]
    text = graph if graph.startswith("<") else model_text(graph, 20)
    lab.skip_before("0.27", "they are bugs of TVM 0.27")
    lab.skip_if_mended(text)
    (project.zoo / "model.onnxtxt").write_text(text, encoding="utf-8")
    project.run("--tvm-findings=1")
    [case] = project.cases().values()
    issue = (project.path / "tvm-results" / case["reproducer"] / "ISSUE.md").read_text("utf-8")
    assert issue.startswith(f"# {title}")
    assert (said in issue, not_said in issue) == (True, False), issue
    for place in case["findings"][0]["source"]:  # a legalization may be registered outside any
        assert functions_around(place) in (place["function"], "")


@pytest.mark.slow
def test_sequences_are_written_out_and_the_regression_test_says_what_is_wrong(project, lab):
    lab.skip_if_mended(ISSUES["one_part"][0])
    project.add("one.onnx", ISSUES["one_part"][0])
    project.run("--tvm-findings=1")
    [test] = project.path.glob("tvm-results/repro/*/regression.py")
    assert "test_data_set_0" not in test.read_text(encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "--tb=line", "--disable-plugin-autoload", test]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert "AssertionError: a tensor, expected a sequence" in output
