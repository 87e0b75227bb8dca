"""What the generator draws. How graphs become cases is tested beside this."""

import collections
import hashlib
import inspect
import os
import subprocess
import sys

import onnx
import pytest
from harness_kit import TESTS
from hypothesis import Phase, find, given, settings

from pytest_tvm import strategies
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.jobs import ConvertedOperators
from pytest_tvm.generating import generate
from pytest_tvm.models.graph import all_nodes, frozen, opset_of
from pytest_tvm.models.validity import flaw_in, later_opset_values

FEW = ["Add", "Concat", "Gather", "If", "Relu", "Reshape", "Shape", "Unsqueeze"]


@pytest.fixture(scope="module")
def converted(worker):
    return worker.run(ConvertedOperators(), TESTS, print).answer()


@pytest.fixture(scope="module")
def drawn(converted):
    """One graph for each standard operator that TVM converts."""
    standard = sorted(filter(onnx.defs.has, converted))
    return {op: generate(0, number, converted, [op]) for number, op in enumerate(standard)}


def ops_in(model):
    return [node.op_type for node in all_nodes(model.graph)]


def shapes_of(feed):
    return {name: list(array.shape) for name, array in feed.items()}


def test_each_operator_that_tvm_converts_is_drawn(drawn, converted):
    """If this fails on a new TVM, its new operator needs a drawer in models/operators/drawing."""
    assert len(drawn) > 130
    for op, graph in drawn.items():
        assert op in ops_in(graph.model)
        assert converted.issuperset(ops_in(graph.model))


def test_graphs_are_valid_at_the_sizes_of_each_feed(drawn):
    for op, graph in drawn.items():
        assert flaw_in(graph.model, strict=True) is None, op
        assert not list(later_opset_values(graph.model)), op
        for feed in graph.feeds:
            assert list(feed) == [value.name for value in graph.model.graph.input]
            assert flaw_in(frozen(graph.model, shapes_of(feed)), strict=True) is None, op


def test_a_symbolic_dim_has_two_sizes_and_one_in_each_feed(drawn):
    symbolic = 0
    for graph in drawn.values():
        sizes = collections.defaultdict(set)
        for value in graph.model.graph.input:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                found = tuple(feed[value.name].shape[axis] for feed in graph.feeds)
                sizes[dim.dim_param or dim.dim_value].add(found)
        for name, [(first, second)] in sizes.items():
            assert (first != second) == isinstance(name, str)
        symbolic += any(isinstance(name, str) for name in sizes)
    assert symbolic > 10


def test_a_few_turns_go_through_every_dtype_and_version():
    graphs = [generate(0, number, ["Abs"]) for number in range(9)]
    types = {v.type.tensor_type.elem_type for graph in graphs for v in graph.model.graph.output}
    integers = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
    names = {onnx.helper.tensor_dtype_to_np_dtype(each).name for each in types}
    assert names >= integers | {"float16", "float32", "float64"}
    versions = {onnx.defs.get_schema("Abs", opset_of(g.model)).since_version for g in graphs}
    assert versions == {6, 13}


def test_an_operator_without_a_drawer_is_drawn_from_its_schema():
    nodes = [n for number in range(6) for n in generate(0, number, ["Celu"]).model.graph.node]
    alphas = {tuple(attribute.f for attribute in node.attribute) for node in nodes}
    assert () in alphas
    assert len(alphas) > 2


def test_an_operator_that_cannot_be_drawn_is_named_or_passed_over():
    with pytest.raises(UsageError, match="cannot draw a valid Loop node"):
        generate(0, 0, ["Relu"], ["Loop"])
    for number in range(2):
        assert set(ops_in(generate(0, number, ["Loop", "NoSuchOp", "Relu"]).model)) == {"Relu"}


def digest(seed):
    graphs = [generate(seed, number, frozenset(FEW)) for number in range(25)]
    parts = [graph.model.SerializeToString() for graph in graphs]
    parts += [a.tobytes() for graph in graphs for feed in graph.feeds for a in feed.values()]
    return hashlib.sha256(b"".join(parts)).hexdigest()


@pytest.mark.lengthy
def test_another_process_draws_the_same_bytes_without_tvm():
    code = f"""
import hashlib, sys
from pytest_tvm.generating import generate
FEW = {FEW}
{inspect.getsource(digest)}
print(digest(3), "tvm" in sys.modules or "onnxruntime" in sys.modules)
"""
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == [digest(3), "False"]
    assert digest(3) != digest(4)


def test_the_strategy_shrinks_to_a_small_graph():
    def has_negative_axis(model):
        return any(a.name == "axis" and a.i < 0 for n in model.graph.node for a in n.attribute)

    quick = settings(derandomize=True, database=None, phases=[Phase.generate, Phase.shrink])
    model = find(strategies.graphs(["Softmax"]), has_negative_axis, settings=quick)
    assert len(ops_in(model)) <= 2
    assert len(model.graph.input[0].type.tensor_type.shape.dim) == 1


@settings(max_examples=15, derandomize=True, database=None, deadline=None)
@given(strategies.graphs(FEW, holding=[" reshape"], plain=True))
def test_plain_graphs_take_only_float32_data_and_conditions(model):
    assert "Reshape" in ops_in(model)
    kinds = {value.type.tensor_type.elem_type for value in model.graph.input}
    assert kinds <= {onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL}


@pytest.mark.parametrize(
    ("operators", "message"),
    [(["Rezize"], "no standard ONNX operator.*Resize"), ("Add", "takes a list"), ([], "is empty")],
)
def test_the_strategy_names_a_bad_argument(operators, message):
    with pytest.raises((ValueError, TypeError), match=message):
        strategies.graphs(operators)
