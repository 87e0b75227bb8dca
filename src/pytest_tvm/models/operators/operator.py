"""The layout of the table of operators."""

import enum
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, numpy_helper

from pytest_tvm.models.graph import attributes_of


@dataclass(frozen=True)
class NodeView:
    """A node, with as much as is known of its inputs."""

    node: NodeProto
    shape_of: Callable[[str], list[int] | None]
    value_of: Callable[[str], NDArray[Any] | None]
    #: Of the standard operators. None if it is not known.
    opset: int | None = None

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes_of(self.node)

    def shape(self, position: int) -> list[int]:
        """Empty for a scalar, and where it is unknown."""
        return self.shape_of(self._name(position)) or []

    def value(self, position: int) -> NDArray[Any] | None:
        return self.value_of(self._name(position))

    def scalar(self, position: int) -> float | None:
        value = self.value(position)
        is_number = value is not None and value.size == 1 and value.dtype.kind in "iuf"
        return float(value.item()) if value is not None and is_number else None

    def numbers(self, attribute: str) -> list[float]:
        """Those that an attribute holds, be it one number, a list or a tensor."""
        held = self.attributes.get(attribute, [])
        array = numpy_helper.to_array(held) if isinstance(held, TensorProto) else np.asarray(held)
        return array.ravel().tolist() if array.dtype.kind in "iuf" else []

    def size_along(self, axis: int) -> int:
        """Of the first input. Two is a guess for a size that is unknown."""
        shape = self.shape(0)
        return shape[axis] if -len(shape) <= axis < len(shape) else 2

    def _name(self, position: int) -> str:
        return self.node.input[position] if position < len(self.node.input) else ""


class Adder(Protocol):
    """Adds up terms and a bias, in the result's type unless ONNX names another."""

    def __call__(
        self, terms: NDArray[Any], bias: float = 0.0, dtype: np.dtype[Any] | None = None
    ) -> float: ...


@dataclass(frozen=True)
class Element:
    """One element of the first output of a node whose inputs are all known."""

    view: NodeView
    #: Of the output.
    shape: tuple[int, ...]
    place: tuple[int, ...]
    add: Adder

    def input(self, position: int) -> NDArray[Any]:
        value = self.view.value(position)
        assert value is not None
        return value


Formula = Callable[[Element], float]


@dataclass(frozen=True)
class Role:
    """The values that make sense for one input of an operator."""

    #: "switch" picks a branch, "off" must be false, "reshape" is sizes whose product is `total`,
    #: "split" is sizes whose sum is `total`, and "boxes" is rows of corners.
    kind: Literal["free", "mask", "switch", "off", "reshape", "split", "boxes"] = "free"
    #: Half-open bounds.
    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    total: int = 1
    #: The bounds for integers, where they are not `low` and `high`.
    integers: tuple[float, float] | None = None
    is_index: bool = False
    #: Whether a negative value is valid too, and counts from the end.
    counts_from_end: bool = False
    #: Whether each value is the length of one sequence in a padded batch.
    is_length: bool = False
    #: No index may come twice along this axis.
    distinct_along: int | None = None
    #: Each row is a place in a tensor of this shape, and no place may come twice.
    distinct_places: tuple[int, ...] | None = None

    @property
    def is_distinct(self) -> bool:
        return self.distinct_along is not None or self.distinct_places is not None


class Landmark(NamedTuple):
    """A value of an input at which an operator's result changes: a threshold or a category."""

    value: float
    #: The place along the last axis for which it holds, if not for all.
    column: int | None = None
    #: Whether it is valid although it lies outside the input's role, as a label to ignore is.
    is_sentinel: bool = False


class Rounding(enum.Enum):
    """How a correct implementation may stray from the exact result."""

    #: It only moves, selects or compares values.
    NONE = enum.auto()
    #: One or two correctly rounded steps for each element, as in Add.
    ARITHMETIC = enum.auto()
    #: An approximation or a short formula for each element, as in Tanh.
    FUNCTION = enum.auto()
    #: Each element is a sum of products of inputs, as in MatMul.
    LINEAR = enum.auto()
    #: A formula around sums of values, as in Softmax.
    NONLINEAR = enum.auto()
    #: It rounds to integer steps, so a last digit can move a result by one.
    QUANTIZING = enum.auto()


@dataclass(frozen=True)
class Operator:
    """All that the plugin knows of one operator."""

    rounding: Rounding = Rounding.NONE
    #: How it computes one element, so that what its sums lose can be measured.
    formula: Formula | None = None
    #: Where there is no formula: about how many values are added up for one element of an output
    #: of the given shape.
    terms: Callable[[NodeView, list[int]], float] = lambda view, output: 1
    #: Whether ONNX defines it with float32 constants or statistics, whatever its inputs are.
    has_float32_parts: bool = False
    #: Whether it ends in a logarithm, which makes a sum's relative error an absolute one.
    ends_in_logarithm: bool = False
    #: By input position. Any value will do for the others.
    roles: Mapping[int, Role | Callable[[NodeView], Role]] = field(default_factory=dict)
    #: For the input at a position.
    landmarks: Callable[[NodeView, int], list[Landmark]] = lambda view, position: []
    #: Whether ONNX says what it does with equal values or with halves.
    has_rule_for_ties: bool = False
    #: Whether its sums stay small however large its inputs are, as in Softmax.
    is_scale_free: bool = False
    #: Whose values reach the output unchanged, whatever happens to their shape.
    hands_on: Literal["none", "first", "all"] = "none"
    #: Whether exporters use it to carry a size from Shape to the node that needs it.
    is_plumbing: bool = False
    is_random: bool = False
    #: Why ONNX does not define the result for these inputs, if it does not.
    undefined: Callable[[NodeView], str | None] | None = None
    #: Whether an integer result may not fit its type, which ONNX leaves undefined.
    can_overflow: bool = False
    #: Whether the specification leaves no doubt about an integer result, so that onnx.reference
    #: can overrule onnxruntime.
    is_exact_on_integers: bool = False
    #: Whether a NaN in the input can decide a result that does not show it, as in ArgMax.
    hides_nan: bool = False
    #: Whether its attributes hold what was learned from the user's data.
    has_fitted_attributes: bool = False
    #: The same node with the specification's implicit rules spelled out, if it has any.
    spelled_out: Callable[[NodeView], NodeProto | None] = lambda view: None
    #: The output's shape by the specification's formula, where onnx's inference strays from it.
    specified_shape: Callable[[NodeView], list[int] | None] = lambda view: None
    #: The result of the given shape in exact arithmetic, and where rounding could pick another.
    with_ties: Callable[[NodeView, list[int]], tuple[NDArray[Any], NDArray[Any]] | None] = (
        lambda view, output: None
    )
    #: A name for operators that TVM treats with the same code, or with copies of it.
    family: str | None = None
    #: Ways of using it that its attributes do not show. They keep two bugs two causes.
    traits: Callable[[NodeView], list[str]] = lambda view: []


def in_attributes(*names: str) -> Callable[[NodeView, int], list[Landmark]]:
    """The landmarks of the first input are the numbers in these attributes."""

    def landmarks(view: NodeView, position: int) -> list[Landmark]:
        found = (number for name in names for number in view.numbers(name))
        return [] if position else [Landmark(number) for number in found]

    return landmarks


def table(*groups: tuple[str, Operator]) -> dict[str, Operator]:
    """Each group is operator names, separated by spaces, and what holds for them."""
    return {name: operator for names, operator in groups for name in names.split()}
