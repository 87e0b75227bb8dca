"""Whether a fault is one that was recorded earlier. Baselines and `diff` both ask this."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_tvm.core.latency import Timing
from pytest_tvm.core.result import Fault, Result, Status
from pytest_tvm.core.text import slug

Failure = Result | Fault


@dataclass(frozen=True)
class Known:
    """How a case ended in an earlier run."""

    status: Status
    #: Of its first fault. None stands for any.
    cause: str | None
    #: Its other causes. None if that run did not look past the first.
    also: Sequence[str] | None = None
    timing: Timing | None = None

    def has(self, fault: Failure, first: Failure) -> bool:
        """`first` is the case's first fault in this run, which may be `fault` itself."""
        if not self.status.is_red:
            return False
        if self._starts_with(fault) or any(self._names(each, fault) for each in self.also or ()):
            return True
        return self.also is None and self._starts_with(first)

    def has_all(self, result: Result) -> bool:
        faults: Sequence[Failure] = result.findings
        return all(self.has(each, result) for each in faults or [result])

    def mended_in(self, result: Result) -> list[str]:
        """The causes that are gone from a case that still fails, if all of it was searched."""
        if self.also is None or result.searched != "all":
            return []
        gone = self.absent_from(result, [self.cause, *self.also] if self.cause else self.also)
        return [c for c in gone if not (result.device == "none" and shows_in_a_run(c))]

    def absent_from(self, result: Result, causes: Sequence[str]) -> list[str]:
        return [c for c in causes if not any(self._names(c, each) for each in result.findings)]

    def _starts_with(self, fault: Failure) -> bool:
        # Where a limit strikes is chance, so for limits the status alone decides.
        is_limit = self.status in (Status.TIMEOUT, Status.OUT_OF_MEMORY)
        if self.cause is None or is_limit:
            return self.status is fault.status
        # A corrected cause may have another status, and then it is among the former ones.
        is_alike = self.status is fault.status or self.cause != fault.cause
        return is_alike and self._names(self.cause, fault)

    def _names(self, cause: str, fault: Failure) -> bool:
        """Today, or in an earlier release of the plugin."""
        patterns = fault.former_causes
        # The release that named innocent operators did not look further, and so wrote no `also`.
        if self.also is not None and fault.culprit and fault.culprit.op:
            own = f"{slug(fault.culprit.op).lower()}-"
            patterns = [form for each in patterns for form in _under(each, own)]
        return cause == fault.cause or any(fnmatch.fnmatchcase(cause, each) for each in patterns)


@dataclass(frozen=True, kw_only=True)
class KnownCauses(Known):
    """What a generated graph is held to: the causes that any such graph has had."""

    causes: frozenset[str]
    status: Status = Status.SKIPPED
    cause: None = None

    def has(self, fault: Failure, first: Failure) -> bool:
        return fault.cause in self.causes


def shows_in_a_run(cause: str) -> bool:
    return any(f"-{status}-" in f"-{cause}" for status in Status if status.needs_a_run())


def _under(pattern: str, operator: str) -> list[str]:
    return [pattern.replace("*", operator), pattern.replace("*", "")]
