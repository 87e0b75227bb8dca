"""`fold` does a bounded amount of work on each node, and is right where it gives up."""

import numpy as np
import onnx
import pytest
from edge_feeds import faults_in_tvm
from harness_kit import proto
from plain_pairs import faults

from pytest_tvm.models.loading import load_model
from pytest_tvm.rewrites.fold import branches
from pytest_tvm.rewrites.fold.folding import fold
from pytest_tvm.rewrites.function_bodies import expand_function_bodies


def chain(step, times):
    """A - B + C, put through `step` again and again. `@` is its input, and `$` its result."""
    steps = (step.replace("@", f"s{i}").replace("$", f"s{i + 1}") for i in range(times))
    return proto(f"""(float[A,B,C] x) => (int64 y)
      <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 huge = {{{2**40}}}> {{
      s = Shape (x)  a = Gather (s, zero)  b = Gather (s, one)  c = Gather (s, two)
      gap = Sub (a, b)  s0 = Add (gap, c)  {" ".join(steps)}  y = Identity (s{times}) }}""")


@pytest.mark.timeout(120)  # without the bounds, all but the second would take hours
@pytest.mark.parametrize(
    ("step", "times"),
    [
        ("$ = Mul (@, @)", 12),
        ("$ = Mul (@, huge)", 2),
        ("$less = Sub (@, one)  $ = Max ($less, zero)", 30),
        ("$half = Div (@, two)  $ = Sub (@, $half)", 24),
        ("$more = Add (@, b)  $ = Div ($more, two)", 250),
    ],
    ids=["squared", "overflowing", "clamped", "halved", "nested"],
)
def test_a_long_sum_on_sizes_is_folded_as_far_as_it_is_cheap(step, times):
    model = chain(step, times)
    shapes = [(1, 1, 1), (1, 3, 1), (2, 3, 1), (40, 2, 3)]
    feeds = {shape: {"x": np.zeros(shape, "f")} for shape in shapes}
    assert faults(model, fold(model), feeds) == dict.fromkeys(feeds)


def test_a_lifted_branch_is_renamed_in_one_pass(monkeypatch):
    """The Loop reads `v1` from the branch, and has a `v2` of its own."""
    steps = " ".join(f"v{i + 1} = Neg (v{i})" for i in range(50))
    model = proto(f"""(float[N] v0) => (float[N] y) <bool yes = {{1}}, int64 twice = {{2}}> {{
      y = If (yes) <else_branch = e () => (float[N] w) {{ w = Abs (v0) }},
        then_branch = t () => (float[N] sum) {{ {steps}
          sum = Loop (twice, yes, v49) <body = b (int64 i, bool go, float[N] v2)
            => (bool on, float[N] next) {{ on = Identity (go)  next = Add (v2, v1) }}> }}> }}""")
    visits, rename = [], branches._rename_reads
    monkeypatch.setattr(branches, "_rename_reads", lambda *each: visits.append(rename(*each)))
    folded = fold(model)
    assert len(visits) == 53
    assert "If" not in {node.op_type for node in folded.graph.node}
    assert faults(model, folded, {"": {"v0": np.float32([1, 2])}}) == {"": None}


@pytest.mark.parametrize("rewrite", [fold, expand_function_bodies])
def test_weights_stay_on_disk_unread(rewrite, tmp_path):
    model = proto("""(float[N,100] x) => (float[N,100] y) {
      m = MatMul (x, w)  s = Shape (x)  r = Reshape (m, s)  y = HardSwish (r) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((100, 100), "f"), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    loaded = load_model(tmp_path / "m.onnx")
    (tmp_path / "m.data").unlink()
    rewritten = rewrite(loaded)
    assert rewritten.graph.node != loaded.graph.node
    assert rewritten.graph.initializer == loaded.graph.initializer


def test_updates_that_a_slice_cuts_to_the_count_of_a_mask_still_fit_their_indices(lab):
    """PyTorch writes `x[x > 0] = -x[x > 0]` so."""
    model = proto("""(float[N] x) => (float[N] y) <float zero = {0}, int64[1] first = {0}> {
        mask = Greater (x, zero)  a = NonZero (mask)  read = Transpose (a)  b = NonZero (mask)
        written = Transpose (b)  picked = GatherND (x, read)  negated = Neg (picked)
        dims = Shape (written)  count = Gather (dims, first)  cut = Slice (negated, first, count)
        y = ScatterND (x, written, cut) }""")
    feeds = {"some": {"x": np.float32([1, -2, 3, 4, -5])}, "none": {"x": np.float32([-1, -2])}}
    lab.skip_before("0.27", "older releases lose the length of NonZero's result")
    found = faults_in_tvm(lab, {"masked": (model, fold(model), feeds)})
    assert found == {"masked": dict.fromkeys(feeds)}


def test_a_slice_is_not_clamped_where_its_axis_proves_the_bounds():
    """As in Piper's attention. TVM takes minutes over the arithmetic of many such clamps."""
    model = proto("""(float[N] x) => (float[?] y) <int64[1] one = {1}, int64[1] end = {9999999999},
                                                 int64[2] pads = {0, -1}> {
      twice = Concat <axis = 0> (x, x)  odd = Pad (twice, pads)
      n = Shape (x)  start = Sub (n, one)  y = Slice (odd, start, end) }""")
    folded = fold(model)
    assert "Div" not in {node.op_type for node in folded.graph.node}
    feeds = {size: {"x": np.arange(size, dtype="f")} for size in (1, 2, 7)}
    assert faults(model, folded, feeds) == dict.fromkeys(feeds)
