"""Chains of ONNX operators that set a pass off. The generator fills them in."""

import enum
from dataclasses import dataclass, field

#: Places among a chain's values: the first link's main input, and then each link's result.
START, LAST, LAST_BUT_ONE = 0, -1, -2


class Operands(enum.Enum):
    """What a link's new operands are."""

    ANY = enum.auto()
    FED = enum.auto()
    CONSTANT = enum.auto()
    #: Its main input too.
    ALL_CONSTANT = enum.auto()


class Repeat(enum.Enum):
    """A link that takes after the one before it."""

    #: The same node, on the same inputs.
    COPY = enum.auto()
    #: The same node, on another main input of the same shape.
    TWIN = enum.auto()
    #: The same operator, drawn anew for the same main input.
    SIBLING = enum.auto()


@dataclass(frozen=True)
class Link:
    """One node of a chain. All that it leaves open is drawn."""

    #: One of these, which are separated by spaces. If there is none, any common operator.
    operators: str = ""
    #: The place of its main input, and of its second. None for a new value.
    main: int | None = LAST
    second: int | None = None
    #: The rank of each of its inputs, or None for any.
    ranks: tuple[int | None, ...] = ()
    attributes: dict[str, object] = field(default_factory=dict)
    operands: Operands = Operands.ANY


Chain = tuple[Link | Repeat, ...]

ANY = Link()
MATMUL = Link("MatMul")
#: TVM's patterns of several bindings take variables, and a constant is none.
DENSE = Link("MatMul", ranks=(None, 2), operands=Operands.FED)
PARALLEL_DENSE = Link("MatMul", START, ranks=(None, 2), operands=Operands.FED)
MATMUL_BY_IT = Link("MatMul", None, LAST)
BIAS = Link("Add", operands=Operands.FED)
CONV = Link("Conv", ranks=(4, 4))
BIASED_CONV = Link("Conv", ranks=(4, 4, 1))
TRANSPOSE = Link("Transpose")
ARITHMETIC = Link("Add Sub Mul Div")
JOIN = Link("Add Mul Sub Concat", LAST_BUT_ONE, LAST)
RESHAPE = Link("Reshape")
#: What TVM may turn into a view of its input.
VIEW = Link("Reshape Flatten Squeeze Unsqueeze Identity")
