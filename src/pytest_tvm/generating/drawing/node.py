"""One node while it is being drawn. Its schema supplies the dtypes, attributes and defaults."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, TypeProto, helper
from onnx.defs import OpSchema

from pytest_tvm.generating.drawing.dice import Spread
from pytest_tvm.generating.drawing.draft import (
    RUNS,
    Draft,
    Shape,
    Value,
    in_run,
    is_fixed,
    is_same,
    require,
)
from pytest_tvm.generating.drawing.inputs import ANY, FLOATS, Inputs, dtype_of
from pytest_tvm.generating.drawing.sizes import computed_shape, computed_size
from pytest_tvm.models.compare import Array, is_float
from pytest_tvm.models.operators import OPERATORS
from pytest_tvm.models.operators.operator import Operator, Role, Rounding

#: Integer attributes whose default is 0 or 1, and that are no switches.
_NOT_A_SWITCH = re.compile(r"axis|.*(type|size|precision|group|dims)")


class Node(Inputs):
    """An operator's drawer fills this in. What it leaves open is drawn from the schema."""

    def __init__(
        self, draft: Draft, op: str, subject: Value | None = None, partner: Value | None = None
    ) -> None:
        """`subject` is the earlier value that the node must work on, and `partner` a second."""
        super().__init__(draft)
        self.op = op
        self.schema = onnx.defs.get_schema(op, draft.opset)
        self.version = self.schema.since_version
        self.operator = OPERATORS.get(op, Operator())
        self.subject = subject
        self.partner = partner
        self.inputs: dict[int, Value] = {}
        #: None stands for one that is left out.
        self.attributes: dict[str, Any] = {}
        #: Their number, or their types where ONNX cannot infer them. None for any number.
        self.outputs: int | list[list[TypeProto]] | None = None
        self.spread = self._any_spread()
        self._elements: dict[str, int] = {}

    # Types

    def allowed(self, type_name: str) -> list[int]:
        """The elements that a type variable of the schema, such as "T", stands for."""
        constraints = {c.type_param_str: c.allowed_type_strs for c in self.schema.type_constraints}
        names = (
            re.fullmatch(r"tensor\((\w+)\)", n) for n in constraints.get(type_name, [type_name])
        )
        return sorted(TensorProto.DataType.Value(name[1].upper()) for name in names if name)

    def element(self, position: int, among: Collection[int] | None = None) -> int:
        """The input's dtype. Inputs that share a type variable get the same."""
        name = self._formal(position).type_str
        if name not in self._elements:
            allowed = [each for each in self.allowed(name) if among is None or each in among]
            like_first = self.inputs[0].element if 0 in self.inputs else None
            if like_first in allowed and like_first in FLOATS and not self.odd(20):
                allowed = [like_first]
            self._elements[name] = allowed[0] if len(allowed) == 1 else self.any_element(allowed)
        return self._elements[name]

    def is_float(self, position: int = 0) -> bool:
        return is_float(dtype_of(self.element(position)))

    # Inputs

    def data(
        self,
        lowest: int = 0,
        highest: int = 5,
        *,
        least: int = 0,
        shape: Shape | None = None,
        among: Collection[int] | None = None,
        role: Role | None = None,
        position: int = 0,
    ) -> Value:
        """The main input: of a rank in these bounds, and with no size below `least`.

        It is the subject if there is one, and otherwise new, and of `shape` if that is given.
        """
        subject, role = self.subject, role or self.role(position)
        if subject is None:
            self.element(position, among)
            shape = self.any_shape(lowest, highest, least) if shape is None else shape
            new = self.new(self.element(position), shape, role, fed=90)
            return self.put(
                position, self._of_unknown_shape(new) if self.style.hides_shapes else new
            )
        require(among is None or subject.element in among)
        require(self.element(position, [subject.element]) == subject.element)
        require(lowest <= subject.rank <= highest and min(subject.shape, default=least) >= least)
        if role != ANY:  # its values are not known, but those of its sigmoid are
            require(role.low < 1 and self.is_float(position))
            subject = self.draft.add("Sigmoid", subject)
        self.subject = None
        return self.put(position, subject)

    def operand(self, position: int, shape: Shape, role: Role | None = None) -> Value:
        """More data: an earlier value that fits, which makes a diamond, or a new one."""
        if partner := self.partner:
            self.partner = None
            return self.put(position, partner)
        element, role = self.element(position), role or self.role(position)
        fitting = [
            each
            for each in self.draft.data
            if each.element == element and each.has_shape and is_same(each.shape, shape)
        ]
        others = [each for each in fitting if each not in self.inputs.values()]
        if role == ANY and fitting and self.dice.chance(70 if others else 8):
            return self.put(position, self.dice.pick(others or fitting))
        return self.put(position, self.new(element, shape, role, fed=self.style.fed_operands))

    def filled(
        self, position: int, make: Callable[[int, np.random.Generator], Any], *, fed: int = 50
    ) -> Value:
        """An input with values that only the drawer can make. `make` is told which run it is."""
        rng, dtype = self.dice.generator(), dtype_of(self.element(position))
        arrays = [np.asarray(make(run, rng)).astype(dtype) for run in RUNS]
        return self.put(position, self._fed_or_constant(arrays, fed * self.style.feeds_settings))

    def put(self, position: int, value: Value) -> Value:
        self.inputs[position] = value
        return value

    def takes(self, name: str) -> bool:
        """Whether this version has such an attribute or input."""
        return name in self.schema.attributes or self._position(name) is not None

    def wants(self, name: str, percent: int = 60) -> bool:
        """Whether to give it: always if it is required, never if this version lacks it."""
        if (position := self._position(name)) is not None:
            is_required = self._formal(position).option != OpSchema.FormalParameterOption.Optional
        elif name in self.schema.attributes:
            is_required = self.schema.attributes[name].required
        else:
            return False
        return is_required or self.dice.chance(percent)

    def set(self, name: str, values: Any) -> None:
        """A setting, such as axes. It is an attribute or an input, as this version has it."""
        if (position := self._position(name)) is None:
            require(name in self.schema.attributes and values != [])
            require(is_fixed(*values) if isinstance(values, list) else is_fixed(values))
            self.attributes[name] = values
            return
        draft, dtype = self.draft, dtype_of(self.element(position))
        sizes = values if isinstance(values, list) else [values]
        is_whole = dtype == np.int64 and all(isinstance(size, int) for size in sizes)
        if is_whole and (not is_fixed(*sizes) or self._computes(name)):
            is_list = isinstance(values, list)
            self.put(position, (computed_shape if is_list else computed_size)(draft, values))
            return
        require(is_fixed(*sizes))
        array = np.asarray(values).astype(dtype)
        if self.style.feeds_settings and self.odd(10):
            self.put(position, draft.fed([array] * 2))
        elif self.odd(5):
            self.put(position, self._folded(array))
        else:
            self.put(position, draft.constant(array))

    # Attributes

    def choose(self, name: str, *options: Any) -> Any:
        """Give the attribute one of the options, or leave it out. Returns what then holds."""
        attribute = self.schema.attributes.get(name)
        if attribute is None:
            return None
        prose = f"{attribute.description} {self.schema.doc}"
        # Schemas list the modes of each version only in their prose.
        known = [o for o in options if not isinstance(o, str) or re.search(rf"\b{o}\b", prose)]
        if known and self.wants(name, 75):
            self.attributes[name] = self.dice.pick(known)
            return self.attributes[name]
        self.attributes[name] = None
        default = attribute.default_value
        value = helper.get_attribute_value(default) if default.type else None
        return value.decode() if isinstance(value, bytes) else value

    def omit(self, *names: str) -> None:
        self.attributes |= dict.fromkeys(names)

    def signed(self, index: int, count: int) -> int:
        """The same axis or place, perhaps counted from the end. ONNX allows that from opset 11."""
        is_negative = self.draft.opset >= 11 and is_fixed(count) and self.dice.chance(40)
        return index - count if is_negative else index

    def axis(self, rank: int) -> int:
        """Draw the attribute "axis". Returns it counted from the front."""
        require(rank)
        axis = self.choose("axis", self.signed(self.dice.number(0, rank - 1), rank)) or 0
        require(-rank <= axis < rank)
        return axis % rank

    def axes(self, rank: int, among: Sequence[int] | None = None) -> list[int]:
        """Draw the setting "axes". Returns them counted from the front."""
        axes = self.dice.some(range(rank) if among is None else among)
        self.set("axes", [self.signed(axis, rank) for axis in axes])
        return axes

    def finish(self) -> list[Value]:
        require(self.subject is None and self.partner is None)
        for name, attribute in sorted(self.schema.attributes.items()):
            if name not in self.attributes:
                self._any_value(attribute)
        node = helper.make_node(self.op, [], [])
        for name, value in sorted(self.attributes.items()):
            if value is not None:
                kind: Any = int(self.schema.attributes[name].type)  # type: ignore[call-overload]
                value = float(value) if kind == AttributeProto.FLOAT else value
                node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        count = max(self.inputs, default=-1) + 1
        if count < len(self.schema.inputs) and self.odd(6):  # left out by an empty name
            count += 1
        outputs = self.outputs or self.dice.number(self.schema.min_output, len(self.schema.outputs))
        results = self.draft.add_node(node, [self.inputs.get(i) for i in range(count)], outputs)
        self.draft.data += [each for each in reversed(results) if each.has_shape]
        return results

    def _any_value(self, attribute: OpSchema.Attribute) -> None:
        name, default = attribute.name, attribute.default_value
        if name == "axis" and 0 in self.inputs:
            self.axis(self.inputs[0].rank)
        elif name == "epsilon":
            self.choose(name, 1e-5, 1e-2, 0.5)
        elif default.type == AttributeProto.FLOAT:
            self.choose(name, *((0.5, 1.0, 2.0, 0.125, -0.75) if self.is_float() else (1, 2, 3)))
        elif default.type == AttributeProto.INT and not _NOT_A_SWITCH.fullmatch(name):
            self.choose(name, *((0, 1) if default.i in (0, 1) else ()))
        else:
            require(not attribute.required)

    def _any_spread(self) -> Spread:
        operator = self.operator
        if self.style.has_nonfinite_values and not operator.hides_nan:
            return "nonfinite"
        # Sums of large values would test rounding and overflow, and not the converter.
        is_safe = operator.rounding in (Rounding.NONE, Rounding.FUNCTION)
        if is_safe and not (operator.can_overflow or operator.undefined) and self.odd(20):
            return "large"
        return "ties" if self.odd(30) else "usual"

    def _formal(self, position: int) -> OpSchema.FormalParameter:
        return self.schema.inputs[min(position, len(self.schema.inputs) - 1)]

    def _position(self, name: str) -> int | None:
        names = [each.name.lower() for each in self.schema.inputs]
        return names.index(name) if name in names else None

    def role(self, position: int) -> Role:
        role = self.operator.roles.get(position)
        return role if isinstance(role, Role) else ANY

    def _computes(self, name: str) -> bool:
        """Exporters compute sizes. Axes and steps are constants."""
        return self.style.computes_sizes and name not in ("axes", "axis", "steps", "delta")

    def _of_unknown_shape(self, value: Value) -> Value:
        """A slice of all of it, up to an end that is an input. Only the run shows its shape."""
        require(value.rank)
        end = self.draft.fed([np.array(in_run(run, value.shape[:1])) for run in RUNS])
        return self.draft.add("Slice", value, self.draft.constant([0], np.int64), end)

    def _folded(self, array: Array) -> Value:
        """A constant that takes a node to compute, as in a model that was not simplified."""
        draft, known = self.draft, [array] * 2
        if array.ndim == 1 and array.size > 1:
            halves = (draft.constant(each) for each in np.split(array, [1]))
            return draft.add("Concat", *halves, axis=0, known=known)
        return draft.add("Identity", draft.constant(array), known=known)


Drawer = Callable[[Node], object]


def drawers(*groups: tuple[str, Drawer]) -> dict[str, Drawer]:
    """Each group is operator names, separated by spaces, and how to draw them."""
    return {name: drawer for names, drawer in groups for name in names.split()}
