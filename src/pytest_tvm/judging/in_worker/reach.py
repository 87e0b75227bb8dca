"""Which elements of the outputs some input could carry an inner value's elements to."""

import contextlib

import numpy as np
from onnx import ModelProto, NodeProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Values
from pytest_tvm.models.compare import Array, is_float, widen
from pytest_tvm.models.cutting import Cutter, ancestors, data_dependent
from pytest_tvm.models.graph import constants_of, fed_inputs, reads, writes
from pytest_tvm.models.operators import elementwise, operator_of
from pytest_tvm.models.operators.operator import Rounding
from pytest_tvm.models.weights import array_of

_EVERYWHERE = np.array(True)
#: A mask that removes every marked element would do so this seldom by chance.
_CHANCE = 0.01


class Reach:
    """Follows marked elements forwards. A gate that other inputs could open counts as open."""

    def __init__(self, model: ModelProto, values: Values) -> None:
        """`values` are the reference's, as far as they are known."""
        self._model = model
        self._values = values
        self._constants = constants_of([model.graph])
        self._variable = data_dependent(model.graph, through_shapes=False)

    def spread(self, name: str, marked: Array) -> dict[str, Array]:
        """For each value that the marks get to: where, in a shape that broadcasts to its own."""
        marks = {name: marked} if marked.any() else {}
        for node in self._model.graph.node:
            if node.op_type not in ("Shape", "Size") and not marks.keys().isdisjoint(reads(node)):
                moved = self._through(node, marks, name)
                marks |= {each: mark for each, mark in moved.items() if mark.any()}
        return marks

    def _through(self, node: NodeProto, marks: dict[str, Array], start: str) -> dict[str, Array]:
        if node.op_type not in elementwise.OPERATORS or node.op_type == "PRelu":
            return self._moved(node, marks) or dict.fromkeys(writes(node), _EVERYWHERE)
        result = np.array(False)
        for position, name in enumerate(node.input):
            if name in marks:
                result = result | self._let_through(node, position, marks, start)
        return dict.fromkeys(writes(node), result)

    def _let_through(
        self, node: NodeProto, position: int, marks: dict[str, Array], start: str
    ) -> Array:
        """The marks of one input of an elementwise node, less those that a mask always removes."""
        mark = marks[node.input[position]]
        is_selected = node.op_type == "Where" and position > 0
        if not (is_selected or node.op_type in ("Mul", "And")):
            return mark
        mask = node.input[0 if is_selected else 1 - position]
        if mask in marks or (value := self._value(mask)) is None:
            return mark
        is_open = (widen(value) != 0) ^ (position == 2)
        if mask not in self._variable:
            return np.asarray(mark & is_open)
        # Where(x > 0, Log(x), 0): it comes of the same data, and shuts exactly where the marks are.
        marked = np.broadcast_to(mark, np.broadcast_shapes(mark.shape, is_open.shape))
        is_guard = (1 - is_open.mean()) ** marked.sum() < _CHANCE and not (mark & is_open).any()
        if is_guard and self._inputs_behind(mask) & self._inputs_behind(start):
            return np.array(False)
        return mark

    def _moved(self, node: NodeProto, marks: dict[str, Array]) -> dict[str, Array] | None:
        """A node that moves values, or weights them by constants, is run on the marks.

        None for any other.
        """
        operator = operator_of(node)
        if is_linear := operator.rounding is Rounding.LINEAR:
            data = [name for name in node.input if name in marks][:1]
            if list(node.input).count(data[0]) > 1:  # unmarked elements would be factors of zero
                return None
        elif operator.hands_on != "none" or node.op_type in ("Pad", "Trilu"):
            data = list(node.input if operator.hands_on == "all" else node.input[:1])
        else:
            return None
        settings = {name: self._value(name) for name in reads(node) if name not in data}
        if any(n in marks or n in self._variable or v is None for n, v in settings.items()):
            return None
        shapes = {name: v.shape for name in data if (v := self._value(name)) is not None}
        if shapes.keys() != set(data):
            return None
        indicators = {
            name: np.broadcast_to(marks.get(name, False), shape).astype("f")
            for name, shape in shapes.items()
        }
        if is_linear:  # weights of opposite signs must not cancel
            settings = {name: _as_switches(value) for name, value in settings.items()}
        alone = ModelProto(ir_version=self._model.ir_version, opset_import=self._model.opset_import)
        if not (part := Cutter(alone).cut([node], settings | indicators)):
            return None
        model, feed = part
        del model.graph.output[:]
        for name in writes(node):
            model.graph.output.add(name=name)
        with contextlib.suppress(RefusalError):
            reference = Reference(model)
            marked = reference.run(feed)
            blank = reference.run(feed | {n: np.zeros_like(v) for n, v in indicators.items()})
            return {name: np.asarray(each != blank[name]) for name, each in marked.items()}
        return None

    def _value(self, name: str) -> Array | None:
        value = self._values.get(name)
        if value is None and name in self._constants:
            value = array_of(self._constants[name])
        return value if isinstance(value, np.ndarray) else None

    def _inputs_behind(self, name: str) -> set[str]:
        graph = self._model.graph
        read = {each for index in ancestors(graph, [name]) for each in reads(graph.node[index])}
        return {name, *read} & {each.name for each in fed_inputs(graph)}


def _as_switches(value: Array | None) -> Array | None:
    """Floats become one unless they are zero. Integers, such as axes, stay."""
    return (value != 0).astype("f") if value is not None and is_float(value.dtype) else value
