"""A graph while it is being drawn.

It is drawn for two runs at once. They have other values, and other sizes for each symbolic dim.
"""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from pytest_tvm.generating.drawing.dice import Dice
from pytest_tvm.models.compare import Array

RUNS = (0, 1)
CONTRIB = "com.microsoft"
_MOST_ELEMENTS, _MOST_AXES = 1500, 6


class MisfitError(Exception):
    """What was drawn does not fit together. The caller draws again."""


def require(condition: object) -> None:
    if not condition:
        raise MisfitError


class Dim(int):
    """A symbolic size. As a number, it is the size in the first run, which is the smaller."""

    second: int


Shape = Sequence[int]


def size_of(first: int, second: int) -> int:
    if first == second:
        return int(first)
    dim = Dim(first)
    dim.second = int(second)
    return dim


def in_run(run: int, sizes: Shape) -> list[int]:
    return [size.second if run and isinstance(size, Dim) else int(size) for size in sizes]


def computed(formula: Callable[[list[int]], int], sizes: Shape) -> int:
    """A size that follows from others, and is symbolic if they make it so."""
    return size_of(*(formula(in_run(run, sizes)) for run in RUNS))


def is_fixed(*sizes: int) -> bool:
    return not any(isinstance(size, Dim) for size in sizes)


def is_same(one: Shape, other: Shape) -> bool:
    return all(in_run(run, one) == in_run(run, other) for run in RUNS)


def tensor_types(element: int, shape: Shape) -> list[TypeProto]:
    return [helper.make_tensor_type_proto(element, in_run(run, shape)) for run in RUNS]


@dataclass(eq=False)
class Value:
    """An input, a constant or a node's result."""

    name: str
    #: For each run, like `arrays`.
    types: Sequence[TypeProto]
    #: None where only running the graph would tell.
    arrays: Sequence[Array] | None = None

    @property
    def element(self) -> int:
        return int(self.types[0].tensor_type.elem_type)

    @cached_property
    def has_shape(self) -> bool:
        """False for a sequence, and where the data decides a size, as after NonZero."""
        tensors = [each.tensor_type for each in self.types]
        return len({len(each.shape.dim) for each in tensors}) == 1 and all(
            each.HasField("shape") and all(dim.HasField("dim_value") for dim in each.shape.dim)
            for each in tensors
        )

    @cached_property
    def shape(self) -> list[int]:
        require(self.has_shape)
        dims = (each.tensor_type.shape.dim for each in self.types)
        return [size_of(a.dim_value, b.dim_value) for a, b in zip(*dims, strict=True)]

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class Style:
    """What holds for a whole graph, so that one rare thing does not hide behind another."""

    #: float32, ordinary values, and constant settings: what gets past the importer to the passes.
    is_plain: bool = False
    #: The symbolic dims that inputs may have.
    dims: tuple[int, ...] = ()
    has_empty_tensors: bool = False
    has_nonfinite_values: bool = False
    #: All data is constant, so that the converters compute the results themselves.
    is_constant: bool = False
    #: Shapes are computed from other tensors' shapes, as exporters do.
    computes_sizes: bool = False
    #: The data goes through a node whose result has a shape that only the run shows.
    hides_shapes: bool = False
    #: Whether indices, axes and the like may be inputs. Only the drawn feeds are then valid.
    feeds_settings: bool = True
    #: The chance that a new operand is an input, and not a constant.
    fed_operands: int = 55


@dataclass
class Draft:
    """The nodes and values so far. Each node is checked by ONNX's inference as it is added."""

    dice: Dice
    opset: int
    operators: Collection[str]
    style: Style
    #: The dtype that is taken wherever a schema allows it.
    favourite: int = TensorProto.UNDEFINED
    nodes: list[NodeProto] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    initializers: list[TensorProto] = field(default_factory=list)
    #: What later nodes may take as their data.
    data: list[Value] = field(default_factory=list)
    #: The results of all nodes.
    results: list[Value] = field(default_factory=list)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """A misfit ends the block, and takes back all that it added."""
        lists: list[list[Any]] = [self.nodes, self.inputs, self.initializers]
        lists += [self.data, self.results]
        lengths = list(map(len, lists))
        try:
            yield
        except MisfitError:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]

    def has(self, op: str) -> bool:
        if op not in self.operators or not onnx.defs.has(op, self.opset):
            return False
        return not onnx.defs.get_schema(op, self.opset).deprecated

    def fed(self, arrays: Sequence[Array]) -> Value:
        self.inputs.append(_holding(f"x{len(self.inputs)}", arrays))
        return self.inputs[-1]

    def constant(self, values: Any, dtype: Any = None) -> Value:
        array = np.asarray(values, dtype)
        # Before opset 9, a Constant node holds only floats.
        if self.dice.chance(25) and self.has("Constant") and self.opset >= 9:
            return self.add("Constant", known=[array] * 2, value=numpy_helper.from_array(array))
        value = _holding(f"c{len(self.initializers)}", [array] * 2)
        self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def add(
        self,
        op: str,
        *inputs: Value | None,
        known: Sequence[Array] | None = None,
        **attributes: Any,
    ) -> Value:
        """A node with one result. `known` is that result, for the nodes that need it to infer."""
        require(self.has(op))
        (result,) = self.add_node(helper.make_node(op, [], [], **attributes), inputs, 1)
        result.arrays = known
        return result

    def add_node(
        self,
        node: NodeProto,
        inputs: Sequence[Value | None],
        outputs: int | Sequence[Sequence[TypeProto]],
    ) -> list[Value]:
        """`outputs` is their number, or their types where ONNX cannot infer them."""
        node.input.extend(value.name if value else "" for value in inputs)
        count = outputs if isinstance(outputs, int) else len(outputs)
        node.output.extend(f"v{len(self.results) + index}" for index in range(count))
        if isinstance(outputs, int):
            given = list(dict.fromkeys(filter(None, inputs)))
            outputs = list(zip(*(self._infer(node, given, run) for run in RUNS), strict=True))
        results = [Value(name, types) for name, types in zip(node.output, outputs, strict=True)]
        for shape in (in_run(1, each.shape) for each in results if each.has_shape):
            require(math.prod(shape) <= _MOST_ELEMENTS and len(shape) <= _MOST_AXES)
            require(min(shape, default=1) >= (0 if self.style.has_empty_tensors else 1))
        self.nodes.append(node)
        self.results += results
        return results

    def model_of(self, graph: GraphProto) -> ModelProto:
        opsets = [helper.make_opsetid("", self.opset)]
        # IR version 3 would want each initializer listed as an input.
        ir_version = max(helper.find_min_ir_version_for(opsets), 4)
        if any(node.domain for node in self.nodes):
            opsets.append(helper.make_opsetid(CONTRIB, 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)

    def _infer(self, node: NodeProto, inputs: list[Value], run: int) -> list[TypeProto]:
        graph = helper.make_graph([node], "node", [], [])
        for value in inputs:
            graph.input.append(helper.make_value_info(value.name, value.types[run]))
            if value.arrays:
                graph.initializer.append(numpy_helper.from_array(value.arrays[run], value.name))
        types = {each.name: each.type for each in inferred(self.model_of(graph)).graph.value_info}
        require(types.keys() >= set(node.output))
        return [types[name] for name in node.output]


def inferred(model: ModelProto) -> ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise MisfitError(error) from None


def _holding(name: str, arrays: Sequence[Array]) -> Value:
    element = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
    return Value(name, [helper.make_tensor_type_proto(element, a.shape) for a in arrays], arrays)
