"""Whether a fault is one that was recorded earlier. Baselines and `diff` both ask this."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_tvm.core.latency import Timing
from pytest_tvm.core.result import Fault, Result, Status, Way
from pytest_tvm.core.text import slug

_DIGEST = re.compile(r"-[0-9a-f]{6}$")


@dataclass(frozen=True)
class Known:
    """How a case ended in an earlier run."""

    status: Status
    #: Of its first fault. None stands for any.
    cause: str | None
    #: Its other causes. None if that run did not look past the first.
    also: Sequence[str] | None = None
    timing: Timing | None = None
    #: By cause, for those that are exceptions.
    ways: Mapping[str, Way] = field(default_factory=dict, compare=False)
    #: The causes that compiling alone cannot show.
    run_only: frozenset[str] = field(default=frozenset(), compare=False)
    #: Whether a workaround is to be sought although the fault is known, as for an update.
    wants_cure: bool = False
    #: Whether `also` comes from a shorter search of this very model on this very TVM.
    is_short: bool = field(default=False, compare=False)

    def has(self, fault: Fault, faults: Sequence[Fault]) -> bool:
        """`faults` are those that this run has found in the case so far, `fault` among them."""
        if not self.status.is_red:
            return False
        if self._starts_with(fault, faults) or self.causes_of(fault, faults):
            return True
        return (self.also is None or self.is_short) and self._starts_with(faults[0], faults)

    def excuses(self, skip: Status) -> bool:
        """Whether that skip loses no coverage. A known difference may prove to be undefined."""
        return self.status.is_skip or (self.status, skip) == (Status.MISMATCH, Status.INCONCLUSIVE)

    def has_all(self, result: Result) -> bool:
        faults = faults_of(result)
        return all(self.has(each, faults) for each in faults)

    def causes_of(self, fault: Fault, faults: Sequence[Fault]) -> list[str]:
        """Those in `also` that stand for the fault."""
        return [each for each in self.also or () if self._names(each, fault, faults)]

    def mended_in(self, result: Result) -> list[str]:
        """The causes that are gone from a case that still fails, if all of it was searched."""
        if self.also is None or result.searched != "all":
            return []
        gone = self.absent_from(result, [self.cause, *self.also] if self.cause else self.also)
        return [c for c in gone if not (result.device == "none" and c in self.run_only)]

    def absent_from(self, result: Result, causes: Sequence[str]) -> list[str]:
        faults = result.findings
        return [c for c in causes if not any(self._names(c, each, faults) for each in faults)]

    def _starts_with(self, fault: Fault, faults: Sequence[Fault]) -> bool:
        # Where a limit strikes is chance, so for limits the status alone decides.
        is_limit = self.status in (Status.TIMEOUT, Status.OUT_OF_MEMORY)
        if self.cause is None or is_limit:
            return self.status is fault.status
        # A corrected cause may have another status, and then it is among the former ones.
        is_alike = self.status is fault.status or self.cause != fault.cause
        return is_alike and self._names(self.cause, fault, faults)

    def _names(self, cause: str, fault: Fault, faults: Sequence[Fault]) -> bool:
        """Today, in an earlier release of the plugin, or before TVM changed its words."""
        patterns = fault.former_causes
        # The release that named innocent operators did not look further, and so wrote no `also`.
        if self.also is not None and fault.culprit and fault.culprit.op:
            own = f"{slug(fault.culprit.op).lower()}-"
            patterns = [form for each in patterns for form in _under(each, own)]
        if cause == fault.cause or any(fnmatch.fnmatchcase(cause, each) for each in patterns):
            return True
        # A cause that still shows under its own id has not been reworded.
        return self._is_reworded(cause, fault) and all(each.cause != cause for each in faults)

    def _is_reworded(self, cause: str, fault: Fault) -> bool:
        """Whether the ids differ only in their digests, and the exception comes the same way."""
        way = self.ways.get(cause)
        is_alike = way is not None and way.admits(fault.way)
        return is_alike and _DIGEST.sub("", cause) == _DIGEST.sub("", fault.cause or "")


@dataclass(frozen=True, kw_only=True)
class KnownCauses(Known):
    """What a generated graph is held to: in `also`, the causes that any such graph has had."""

    status: Status = Status.SKIPPED
    cause: None = None

    def has(self, fault: Fault, faults: Sequence[Fault]) -> bool:
        return bool(self.causes_of(fault, faults))


def faults_of(result: Result) -> list[Fault]:
    """Its findings. A case that is red without any, such as an invalid model, is its own."""
    return result.findings or [
        Fault(
            status=result.status,
            stage=result.stage,
            cause=result.cause,
            former_causes=result.former_causes,
            culprit=result.culprit,
        )
    ]


def ways_of(faults: Iterable[Fault]) -> dict[str, Way]:
    return {each.cause: each.way for each in faults if each.cause and each.way}


def _under(pattern: str, operator: str) -> list[str]:
    return [pattern.replace("*", operator), pattern.replace("*", "")]
