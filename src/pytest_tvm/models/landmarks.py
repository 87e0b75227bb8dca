"""What a graph looks for in an input's values: constants, missing values and ties."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto

from pytest_tvm.core.case import Shapes
from pytest_tvm.models.compare import Array, is_float
from pytest_tvm.models.graph import all_nodes, called_functions, subgraphs
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.elementwise import COMPARISONS
from pytest_tvm.models.operators.operator import Landmark, NodeView, Rounding
from pytest_tvm.models.usage import Usage

_CLASSICAL = "ai.onnx.ml"
#: Some of their input's values are still there in the output, or their negatives are.
_SELECTING = frozenset(
    "Abs ArrayFeatureExtractor Clip Imputer Max MaxPool Min Pad ReduceMax ReduceMin Relu".split()
)
_KEEPING_COLUMNS = frozenset("Abs Cast Clip Identity Imputer Max Min Relu Where".split())
#: These act one way below 0, and another way above it.
_BENDING = frozenset(
    """Abs Celu Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu Sigmoid Softplus
    Softsign Swish Tanh""".split()
)
#: Ordinary draws fall on both sides of a nearer bend, and nobody feeds values beyond a further one.
_NEAREST_BEND, _FURTHEST_BEND = 2, 1e6


class _Way(NamedTuple):
    """How an input's values have changed on their way: to `x * scale + offset`, by column."""

    scale: Array = np.ones(1)
    offset: Array = np.zeros(1)
    has_columns: bool = True

    def back(self, landmark: Landmark) -> Iterator[Landmark]:
        scales, offsets = np.broadcast_arrays(self.scale, self.offset)
        for place in range(scales.size):
            column = landmark.column if scales.size == 1 else place
            if landmark.column in (None, column) and scales[place]:
                value = float((landmark.value - offsets[place]) / scales[place])
                yield landmark._replace(value=value, column=column if self.has_columns else None)


def landmarks_of(usage: Usage, name: str, shapes: Shapes) -> list[Landmark]:
    """The input's values at which some node's result changes: 510 for `x / 255 > 2`."""
    found: list[Landmark] = []
    queue, seen = [(name, _Way())], {name}
    while queue:
        value, way = queue.pop()
        for node, position in usage.consumers(value):
            view = usage.view(node, shapes)
            found += [m for e in operator_of(node).landmarks(view, position) for m in way.back(e)]
            if node.op_type in _BENDING and not position:
                bends = way.back(Landmark(0))
                found += [
                    each for each in bends if _NEAREST_BEND < abs(each.value) < _FURTHEST_BEND
                ]
            if onward := _way_through(view, position, way):
                queue += [(output, onward) for output in node.output if output not in seen]
                seen.update(node.output)
    return list(dict.fromkeys(found))


def _way_through(view: NodeView, position: int, way: _Way) -> _Way | None:
    op, hands_on = view.node.op_type, operator_of(view.node).hands_on
    is_handed_on = hands_on == "all" or (hands_on, position) == ("first", 0)
    if is_handed_on or op in _SELECTING or (op == "Where" and position):
        return way._replace(has_columns=way.has_columns and op in _KEEPING_COLUMNS)
    if op == "Neg":
        scale, offset = np.array([-1.0]), np.zeros(1)
    elif op == "Scaler":
        scale = np.array(view.attributes.get("scale", [1.0]))
        offset = -np.array(view.attributes.get("offset", [0.0]))
        offset = (
            offset * scale
            if 1 in (offset.size, scale.size) or offset.size == scale.size
            else offset
        )
    elif op in ("Add", "Sub", "Mul") or (op, position) == ("Div", 0):
        other = view.value(1 - position)
        if other is None or not (is_float(other.dtype) or other.dtype.kind in "iu"):
            return None
        other = other.astype(float).ravel()
        if not (np.isfinite(other).all() and (op != "Div" or other.all())):
            return None
        sign = -1.0 if position else 1.0
        scale = 1 / other if op == "Div" else other if op == "Mul" else np.ones(1)
        offset = np.zeros(1) if op in ("Mul", "Div") else other
        scale, offset = (sign * scale, -sign * offset) if op == "Sub" else (scale, offset)
    else:
        return None
    sizes = {each.size for each in (scale, offset, way.scale, way.offset)} - {1}
    if len(sizes) > 1 or 0 in sizes:
        return None
    return way._replace(scale=way.scale * scale, offset=way.offset * scale + offset)


def expects_nonfinite(usage: Usage, name: str, landmarks: list[Landmark]) -> tuple[bool, bool]:
    """Whether the model expects NaN in the input, and whether it expects infinities."""
    # A test behind a Softmax guards against a row that is all masked, not against missing values.
    nodes = _reached(usage, name, lambda node: node.op_type != "Softmax")
    nodes += [n for f in called_functions(usage.model, GraphProto(node=nodes)) for n in f.node]
    ops = {node.op_type for node in nodes}
    is_classical = any(node.domain == _CLASSICAL for node in _reached(usage, name, _keeps_apart))
    meets_itself = any(n.op_type == "Equal" and len(set(n.input)) == 1 for n in nodes)
    values = [each.value for each in landmarks]
    return (
        is_classical or meets_itself or "IsNaN" in ops or any(map(math.isnan, values)),
        is_classical or "IsInf" in ops or any(map(math.isinf, values)),
    )


def meets_ties(usage: Usage, name: str) -> bool:
    """Whether equal values or halves in the input reach a node that has a rule for them."""
    return any(
        operator_of(node).has_rule_for_ties
        or (node.op_type == "MaxPool" and len(node.output) > 1)
        or (node.op_type in COMPARISONS and not any(map(usage.is_constant, node.input)))
        for node in _reached(usage, name, lambda n: _keeps_apart(n) or n.op_type == "Softmax")
    )


def _keeps_apart(node: NodeProto) -> bool:
    """Whether it adds up no values of different places."""
    return operator_of(node).rounding not in (Rounding.LINEAR, Rounding.NONLINEAR)


def _reached(usage: Usage, name: str, passes: Callable[[NodeProto], bool]) -> list[NodeProto]:
    """The nodes that the input's values come to, through the nodes that `passes` accepts."""
    holders = {
        output.name: node
        for node in all_nodes(usage.model.graph)
        for body in subgraphs(node)
        for output in body.output
    }
    queue, seen, nodes = [name], {name}, []
    while queue:
        value = queue.pop()
        onward = list(holders[value].output) if value in holders else []
        for node, _ in usage.consumers(value):
            nodes.append(node)
            onward += [each.name for body in subgraphs(node) for each in body.input]
            if passes(node) and node.op_type not in ("Shape", "Size"):
                onward += node.output
        queue += [each for each in dict.fromkeys(onward) if each and each not in seen]
        seen.update(onward)
    return nodes
