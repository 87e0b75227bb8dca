"""From a failing case's first finding to all its faults."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pytest_tvm.core.case import Case
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.known import Known
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Remedy
from pytest_tvm.diagnosis.explain import Explainer
from pytest_tvm.diagnosis.explanation import Explanation, Failure
from pytest_tvm.diagnosis.search import Faults
from pytest_tvm.judging.judge import Judge

Room = Callable[[], contextlib.AbstractContextManager[None]]


class Explanations:
    """Starts each failure's explanation, or finds that of the opset before."""

    def __init__(self, out: OutDir, start: Path, seconds: float, most: int) -> None:
        self._explainer = Explainer(out, start, seconds)
        self._most = most
        self._last = threading.local()

    def begin(
        self,
        judge: Judge,
        case: Case,
        first: Finding,
        known: Known | None,
        room: Room,
        *,
        is_split: bool = False,
    ) -> Explanation:
        """Does no work yet."""
        failure, last = Failure(case, first, known, self._most), getattr(self._last, "one", None)
        if not last or last.has_gone_wrong or not last.failure.is_like(failure):
            is_split = is_split and judge.may_share(first.whole)
            self._last.one = Explanation(failure, self._explainer, judge, room, is_split=is_split)
        explanation: Explanation = self._last.one
        return explanation

    def finish(
        self, explanation: Explanation, first: Finding, tell_cure: Callable[[Remedy], None]
    ) -> Faults:
        """The faults of the case that failed with `first`."""
        faults = explanation.faults(tell_cure)
        lead, *others = faults.locations
        if first is explanation.failure.first or lead.diagnosis.finding.symptom != first.symptom:
            return faults
        return replace(faults, locations=[explanation.as_in(lead, first), *others])

    def without_device(self, judge: Judge, failure: Failure, room: Room) -> Faults:
        """A fault that the host shows too can still get its cause and its reproducer there."""
        first = failure.first
        on_host = judge.probe(first.trial.on_host, like=first.status).finding
        if not (on_host and on_host.status is first.status):
            return Faults.as_seen(first, "no reproducer: the device was lost after this fault")
        note = f"the device was lost after this fault ({first.message}), so the host shows it"
        explanation = self.begin(judge, failure.case, on_host.noting(note), failure.known, room)
        faults = explanation.faults(lambda remedy: None)
        # The host cannot tell what else the device gets wrong.
        searched = "some" if faults.searched == "all" else faults.searched
        return replace(faults, searched=searched, checked=0.0)
