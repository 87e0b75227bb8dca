"""A model in up to three parts that run one after another: onnxruntime's, TVM's, onnxruntime's."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pytest_tvm.core.case import Values
from pytest_tvm.core.result import Difference
from pytest_tvm.core.trial import Stored, Trial

if TYPE_CHECKING:
    from onnx import ModelProto

Side = Literal["before", "after"]
SIDES: tuple[Side, ...] = ("before", "after")
Part = Side | Literal["tvm"]
PARTS: tuple[Part, ...] = ("before", "tvm", "after")


@dataclass(frozen=True)
class Split:
    """Each part's top-level nodes, by index. Constants and sizes are in each that reads them."""

    before: tuple[int, ...]
    tvm: tuple[int, ...]
    after: tuple[int, ...]
    #: How much of the model's work is in TVM's part, from 0 to 1.
    share: float
    #: The nodes that TVM is spared on purpose. The rest of onnxruntime's only go with them.
    blocked: tuple[int, ...]


@dataclass(frozen=True)
class Chain:
    """A trial, cut as a split says. The whole's samples and the part's go together by index."""

    split: Split
    whole: Trial
    #: TVM's part, with what reaches it in each of the whole's samples. Then come any edges of
    #: its own, such as no box at all from a NonMaxSuppression before it.
    part: Trial
    #: onnxruntime's parts, where they are needed.
    sides: "dict[Side, Stored[ModelProto]]"
    #: For each sample, the random numbers that were drawn before TVM's part.
    draws: Stored[list[Values]]


@dataclass(frozen=True)
class Joined:
    """How a chain's outputs compare with the original's. Each sample gives its first difference."""

    #: Those that the rounding in TVM's part explains, as when it tips a near tie.
    rounded: tuple[Difference, ...] = ()
    wrong: Difference | None = None
    #: The largest in a float output of the right shape, as a share of that output's scale.
    error: float = 0.0
