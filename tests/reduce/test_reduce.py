from itertools import pairwise

import numpy as np
import onnx
import pytest
from harness_kit import proto

from pytest_tvm.models.graph import all_nodes
from pytest_tvm.reduce import cuts
from pytest_tvm.reduce.anonymous import anonymous
from pytest_tvm.reduce.reducer import Budget, Reducer


def chain(start, end, length):
    names = [start, *(f"{start}_{i}" for i in range(length - 1)), end]
    ops = ("Neg", "Tanh", "Sin")
    return "  ".join(f"{b} = {ops[i % 3]} ({a})" for i, (a, b) in enumerate(pairwise(names)))


def ops_in(reduced):
    return [node.op_type for node in all_nodes(reduced.model.graph)]


def buried(fault, constants=""):
    """The fault reads `a` and writes `b`, in the middle of a chain with a side branch."""
    return f"""(float[1,1,9,9] x) => (float[?,?,?,?] y, float[?,?,?,?] z) {constants} {{
        {chain("x", "a", 7)}  z = Sin (a)  {fault}  {chain("b", "y", 6)} }}"""


@pytest.mark.parametrize(
    ("fault", "constants", "op"),
    [
        ("b = Celu (a)", "", "Celu"),
        ("b = Pow (a, e)", "<int64 e = {2}>", "Pow"),
        (
            'b = Resize <coordinate_transformation_mode = "half_pixel_symmetric"> (a, "", s)',
            "<float[4] s = {1, 1, 2, 2}>",
            "Resize",
        ),
        ('b = Resize (a, "", s)', "<float[4] s = {1, 1, 1.38, 1.38}>", "Resize"),
    ],
    ids=["unsupported", "import-error", "compile-error", "mismatch"],
)
def test_a_buried_fault_is_named_and_cut_to_one_node(lab, fault, constants, op):
    location = lab.locate(buried(fault, constants), 19)
    assert (location.diagnosis.culprit.op, location.diagnosis.culprit.node) == (op, "b")
    best = lab.reduce(location)
    assert ops_in(best) == [op]
    assert best.sample.feed["a"].size < 81


def test_a_crash_is_located_by_bisection(lab):
    location = lab.locate(buried("b = Sigmoid (a)"), pipeline="faulty_passes:segfaults")
    assert location.diagnosis.cause.startswith("sigmoid-crash-")
    assert (location.diagnosis.culprit.node, location.diagnosis.culprit.pass_name) == (
        "b",
        "Segfaults",
    )


def test_reduction_does_not_drift_to_a_second_bug(lab):
    location = lab.locate(buried("p = Pow (a, e)  b = Celu (p)", "<int64 e = {2}>"))
    assert ops_in(lab.reduce(location)) == ["Celu"]


def test_a_smaller_model_is_taken_only_with_the_same_fault_and_the_kept_operator(lab):
    graph = "(float[3] x) => (float[3] y) <int64 e = {2}> { %s }"
    start = lab.check(graph % "a = Neg (x)  b = Abs (a)  y = Pow (b, e)").finding

    def is_taken(nodes, **options):
        reducer = Reducer(lab.judge, start, lab.folder, **options)
        return reducer.attempt(proto(graph % nodes), start.sample.feed)

    assert is_taken("y = Pow (x, e)")
    assert not is_taken("y = Celu (x)")
    assert not is_taken("y = Relu (x)")
    assert not is_taken("y = Pow (x, e)", kept_op="Neg")
    assert not is_taken("a = Abs (x)  b = Neg (a)  y = Pow (b, e)")


def test_a_producer_and_a_consumer_stay_and_the_middle_goes(lab):
    location = lab.locate("""(float[2,3] x) => (float[2,3] y) <int64 one = {1}> {
        r = Relu (x)  s = Shape (r)  n = Gather (s, one)  f = Cast <to = 1> (n)
        i = Identity (f)  j = Identity (i)  q = Sqrt (j)  y = Mul (x, q) }""")
    assert ops_in(lab.reduce(location)) == ["Shape", "Gather", "Cast", "Sqrt"]


