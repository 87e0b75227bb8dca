"""What came of adapting one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_tvm.adapt.destination import Published
from pytest_tvm.adapt.search import Attempt, furthest
from pytest_tvm.adapt.sizes import FrozenDim
from pytest_tvm.core.case import SizeRange
from pytest_tvm.core.latency import Latency
from pytest_tvm.core.verdict import Verdict


@dataclass(frozen=True)
class Figures:
    """How close and how fast a written file is. Each is None where it could not be had."""

    #: The largest, as a share of its output's scale.
    error: float | None = None
    latency: Latency | None = None


@dataclass(frozen=True)
class Written:
    """A file that TVM runs has been written."""

    files: Published
    found: Attempt
    ranges: Mapping[str, SizeRange]
    frozen: Mapping[str, FrozenDim]
    #: A sentence on each size that the original refuses.
    limits: Sequence[str]
    figures: Figures


@dataclass(frozen=True)
class Blocked:
    """No attempt made TVM run the model."""

    attempts: Sequence[Attempt]
    #: A part for TVM, where no split was asked for. It works, or is too large to have been tried.
    offer: Attempt | None = None
    #: Why no part was written, where a split was asked for.
    no_part: Verdict | None = None

    @property
    def furthest(self) -> Attempt:
        return furthest(self.attempts)


@dataclass(frozen=True)
class Unverifiable:
    """Nothing can tell whether TVM is right on the model, as when no reference runs it."""

    verdict: Verdict


Outcome = Written | Blocked | Unverifiable
