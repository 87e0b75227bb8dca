"""Converting to another opset where `onnx.version_converter` gives up."""

import numpy as np
import onnx
import pytest
from harness_kit import RELU, proto
from plain_pairs import faults
from rewrite_traps import normal

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.models.graph import all_nodes, opset_of
from pytest_tvm.models.opset import convert
from pytest_tvm.rewrites.fold.folding import fold
from pytest_tvm.rewrites.opsets.conversion import to_opset

GELU = "(float[2,3] x) => (float[2,3] y) { a = Neg (x)  [act] y = Gelu (a) }"
#: Each with its own opset, the wanted one, and the operators that are replaced.
REFUSED_BY_ONNX = {
    "function body": (GELU, 20, 13, ["Gelu"]),
    "plain form": (
        "(float[2,3] x) => (float[2,3] y) <float[3] s = {1, 2, 3}> {"
        " a = LayerNormalization (x, s)  y = RMSNormalization (a, s) }",
        23,
        11,
        ["LayerNormalization", "RMSNormalization"],
    ),
    "inputs filled in": (
        '(float[2,3] x) => (float[2,6] y) <float[2] s = {1, 2}> { y = Resize (x, "", s) }',
        13,
        11,
        ["Resize"],
    ),
    "part of a shape": (
        "(float[2,3] x) => (float[3,2] y) <int64[1] rest = {-1}> { n = Shape <start = 1> (x)"
        " s = Concat <axis = 0> (n, rest)  y = Reshape <allowzero = 1> (x, s) }",
        18,
        13,
        ["Shape", "Reshape"],
    ),
    "in a branch": (
        """(float[2,3] x) => (float[2,1] y) <int64[1] last = {1}, float zero = {0}> {
        m = ReduceMax <keepdims = 0> (x)  c = Greater (m, zero)
        y = If (c) <then_branch = t () => (float[2,1] a) { g = Gelu (x)  a = ReduceMean (g, last) },
                    else_branch = e () => (float[2,1] b) { b = ReduceMin (x, last) }> }""",
        20,
        13,
        ["Gelu"],
    ),
    "withdrawn": (
        "(float[2,3] x) => (float[1,2,1,3] y) { a = Unsqueeze <axes = [0, 2]> (x)"
        " y = ImageScaler <scale = 0.5, bias = [1.0, 2.0]> (a) }",
        8,
        13,
        ["ImageScaler"],
    ),
}


def operators(model):
    return {node.op_type for node in all_nodes(model.graph)}


@pytest.mark.parametrize("name", REFUSED_BY_ONNX)
def test_what_onnx_refuses_is_written_another_way(name):
    graph, own, wanted, replaced = REFUSED_BY_ONNX[name]
    model = proto(graph, own)
    with pytest.raises(RewriteError):
        convert(model, wanted)
    converted, nodes = to_opset(model, wanted)
    onnx.checker.check_model(converted, full_check=True)
    assert opset_of(converted) == wanted
    assert [node.op for node in nodes] == replaced
    feeds = {"mixed": {"x": normal(2, 3)}, "negative": {"x": -abs(normal(2, 3))}}
    assert faults(model, converted, feeds) == dict.fromkeys(feeds)


def test_nothing_is_replaced_where_onnx_converts_it():
    assert to_opset(proto(RELU), 13) == (convert(proto(RELU), 13), None)


def test_local_functions_are_kept_by_inlining_them():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18, "my" : 1]>
      g (float[3] x) => (float[3] y) { y = my.Act (x) }
      <domain: "my", opset_import: ["" : 18]> Act (a) => (b) { b = Abs (a) }""")
    converted, nodes = to_opset(model, 13)
    assert (operators(converted), nodes) == ({"Abs"}, (("Act", "y"),))


@pytest.mark.parametrize(
    ("graph", "opset", "reason"),
    [
        (
            "(int32[2] x) => (int32[2] y) { [it] a = BitwiseNot (x)  y = BitwiseNot (a) }",
            17,
            'BitwiseNot "it" cannot be converted: opset 17 has no such operator. Nor can 1 other',
        ),
        (
            "(float[2,3] x, int64[1] a) => (float[?,?] y) { y = ReduceMax (x, a) }",
            17,
            'opset 17 needs its input "axes" as a constant',
        ),
        ("(int8[2] x) => (int8[2] y) { y = Add (x, x) }", 13, "does not allow its types"),
        (
            "(float[1,1,4,4] x, float[1,4] r, int64[1] b) => (float[1,1,1,1] y) {"
            " y = RoiAlign (x, r, b) }",
            13,
            'cannot express its attribute "coordinate_transformation_mode"',
        ),
        (
            "(float[3,0] x) => (float[0,3] y) <int64[2] s = {0, 3}> {"
            " y = Reshape <allowzero = 1> (x, s) }",
            13,
            'cannot express its attribute "allowzero"',
        ),
    ],
)
def test_a_node_that_would_mean_something_else_is_refused_by_name(graph, opset, reason):
    with pytest.raises(RewriteError, match=reason):
        to_opset(proto(graph), opset)


def test_a_node_that_cannot_be_converted_does_not_stop_fold():
    model = proto(
        """(float[2,3] x) => (float[6] y) { a = Affine <alpha = 2.0, beta = 1.0> (x)
        n = Size (x)  s = Unsqueeze <axes = [0]> (n)  y = Reshape (a, s) }""",
        8,
    )
    with pytest.raises(RewriteError, match='Affine "a"'):
        to_opset(model, 13)
    folded = fold(model)
    assert operators(folded) == {"Affine", "Constant", "Reshape"}
    assert faults(model, folded, {"": {"x": np.ones((2, 3), "f")}}) == {"": None}


@pytest.mark.slow
def test_a_run_says_what_was_replaced_and_which_opsets_shared_a_build(project):
    project.add("gelu.onnx", GELU, 20)
    result = project.run("--tvm-opsets=native,15,17")
    result.assert_outcomes(passed=3)
    notes = {case["opset"]: case["notes"] for case in project.cases().values()}
    replaced = ['the opset conversion replaced 1 node: Gelu "act"']
    assert notes == {20: [], 15: replaced, 17: replaced}
    sentence = "1 case shared the build of another opset, and tested only the import"
    assert sentence in result.outlines
    assert sentence in (project.path / "tvm-results" / "summary.md").read_text("utf-8")
    assert "shared the build" not in project.run().stdout.str()
