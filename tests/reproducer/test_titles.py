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
        "The imported module is wrong already",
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
