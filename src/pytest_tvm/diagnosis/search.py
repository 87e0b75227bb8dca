"""Stepping past each fault of a case, to find those behind it."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvm.core.case import Case
from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.errors import UsageError, traceback_of
from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.jobs import Rewrite, StepPast
from pytest_tvm.core.known import Known
from pytest_tvm.core.result import Searched, Status
from pytest_tvm.core.rewrites import RewriteStep
from pytest_tvm.core.text import count
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import NoVerdictError, verdict_of
from pytest_tvm.diagnosis.alike import nodes_at_fault
from pytest_tvm.diagnosis.culprit import identities
from pytest_tvm.diagnosis.explain import Explainer
from pytest_tvm.diagnosis.location import Location, Method
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import count_nodes, subgraphs
from pytest_tvm.reduce.reducer import Reducer

#: Rounds for each fault that is asked for. One that needs several nodes may come again and again.
_ROUNDS_PER_FAULT = 4
_COMPARED = (Status.PASSED, Status.INCONCLUSIVE, Status.MISMATCH)


@dataclass(frozen=True)
class Faults:
    """A case's faults, in the order in which TVM meets them."""

    diagnoses: list[Diagnosis]
    #: The share of the model's nodes whose results in TVM were compared.
    checked: float = 0.0
    searched: Searched = "first"
    #: Why the search ended before the rest of the model was found right, if it did.
    ending: str = ""
    #: The traceback of a bug of ours that ended it.
    bug: str = ""

    @property
    def notes(self) -> list[str]:
        return [f"there may be more faults: {self.ending}"] if self.ending else []


class FaultSearch:
    """Explains a case's first fault, then looks behind it, within the same limits."""

    def __init__(self, explainer: Explainer, most: int) -> None:
        self._explainer = explainer
        self._most = most
        self._last: tuple[object, Faults] | None = None

    def faults_of(self, judge: Judge, first: Finding, case: Case, known: Known | None) -> Faults:
        # The opsets of one model follow each other and mostly fail alike, but only at first.
        trial = replace(first.trial, model=first.trial.original) if self._most == 1 else first.trial
        key = trial, first.symptom, first.seen_in, known
        if self._last and self._last[0] == key:
            earlier, *others = self._last[1].diagnoses
            if earlier.finding.symptom == first.symptom:
                earlier = replace(earlier, finding=first)
            return replace(self._last[1], diagnoses=[earlier, *others])
        with tempfile.TemporaryDirectory(dir=judge.scratch) as scratch:
            walk = _Walk(judge, self._explainer, self._most, first, case, known)
            faults = walk.run(Path(scratch))
        self._last = None if faults.bug else (key, faults)
        return faults


