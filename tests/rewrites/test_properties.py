"""Each built-in rewrite keeps onnxruntime's results, on models that nobody wrote by hand."""

import os
from unittest import mock

import numpy as np
import onnx
import onnx.inliner
import pytest
from harness_kit import proto
from size_programs import STEPS, feeds, size_program

from pytest_tvm.core.rewrites import BUILT_IN_REWRITES
from pytest_tvm.generating import generate
from pytest_tvm.models.compare import compare
from pytest_tvm.models.graph import all_nodes, frozen
from pytest_tvm.models.opset import convert
from pytest_tvm.rewrites.equivalents import EQUIVALENTS, apply_equivalents
from pytest_tvm.rewrites.fold.folding import fold
from pytest_tvm.rewrites.function_bodies import expand_function_bodies
from pytest_tvm.rewrites.lowering import NoFormError

with mock.patch.dict(os.environ, ORT_DISABLE_TELEMETRY="1"):
    from pytest_tvm.backends.onnxruntime_session import RefusalError, Session
    from pytest_tvm.backends.reference import second_opinion
    from pytest_tvm.backends.simplifier import optimized, simplified

#: tests/rewrites/test_forms.py draws their operators.
WITH_FORMS = {"unroll", "unfuse", "classical"}
STANDARD = frozenset(each.name for each in onnx.defs.get_all_schemas() if not each.domain)
DETERMINISTIC = STANDARD - {op for op in STANDARD if "Random" in op} - {"Bernoulli", "Multinomial"}


def in_a_function(model):
    graph, called = model.graph, onnx.ModelProto()
    called.CopyFrom(model)
    sides = [[each.name for each in side] for side in (graph.input, graph.output)]
    body = onnx.helper.make_function("my", "Body", *sides, graph.node, model.opset_import)
    called.functions.append(body)
    called.opset_import.add(domain="my", version=1)
    del called.graph.node[:]
    called.graph.node.append(onnx.helper.make_node("Body", *sides, domain="my"))
    return called


ON_SIZES = {
    "fold": fold,
    "simplify": simplified,
    "optimize": optimized,
    "inline": lambda model: onnx.inliner.inline_local_functions(in_a_function(model)),
    "opset": lambda model: convert(model, 21),
}
ON_ANY_GRAPH = {"fold": fold, "expand": expand_function_bodies, "equivalents": apply_equivalents}


def assert_same_results(model, rewritten, feeds, what):
    before, after = Session(model), Session(rewritten)
    for feed in feeds:
        assert not compare(before.run(feed), after.run(feed)), what


def test_no_rewrite_is_left_out():
    assert {*ON_SIZES, *ON_ANY_GRAPH, *WITH_FORMS} == BUILT_IN_REWRITES.keys()


@pytest.mark.parametrize("name", ON_SIZES)
def test_on_models_that_compute_with_their_sizes(name):
    for seed in range(len(STEPS) * (2 if name == "fold" else 1)):
        model = size_program(seed)
        rewritten = ON_SIZES[name](size_program(seed))
        assert rewritten.graph.input == model.graph.input
        assert_same_results(model, rewritten, feeds(seed), f"seed {seed}")


def test_with_frozen_dims_folding_leaves_no_arithmetic_on_sizes():
    for seed in range(len(STEPS)):
        model = frozen(size_program(seed), {"x": [2, 5, 4]})
        folded = fold(model)
        assert "Shape" not in {node.op_type for node in all_nodes(folded.graph)}, f"seed {seed}"
        assert_same_results(model, folded, feeds(seed)[:1], f"seed {seed}")


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("fold", "Shape Reshape Expand Range Slice ConstantOfShape Tile Size"),
        ("expand", "Elu HardSwish Softsign Selu Shrink Mish ReduceL1 LogSoftmax"),
        ("equivalents", " ".join(EQUIVALENTS.keys() & DETERMINISTIC - {"Loop", "Scan", "STFT"})),
    ],
    ids=lambda value: value if value in ON_ANY_GRAPH else "",
)
def test_on_generated_graphs(name, wanted):
    changed = 0
    wanted = [op for op in sorted(wanted.split()) if not op.startswith(("QLinear", "ConvInt"))]
    for number in range(60):
        drawn = generate(0, number, {"Add", "Mul", "Shape", "Gather", "Concat", *wanted}, wanted)
        try:
            expected = [Session(drawn.model).run(feed) for feed in drawn.feeds]
            rewritten = ON_ANY_GRAPH[name](drawn.model)
            actual = [Session(rewritten).run(feed) for feed in drawn.feeds]
        except (RefusalError, NoFormError):  # onnxruntime lacks kernels for many dtypes
            continue
        changed += rewritten != drawn.model
        for feed, wanted_outputs, outputs in zip(drawn.feeds, expected, actual, strict=True):
            if compare(wanted_outputs, outputs):  # onnxruntime has mistakes, as in dilated pools
                assert not compare(second_opinion(drawn.model, feed), outputs), f"graph {number}"
    assert changed >= 5


def test_folding_does_not_take_an_unknown_dim_of_one_for_what_it_was_broadcast_to():
    """PyTorch writes `x[:, indices] = ...` so."""
    model = proto("""(float[N] x, float[M] few) => (int64[?,?] y) {
        a = NonZero (few)  b = NonZero (x)  sum = Add (a, b)  both = Shape (sum)
        wide_a = Expand (a, both)  wide_b = Expand (b, both)
        y = Concat <axis = 0> (wide_a, wide_b) }""")
    sizes = (5, 1), (1, 5), (3, 3)
    samples = [{"x": np.ones(n, "f"), "few": np.ones(m, "f")} for n, m in sizes]
    assert_same_results(model, fold(model), samples, "the model")
