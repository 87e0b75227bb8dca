from itertools import pairwise

import numpy as np
import onnx
import pytest

from pytest_tvm.judging.runs import Checker
from pytest_tvm.models.graph import all_nodes
from pytest_tvm.reduce import cuts
from pytest_tvm.reduce.anonymous import anonymous
from pytest_tvm.reduce.reducer import OutOfTimeError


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
    work = lab.investigate(buried(fault, constants), 19)
    work.find_cause(None, 60)
    assert (work.finding.culprit.op, work.finding.culprit.node) == (op, "b")
    best = work.reduce(60)[0]
    assert ops_in(best) == [op]
    assert best.sample.feed["a"].size < 81


def test_a_crash_is_located_by_bisection(lab):
    work = lab.investigate(buried("b = Sigmoid (a)"), pipeline="faulty_passes:segfaults")
    assert work.find_cause(None, 60).startswith("sigmoid-crash-")
    assert (work.finding.culprit.node, work.finding.culprit.pass_name) == ("b", "Segfaults")


def test_reduction_does_not_drift_to_a_second_bug(lab):
    work = lab.investigate(buried("p = Pow (a, e)  b = Celu (p)", "<int64 e = {2}>"))
    assert ops_in(work.reduce(60)[0]) == ["Celu"]


def test_a_producer_and_a_consumer_stay_and_the_middle_goes(lab):
    work = lab.investigate("""(float[2,3] x) => (float[2,3] y) <int64 one = {1}> {
        r = Relu (x)  s = Shape (r)  n = Gather (s, one)  f = Cast <to = 1> (n)
        i = Identity (f)  j = Identity (i)  q = Sqrt (j)  y = Mul (x, q) }""")
    assert ops_in(work.reduce(60)[0]) == ["Shape", "Gather", "Cast", "Sqrt"]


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
    work = lab.investigate(
        f"(float[3] x, bool go) => (float[3] y) <int64 two = {{2}}> {{ {holder} }}"
    )
    assert ops_in(work.reduce(60)[0]) == ["Celu"]


def test_a_fault_that_needs_symbolic_dims_keeps_them(lab):
    graph = """(float[A,3] a, float[B,3] b) => (float[?,3] y) {
        p = Relu (a)  q = Neg (b)  s = Add (p, q)  y = Abs (s) }"""
    best = lab.investigate(graph, shape_mode="dynamic").reduce(60)[0]
    assert (ops_in(best), best.trial.shape_mode) == (["Add"], "dynamic")


def test_weights_are_replaced_where_the_fault_survives(lab):
    secret = ", ".join(["0.123456"] * 60)
    work = lab.investigate(f"""(int64[1] e) => (float[60] y) <float[60] w = {{{secret}}}> {{
        y = Pow (w, e) }}""")
    best = anonymous(work.reduce(60)[0], Checker(lab.worker), lab.folder)
    assert np.float32(0.123456).tobytes() not in best.model.SerializeToString()


def test_a_spent_budget_leaves_a_model_that_still_fails(lab):
    best = lab.investigate(buried("b = Celu (a)")).reduce(1e-9)[0]
    assert (len(ops_in(best)), best.status) == (15, "unsupported")


def test_the_budget_holds_though_no_cut_can_be_tried(lab, monkeypatch):
    reducer = lab.investigate(buried("b = Celu (a)"))._reducer
    reducer.allow(60)
    assert "a" in reducer.values
    monkeypatch.setattr(cuts.Cutter, "cut", lambda *args, **kwargs: None)
    reducer.allow(0)
    with pytest.raises(OutOfTimeError):
        cuts.drop_nodes(reducer)


def test_a_dim_stays_a_dim(lab):
    """With `n` as an input it fails alike on 0.27, but hides that 0.26 ran it."""
    if not lab.is_on("0.27"):
        pytest.skip("the regression is in TVM 0.27")
    work = lab.investigate("""(int64[2,7] x) => (int64[2,7] y) <int64 a = {0}, int64 c = {1}> {
        p = Neg (x)  s = Shape (p)  n = Gather (s, c)  r = Range (a, n, c)
        q = Add (p, r)  y = Neg (q) }""")
    work.find_cause(None, 60)
    assert ops_in(work.reduce(60)[0]) == ["Shape", "Gather", "Range", "Add"]


POOL = 'MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]>'
IN_IF = """(float[1,8,9] x, bool go) => (float[?,?,?] y) {
    z = If <then_branch = t () => (float[1,8,%d] a) { n = Neg (x)  a = %s (n) },
            else_branch = e () => (float[1,8,%d] b) { b = %s (x) }> (go)
    y = Add (z, z) }"""


@pytest.mark.slow
def test_a_wrong_node_in_a_branch_is_named_and_lifted_out(lab):
    work = lab.investigate(IN_IF % (9, "Erf", 9, "Abs"), pipeline="faulty_passes:tanh_gelu")
    work.find_cause(None, 60)
    assert (work.finding.culprit.op, ops_in(work.reduce(60)[0])) == ("Erf", ["Erf"])


def test_the_producer_is_the_culprit_if_it_is_wrong_alone(lab):
    work = lab.investigate(f"""(float[1,1,5] x, float[3] w) => (float[1,1,3] y) {{
        p = {POOL} (x)  y = Add (p, w) }}""")
    assert work.find_cause(None, 60).startswith("maxpool-import-error-")
    assert work.finding.culprit.op == "MaxPool"


@pytest.mark.slow
def test_a_body_is_not_emptied_into_another_bug_and_stays_valid(lab):
    work = lab.investigate(IN_IF % (5, POOL, 5, POOL.replace("LOWER", "UPPER")))
    work.find_cause(None, 60)
    best = work.reduce(60)[0]
    assert ops_in(best).count("MaxPool") == 2
    onnx.shape_inference.infer_shapes(best.model, strict_mode=True)