class _Walk:
    """One case's search, from fault to fault."""

    def __init__(
        self,
        judge: Judge,
        explainer: Explainer,
        most: int,
        first: Finding,
        case: Case,
        known: Known | None,
    ) -> None:
        self._judge = judge
        self._explainer = explainer
        self._most = most
        self._first = first
        self._case = case
        self._known = known
        self._found: dict[str | None, Diagnosis] = {}
        #: What is left of the model, and how TVM does on it.
        self._trial, self._verdict = first.trial, verdict_of(first)
        self._total, self._compared = count_nodes(first.whole.model.value), 0
        self._has_left_out_a_body = False

    def run(self, scratch: Path) -> Faults:
        ending = "the same faults kept coming back"
        try:
            for number in range(_ROUNDS_PER_FAULT * self._most):
                if reason := self._round(scratch / str(number)):
                    ending = reason
                    break
        except UsageError:
            raise
        except Exception as error:  # what was found stands, whatever went wrong after it
            found = list(self._found.values()) or [Diagnosis.as_seen(self._first)]
            return Faults(found, bug=traceback_of(error))
        searched: Searched = "first" if self._most == 1 or self._first.is_objection else "some"
        if self._verdict.status.is_green or self._verdict.is_rounding:
            if self._has_left_out_a_body:
                ending = "what lies beside a faulty branch or a loop's body was not searched"
            elif self._trial.shape_mode != self._first.trial.shape_mode:
                ending = "the rest of the model was searched with frozen dims only"
            else:
                searched = "all"
        found = [replace(each, count=max(each.count, 1)) for each in self._found.values()]
        checked = min(self._compared / max(self._total, 1), 1.0)
        return Faults(found, checked, searched, ending if searched == "some" else "")

    def _round(self, scratch: Path) -> str | None:
        """Takes in the present verdict, and moves on past it. Gives the reason if that is all."""
        verdict = self._verdict
        if verdict.status in _COMPARED:
            self._compared = max(self._compared, count_nodes(self._trial.model.value))
        if verdict.finding is None:
            return f"the rest of the model is {verdict.status}: {verdict.message}"
        hidden = verdict.finding.hidden
        self._has_left_out_a_body |= bool(hidden and hidden.cover.is_branch)
        location = self._explainer.find_cause(
            self._judge,
            verdict.finding,
            self._case,
            scratch,
            self._known,
            may_adopt=self._most == 1,
        )
        if self._found and self._is_made_up(location.diagnosis, scratch):
            if self._trial.shape_mode == "static":
                return "TVM takes no input in place of a faulty node's result"
            self._move_to(replace(self._trial, shape_mode="static"))
            return None
        cause = self._cause_of(location)
        diagnosis = self._found.get(cause) or replace(self._reported(location, scratch), count=0)
        is_unverified = diagnosis.reduction and diagnosis.reduction.verified == "not verified"
        if self._found and cause not in self._found and is_unverified:
            return f"the rest gives {diagnosis.finding.status}, but no script shows that"
        nodes = nodes_at_fault(self._judge, location, scratch) if self._most > 1 else []
        faulty = [location.seen.model.graph.node[index] for index in nodes]
        # What is found inside an If is met again, and counted, once its branch stands alone.
        counted = sum(node.op_type != "If" for node in faulty)
        self._found[cause] = replace(diagnosis, count=diagnosis.count + counted)
        if len(self._found) == self._most:
            return f"--tvm-findings stops the search at {self._most}"
        if self._explainer.is_out_of_time:
            return "this run has spent its total time for failures"
        self._judge.tell(f"looking behind {count(len(self._found), 'fault')} of {self._case.label}")
        self._has_left_out_a_body |= any(list(subgraphs(node)) for node in faulty)
        try:
            behind = self._behind(location, nodes, scratch)
            if diagnosis.part is Part.LOCAL_FUNCTION:  # their nodes count from here on
                self._total += count_nodes(behind.model.value) - count_nodes(location.seen.model)
            self._move_to(behind)
        except NoVerdictError as error:
            self._verdict = error.verdict
            return error.verdict.message
        return None

    def _move_to(self, trial: Trial) -> None:
        self._trial, self._verdict = trial, self._judge.examine(trial)

    def _cause_of(self, location: Location) -> str | None:
        """A fault that fails as an earlier one did, and needs that one's culprit, is that one."""
        needed = {node.op_type for node in location.smallest.model.graph.node}
        for cause, earlier in self._found.items() if location.method is not Method.AS_SEEN else ():
            is_alike = earlier.finding.symptom == location.diagnosis.finding.symptom
            if is_alike and earlier.culprit.op in needed:
                return cause
        return location.diagnosis.cause

    def _reported(self, location: Location, scratch: Path) -> Diagnosis:
        """A fault that the baseline knows needs no reproducer."""
        diagnosis = location.diagnosis
        faults = [each.as_fault() for each in (*self._found.values(), diagnosis)]
        if self._known and self._known.has(faults[-1], faults):
            return diagnosis
        return self._explainer.report(
            self._judge, location, self._first, self._case, scratch, with_remedies=not self._found
        )

    def _behind(self, location: Location, nodes: list[int], scratch: Path) -> Trial:
        """Raises NoVerdictError if there is no way past the fault."""
        seen, part = location.seen, location.diagnosis.part
        if part is Part.LOCAL_FUNCTION:
            return self._judge.make(Rewrite(seen.trial, scratch, RewriteStep("inline")))
        if nodes and seen.is_reducible:
            return self._judge.make(StepPast(seen, scratch, frozenset(nodes)))
        if part is not Part.NODE and seen.trial.shape_mode == "dynamic":  # a dim's declaration
            return replace(seen.trial, shape_mode="static")
        raise NoVerdictError(Status.SKIPPED, "no node is known to be at fault")

    def _is_made_up(self, diagnosis: Diagnosis, scratch: Path) -> bool:
        """Whether it lies in the inputs' declarations, and the model's own are right.

        An input may stand in for a faulty node, or the one that defines the `past` of a dim
        named "past + 1" may have gone with that node.
        """
        if diagnosis.part in (Part.NODE, Part.LOCAL_FUNCTION):
            return False
        first = self._first
        own = Reducer(self._judge, first, scratch).probe(identities(first.model), first.sample.feed)
        return not diagnosis.finding.shows_in(own)
