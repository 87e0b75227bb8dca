"""Measuring, at given input sizes, what a graph holds its sizes against and how much work it is."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from pytest_tvm.core.case import Shapes, Values
from pytest_tvm.core.trial import shapes_of
from pytest_tvm.models.compare import Array
from pytest_tvm.models.cutting import data_dependent, used_values
from pytest_tvm.models.graph import (
    all_graphs,
    attributes_of,
    constants_of,
    copy_of,
    small_array,
    writes,
)
from pytest_tvm.models.inference import infer
from pytest_tvm.models.operators.elementwise import COMPARISONS

#: These act otherwise once one operand passes another.
_COMPARING = {*COMPARISONS, "Min", "Max", "Clip", "Mod", "Sub", "Div", "Range"}
#: These hold operands against an axis of their first input: the operands, and the default axis.
_INDEXING = {
    "Slice": ((1, 2), 0),
    "Gather": ((1,), 0),
    "GatherElements": ((1,), 0),
    "ScatterElements": ((1,), 0),
    "Split": ((1,), 0),
    "TopK": ((1,), -1),
    "Trilu": ((1,), -1),
}
_WINDOWED = {"Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool"}
MULTIPLYING = ("MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN")
_MAY_GIVE_NO_TENSOR = ("Sequence", "Optional", "Map", "If", "Loop", "Identity")
#: Work is counted in multiplications. Writing an element and comparing it costs about this many.
_ELEMENT_WORK = 20
_AXES, _SHORT_VECTOR, _LARGEST_CONSTANT = 6, 8, 2**20
_SHAPE = "pytest-tvm shape of "


@dataclass(frozen=True)
class Reading:
    """One run of a model, as far as its sizes go."""

    #: Differences whose sign changes what a node does, such as a Slice's end less its axis.
    gaps: dict[object, float]
    #: A row for each tensor: the work for one element, then its sizes. Their product is its work.
    factors: Array
    #: ONNX gives no result for a window that is larger than its padded input.
    windows_fit: bool
    has_empty_output: bool
    #: The condition of each If that the sizes decide.
    branches: tuple[bool, ...]


class Gauge:
    """Makes a model that gives inner sizes in place of its outputs, and reads what that gives."""

    def __init__(self, model: ModelProto) -> None:
        self._model, graph = model, model.graph
        self._weights = {name: list(each.dims) for name, each in constants_of([graph]).items()}
        self._moving = data_dependent(graph, through_shapes=True)
        self._data = data_dependent(graph, through_shapes=False)
        self._nodes = [node for node in graph.node if self._moving.intersection(writes(node))]
        conditions = (node.input[0] for node in self._nodes if node.op_type == "If")
        self._conditions = [name for name in conditions if name not in self._data]

    def measuring_model(self) -> ModelProto:
        model, used = copy_of(self._model), set(used_values(self._model.graph))
        doubtful = {
            name
            for node in model.graph.node
            if any(word in node.op_type for word in _MAY_GIVE_NO_TENSOR)
            for name in writes(node)
        }
        types = infer(model, {}, with_declared=True) if doubtful else {}
        doubtful -= {name for name, each in types.items() if each.element}
        tensors = sorted(used - doubtful - self._weights.keys())
        model.graph.node.extend(helper.make_node("Shape", [n], [_SHAPE + n]) for n in tensors)
        operands = dict.fromkeys(name for node in self._nodes for name in self._operands(node))
        operands |= dict.fromkeys(self._conditions)
        del model.graph.output[:]
        model.graph.output.extend(
            ValueInfoProto(name=name) for name in (*(_SHAPE + n for n in tensors), *operands)
        )
        return model

    def shapes(self, feed: Values, outputs: Values) -> Shapes:
        measured = {n.removeprefix(_SHAPE): v.tolist() for n, v in outputs.items() if _SHAPE in n}
        return self._weights | shapes_of(feed | outputs) | measured

    def read(self, feed: Values, outputs: Values) -> Reading:
        """`outputs` are the measuring model's. The original's do too, and tell less."""
        shapes = self.shapes(feed, outputs)
        gaps: dict[object, float] = {}
        for index, node in enumerate(self._nodes):
            if (names := self._operands(node)) and all(name in outputs for name in names):
                gaps |= {(index, *key): gap for key, gap in _gaps(node, outputs, shapes)}
        rows = [_row(_ELEMENT_WORK, shapes.get(name)) for name in feed]
        rows += [_row(_work_each(n, shapes), shapes.get(writes(n)[0])) for n in self._nodes]
        return Reading(
            gaps,
            np.array(rows, float),
            all(_window_fits(node, shapes) for node in self._nodes if node.op_type in _WINDOWED),
            any(0 in shapes.get(output.name, ()) for output in self._model.graph.output),
            tuple(bool(np.all(outputs.get(name))) for name in self._conditions),
        )

    def _operands(self, node: NodeProto) -> list[str]:
        """Those that the node holds against something, if sizes and constants decide them all."""
        if node.op_type in _INDEXING:
            positions = (1, 2, 3) if node.op_type == "Slice" else (1,)
            names = [name for at, name in enumerate(node.input) if at in positions and name]
        else:
            names = list(filter(None, node.input)) if node.op_type in _COMPARING else []
        return names if self._data.isdisjoint(names) else []


def held_constants(model: ModelProto, *, in_bodies_only: bool = False) -> list[int]:
    """The numbers and table lengths that the graph may hold a size against, without running it."""
    functions = (GraphProto(node=function.node) for function in model.functions)
    graphs = [each for root in (model.graph, *functions) for each in all_graphs(root)]
    constants, numbers = constants_of(graphs), set[int]()
    for node in (node for graph in graphs[in_bodies_only:] for node in graph.node):
        if node.op_type not in _COMPARING and node.op_type not in _INDEXING:
            continue
        for position, tensor in enumerate(map(constants.get, node.input)):
            values = small_array(tensor, _SHORT_VECTOR)
            if tensor is not None and node.op_type in _INDEXING and not position:
                numbers.update(tensor.dims)
            elif values is not None and values.dtype.kind in "iu":
                numbers.update(map(abs, values.ravel().tolist()))
    return sorted(number for number in numbers if 1 < number <= _LARGEST_CONSTANT)


def _gaps(node: NodeProto, values: Values, shapes: Shapes) -> Iterator[tuple[Any, float]]:
    if node.op_type in _COMPARING:
        sides = [_landmarks(values[name]) for name in node.input if name]
        for (i, one), (j, other) in itertools.combinations(enumerate(sides), 2):
            for (a, x), (b, y) in itertools.product(one.items(), other.items()):
                if isinstance(a, str) or isinstance(b, str) or a == b:
                    yield (i, j, a, b), x - y
        return
    positions, default = _INDEXING[node.op_type]
    shape, attributes = shapes.get(node.input[0]), attributes_of(node)
    for position in positions if shape else ():
        for key, bound in _landmarks(values[node.input[position]]).items():
            axis: Any = attributes.get("axis", default)
            if node.op_type == "Slice":
                if isinstance(key, str):
                    continue
                axis = values[node.input[3]].flat[key] if any(node.input[3:4]) else key
            assert shape
            for sign in (-1, 0, 1):  # a negative bound counts from the end
                yield (position, key, sign), bound + sign * shape[axis]


def _landmarks(value: Any) -> dict[int | str, float]:
    """A tensor's least and greatest number, and each one of a short vector."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "iuf" or not value.size:
        return {}
    marks: dict[int | str, float] = {"least": float(value.min()), "greatest": float(value.max())}
    if value.ndim <= 1 and value.size <= _SHORT_VECTOR:
        marks |= dict(enumerate(map(float, value.flat)))
    return {key: number for key, number in marks.items() if abs(number) <= _LARGEST_CONSTANT}


