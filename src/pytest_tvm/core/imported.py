"""What TVM's importer makes of a model's values."""

import enum
from dataclasses import dataclass


class Kind(enum.Enum):
    USUAL = enum.auto()
    #: A tensor whose shape TVM does not know.
    SHAPELESS = enum.auto()
    #: A tensor with a size that TVM cannot relate to the inputs' sizes.
    UNSIZED = enum.auto()
    #: A single size, and no tensor.
    DIM = enum.auto()
    #: A list of sizes, and no tensor.
    SHAPE = enum.auto()


@dataclass(frozen=True)
class RelaxType:
    """The type of one value in the imported module."""

    kind: Kind
    #: As TVM prints it, such as `R.Tensor(dtype="int64", ndim=2)`.
    text: str
    #: Of a tensor, where TVM knows them. A shape with a symbolic dim counts as unknown.
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


#: By the value's name in the model, in the order of the nodes.
RelaxTypes = dict[str, RelaxType]
