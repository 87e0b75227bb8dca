"""Where a graph is cut, and how its work is counted."""

import pytest
from harness_kit import proto

from pytest_tvm.models.splitting import Splitter, draws_random_numbers
from pytest_tvm.models.work import work_by_node

LINE = """(float[2] x) => (float[2] y) {
    a = Abs (x)  b = Neg (a)  c = Exp (b)  d = Sin (c)  y = Cos (d) }"""


def parts(text, work, blocked):
    """Each part as the names that its nodes write."""
    graph = proto(text).graph
    names = [node.output[0] for node in graph.node]
    split = Splitter(graph, work).split({names.index(name) for name in blocked})
    sides = (split.before, split.tvm, split.after) if split else ()
    return ["".join(names[index] for index in each) for each in sides]


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        ([9, 1, 1, 1, 1], ["", "a", "bcdy"]),
        ([1, 1, 9, 1, 1], ["ab", "c", "dy"]),
        ([1, 1, 1, 1, 9], ["abcd", "y", ""]),
    ],
)
def test_tvm_gets_the_costliest_stretch(work, expected):
    assert parts(LINE, work, "bd") == expected


def test_nothing_is_split_if_all_work_is_blocked():
    assert parts(LINE, [0, 5, 0, 0, 0], "b") == []


def test_a_branch_beside_the_blocked_node_goes_to_tvm():
    text = "(float[2] x) => (float[2] y) { a = Abs (x)  b = Neg (x)  y = Add (a, b) }"
    assert parts(text, [1, 9, 1], "a") == ["a", "by", ""]


def test_each_part_works_out_the_sizes_that_it_needs():
    text = """(float[N] x) => (float[N] y) { s = Shape (x)  a = Reshape (x, s)  b = Neg (a)
        y = Reshape (b, s) }"""
    assert parts(text, [1, 9, 1, 1], "b") == ["", "sa", "sby"]


def test_work_is_multiply_adds_and_constants_are_free():
    graph = proto(
        """(float[1,4,8] x, float[6,2,3] k, float[6,5] w) => (float[1,6,5] y) <float c = {1}> {
        a = Conv <group = 2> (x, k)  b = MatMul (a, w)  n = Neg (c)  y = Add (b, n) }"""
    ).graph
    shapes = {"x": [1, 4, 8], "k": [6, 2, 3], "w": [6, 5], "a": [1, 6, 6], "n": []}
    shapes |= {"b": [1, 6, 5], "y": [1, 6, 5]}
    assert work_by_node(graph, shapes) == [36 * 6, 30 * 6, 0, 30]


def test_a_dropout_draws_only_if_it_may_be_training():
    graph = proto(
        """(float[2] x, float r, bool t) => (float[2] y) {
        a = Dropout (x, r)  b = Dropout (a, r, t)  y = RandomNormalLike (b) }"""
    ).graph
    assert list(map(draws_random_numbers, graph.node)) == [False, True, True]
