"""What came of adapting one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_tvm.adapt.search import Attempt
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

    files: Sequence[Path]
    found: Attempt
    ranges: Mapping[str, SizeRange]
    #: A sentence on each size that the original refuses.
    limits: Sequence[str]
    figures: Figures


@dataclass(frozen=True)
class Blocked:
    """No attempt made TVM run the model."""

    attempts: Sequence[Attempt]

    @property
    def furthest(self) -> Attempt:
        return max(self.attempts, key=lambda each: (each.stage, -_lacking(each), len(each.steps)))


@dataclass(frozen=True)
class Unverifiable:
    """Nothing can tell whether TVM is right on the model, as when no reference runs it."""

    verdict: Verdict


Outcome = Written | Blocked | Unverifiable


def _lacking(attempt: Attempt) -> int:
    return len(attempt.verdict.finding.unsupported_ops) if attempt.verdict.finding else 0
