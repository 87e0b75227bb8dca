"""Shapes, constants and rewrites reach into the bodies of If and Loop."""

import numpy as np
import pytest
from harness_kit import ZOOS, proto
from plain_pairs import faults
from rewrite_traps import normal

from pytest_tvm.models.graph import all_nodes
from pytest_tvm.models.loading import load_model
from pytest_tvm.rewrites.equivalents import apply_equivalents
from pytest_tvm.rewrites.fold.folding import fold
from pytest_tvm.rewrites.lowering import NoFormError
from pytest_tvm.rewrites.recurrent import unroll_recurrent


def operators(model):
    return [node.op_type for node in all_nodes(model.graph)]


def assert_same(model, rewritten, *feeds):
    feeds = dict(enumerate(feeds))
    assert faults(model, rewritten, feeds) == dict.fromkeys(feeds)


def test_a_one_step_lstm_in_a_branch_is_unrolled():
    model = load_model(ZOOS / "blocked" / "vad_rate_switch.onnxtxt")
    unrolled, feed = unroll_recurrent(model), {"audio": normal(3, 8), "state": normal(2, 3, 2)}
    assert "LSTM" not in operators(unrolled)
    assert_same(model, unrolled, *(feed | {"sr": np.array(sr)} for sr in (8000, 16000)))


def test_sizes_are_worked_out_in_both_branches():
    model = proto("""(float[N,6] x, bool c) => (float[?,?,?] y)
      <int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1}> { s = Shape (x)
      y = If (c) <then_branch = t () => (float[?,?,?] a) {
          w = Gather (s, one)  h = Div (w, two)  to = Concat <axis = 0> (rest, h, two)
          a = Reshape (x, to) },
        else_branch = e () => (float[?,?,?] b) { b = Unsqueeze (x, one) }> }""")
    folded = fold(model)
    assert "If" in operators(folded)
    assert "Div" not in operators(folded)
    assert_same(model, folded, *({"x": normal(4, 6), "c": np.array(c)} for c in (True, False)))


SQUEEZED = """(float[N,3,%s] x) => (float[] y) <int64 one = {1}, int64[1] last = {2}> {
  s = Shape (x)  two = Add (one, one)  t = Gather (s, two)  c = Equal (t, one)
  z = If (c) <then_branch = t () => (float[] a) { a = Squeeze (x, last) },
              else_branch = e () => (float[] b) { b = Identity (x) }>
  y = %s }"""


@pytest.mark.parametrize(
    ("frames", "use", "stays"),
    [
        (1, "Neg (z)", False),
        ("T", "Gemm <transB = 1> (z, z)", False),  # which takes only what the first branch gives
        ("T", "Neg (z)", True),
    ],
)
def test_an_if_goes_where_the_sizes_decide_it(frames, use, stays):
    model = proto(SQUEEZED % (frames, use))
    folded = fold(model)
    assert ("If" in operators(folded)) == stays
    found = faults(model, folded, {size: {"x": normal(2, 3, size)} for size in (1, 5)})
    assert list(found.values()) == [None] * (1 + stays)


COUNTING = """(float[2] x) => (float[2] y, float[?,2] all)
  <int64 most = {%d}, bool go = {1}, int32 zero = {0}, int32 one = {1}, int32 steps = {3}> {
  n, y, all = Loop (most, go, zero, x) <body = b (int64 i, bool c, int32 t, float[2] h)
    => (bool more, int32 next, float[2] g, float[2] row) {
    first = Equal (t, zero)
    g = If (first) <then_branch = t () => (float[2] p) { p = Neg (h) },
                    else_branch = e () => (float[2] q) { q = Add (h, x) }>
    row = Identity (g)  next = Add (t, one)  %s }> }"""


@pytest.mark.parametrize("most", [2, 3, 2**63 - 1])
def test_a_loop_with_a_constant_counter_is_written_out(most):
    model = proto(COUNTING % (most, "more = Less (next, steps)"))
    unrolled = apply_equivalents(model)
    assert operators(unrolled).count("If") == min(most, 3)
    assert "Loop" not in operators(unrolled)
    assert_same(model, unrolled, {"x": normal(2)})
    assert "If" not in operators(fold(unrolled))


def test_a_body_gets_its_round_and_its_condition_in_the_rank_that_it_declares():
    model = proto("""(float[2] x) => (float[2] y, int64[?,1] rounds, bool[?,1] flags)
      <int64[1] most = {3}, bool[1] go = {1}> {
      y, rounds, flags = Loop (most, go, x) <body = b (int64[1] i, bool[1] c, float[2] h)
        => (bool[1] more, float[2] g, int64[1] j, bool[1] d) {
        more = Identity (c)  g = Neg (h)  j = Identity (i)  d = Not (c) }> }""")
    assert_same(model, apply_equivalents(model), {"x": normal(2)})


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ("m = ReduceMax <keepdims = 0> (h)  more = Cast <to = 9> (m)", "may end before"),
        ("r = RandomUniform <shape = [1]> ()  more = Cast <to = 9> (r)", "may end before"),
        ("more = Identity (c)", "rounds of . nodes are not within"),
    ],
)
def test_a_loop_whose_end_is_not_known_or_too_far_stays(condition, reason):
    with pytest.raises(NoFormError, match=reason):
        apply_equivalents(proto(COUNTING % (10**9, condition)))


def test_a_mask_from_lengths_is_as_long_as_the_axis_that_it_meets():
    model = load_model(ZOOS / "blocked" / "length_mask.onnxtxt")
    folded = fold(model)
    assert "Range" not in operators(folded)
    lengths = ([5, 2], [0, 5], [1, 0])
    assert_same(
        model, folded, *({"feats": normal(2, 5, 3), "lengths": np.array(n)} for n in lengths)
    )


def test_a_range_that_meets_no_axis_keeps_its_own_length():
    model = proto("""(int64[B] n) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
      most = ReduceMax <keepdims = 0> (n)  y = Range (zero, most, one) }""")
    assert fold(model) == model