def kernel_shape(node: NodeProto, shapes: Shapes) -> list[int]:
    """The shape of a convolution's weight, if it is known."""
    position = 3 if node.op_type == "QLinearConv" else 1
    is_convolution = "Conv" in node.op_type and len(node.input) > position
    return shapes.get(node.input[position], []) if is_convolution else []


def _window_fits(node: NodeProto, shapes: Shapes) -> bool:
    attributes: dict[str, Any] = attributes_of(node)
    window = attributes.get("kernel_shape") or kernel_shape(node, shapes)[2:]
    if attributes.get("auto_pad", b"").startswith(b"SAME"):
        return True
    pads = attributes.get("pads") or [0] * 2 * len(window)
    dilations = attributes.get("dilations") or [1] * len(window)
    return all(
        length + sum(pads[axis :: len(window)]) > (window[axis] - 1) * dilations[axis]
        for axis, length in enumerate(shapes.get(node.input[0], [])[2:][: len(window)])
    )


def _work_each(node: NodeProto, shapes: Shapes) -> int:
    if kernel := kernel_shape(node, shapes):
        return _ELEMENT_WORK + math.prod(kernel[1:])
    if any(word in node.op_type for word in MULTIPLYING):
        return _ELEMENT_WORK + math.prod(shapes.get(node.input[0], [])[-1:])
    return _ELEMENT_WORK


def _row(work: int, shape: list[int] | None) -> list[int]:
    sizes = [*(shape or ()), *[1] * _AXES]
    return [work, *sizes[: _AXES - 1], math.prod(sizes[_AXES - 1 :])]