@pytest.mark.parametrize(
    "holder",
    [
        """y = If <then_branch = t () => (float[3] a) { n = Neg (x)  a = Celu (n) },
                   else_branch = e () => (float[3] b) { b = Abs (x) }> (go)""",
        """y = Loop <body = l (int64 i, bool c, float[3] s) => (bool d, float[3] t) {
             d = Identity (c)  n = Neg (s)  t = Celu (n) }> (two, "", x)""",
    ],
    ids=["If", "Loop"],
)
def test_a_fault_is_lifted_out_of_a_body(lab, holder):
    location = lab.locate(
        f"(float[3] x, bool go) => (float[3] y) <int64 two = {{2}}> {{ {holder} }}"
    )
    assert ops_in(lab.reduce(location)) == ["Celu"]


def test_a_fault_that_needs_symbolic_dims_keeps_them(lab):
    graph = """(float[A,3] a, float[B,3] b) => (float[?,3] y) {
        p = Relu (a)  q = Neg (b)  s = Add (p, q)  y = Abs (s) }"""
    best = lab.reduce(lab.locate(graph, shape_mode="dynamic"))
    assert (ops_in(best), best.trial.shape_mode) == (["Add"], "dynamic")


def test_weights_are_replaced_where_the_fault_survives(lab):
    secret = ", ".join(["0.123456"] * 60)
    location = lab.locate(f"""(int64[1] e) => (float[60] y) <float[60] w = {{{secret}}}> {{
        y = Pow (w, e) }}""")
    best = anonymous(lab.reduce(location), lab.judge, lab.folder)
    assert np.float32(0.123456).tobytes() not in best.model.SerializeToString()


def test_a_spent_budget_leaves_a_model_that_still_fails(lab):
    best = lab.reduce(lab.locate(buried("b = Celu (a)")), 1e-9)
    assert (len(ops_in(best)), best.status) == (15, "unsupported")


def test_the_budget_holds_though_no_cut_can_be_tried(lab, monkeypatch):
    reducer, finished = (
        Reducer(lab.judge, lab.check(buried("b = Celu (a)")).finding, lab.folder),
        [],
    )
    assert "a" in reducer.values
    monkeypatch.setattr(cuts.Cutter, "cut", lambda *args, **kwargs: None)
    with reducer.within(Budget(0)):
        cuts.drop_nodes(reducer)
        finished.append(True)
    assert not finished


def test_a_dim_stays_a_dim(lab):
    """With `n` as an input it fails alike on 0.27, but hides that 0.26 ran it."""
    lab.skip_before("0.27", "the regression is in TVM 0.27")
    location = lab.locate("""(int64[2,7] x) => (int64[2,7] y) <int64 a = {0}, int64 c = {1}> {
        p = Neg (x)  s = Shape (p)  n = Gather (s, c)  r = Range (a, n, c)
        q = Add (p, r)  y = Neg (q) }""")
    assert ops_in(lab.reduce(location)) == ["Shape", "Gather", "Range", "Add"]


POOL = 'MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]>'
IN_IF = """(float[1,8,9] x, bool go) => (float[?,?,?] y) {
    z = If <then_branch = t () => (float[1,8,%d] a) { n = Neg (x)  a = %s (n) },
            else_branch = e () => (float[1,8,%d] b) { b = %s (x) }> (go)
    y = Add (z, z) }"""


@pytest.mark.slow
def test_a_wrong_node_in_a_branch_is_named_and_lifted_out(lab):
    location = lab.locate(IN_IF % (9, "Erf", 9, "Abs"), pipeline="faulty_passes:tanh_gelu")
    assert (location.diagnosis.culprit.op, ops_in(lab.reduce(location))) == ("Erf", ["Erf"])


def test_the_producer_is_the_culprit_if_it_is_wrong_alone(lab):
    location = lab.locate(f"""(float[1,1,5] x, float[3] w) => (float[1,1,3] y) {{
        p = {POOL} (x)  y = Add (p, w) }}""")
    assert location.diagnosis.cause.startswith("maxpool-import-error-")
    assert location.diagnosis.culprit.op == "MaxPool"


@pytest.mark.slow
def test_a_body_is_not_emptied_into_another_bug_and_stays_valid(lab):
    location = lab.locate(IN_IF % (5, POOL, 5, POOL.replace("LOWER", "UPPER")))
    best = lab.reduce(location)
    assert ops_in(best).count("MaxPool") == 2
    onnx.shape_inference.infer_shapes(best.model, strict_mode=True)
