"""Stepping past each fault of a case, to find those behind it."""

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
from pytest_tvm.diagnosis.alike import nodes_at_fault, nodes_behind_error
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

    locations: list[Location]
    #: The share of the model's nodes whose results in TVM were compared.
    checked: float = 0.0
    searched: Searched = "first"
    #: Why the search ended before the rest of the model was found right, if it did.
    ending: str = ""
    #: The traceback of a bug of ours that ended it.
    bug: str = ""

    @classmethod
    def as_seen(cls, finding: Finding, *notes: str, bug: str = "") -> "Faults":
        """One fault that could not be explained."""
        return cls([Location(finding, Diagnosis.as_seen(finding).noting(*notes), finding)], bug=bug)

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return [each.diagnosis for each in self.locations]

    @property
    def notes(self) -> list[str]:
        return [f"there may be more faults: {self.ending}"] if self.ending else []


class FaultSearch:
    """Locates a case's first fault, then looks behind it. It writes nothing to the results."""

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
        self._found: dict[object, Location] = {}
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
            found = list(self._found.values()) or Faults.as_seen(self._first).locations
            return Faults(found, bug=traceback_of(error))
        searched: Searched = "first" if self._most == 1 or self._first.is_objection else "some"
        is_done = self._verdict.status.is_green or self._verdict.status is Status.UNCHANGED
        if is_done or self._verdict.is_rounding:
            if self._has_left_out_a_body:
                ending = "what lies beside a faulty branch or a loop's body was not searched"
            elif self._trial.shape_mode != self._first.trial.shape_mode:
                ending = "the rest of the model was searched with frozen dims only"
            else:
                searched = "all"
        found = [_counted(each, max(each.diagnosis.count, 1)) for each in self._found.values()]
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
        location, nodes = self._as_before(verdict.finding, scratch)
        if not location:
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
            rest = replace(location, seen=location.seen.among_all_nodes)
            nodes = nodes_at_fault(self._judge, rest, scratch) if self._most > 1 else []
        cause = self._cause_of(location), location.diagnosis.finding.standing
        earlier = self._found.get(cause) or _counted(location, 0)
        faulty = [location.seen.among_all_nodes.model.graph.node[index] for index in nodes]
        # What is found inside an If is met again, and counted, once its branch stands alone.
        counted = sum(node.op_type != "If" for node in faulty)
        self._found[cause] = _counted(earlier, earlier.diagnosis.count + counted)
        if len(self._found) == self._most:
            return f"--tvm-findings stops the search at {self._most}"
        if self._explainer.is_out_of_time:
            return "this run has spent its total time for failures"
        self._judge.tell(f"looking behind {count(len(self._found), 'fault')} of {self._case.label}")
        self._has_left_out_a_body |= any(list(subgraphs(node)) for node in faulty)
        try:
            behind = self._behind(location, nodes, scratch)
            if location.diagnosis.part is Part.LOCAL_FUNCTION:  # their nodes count from here on
                self._total += count_nodes(behind.model.value) - count_nodes(location.seen.model)
            self._move_to(behind)
        except NoVerdictError as error:
            self._verdict = error.verdict
            return error.verdict.message
        return None

    def _move_to(self, trial: Trial) -> None:
        if passes := self._case.toolchain.passes:  # each finding keeps only those that it needs
            trial = trial.with_passes(passes)
        self._trial, self._verdict = trial, self._judge.compare(trial, alone=True)

    def _as_before(self, finding: Finding, scratch: Path) -> tuple[Location | None, list[int]]:
        """An earlier fault and the nodes that bring it back, as in each layer of a network."""
        for earlier in self._found.values() if self._judge.rival is None else ():
            op, is_alike = earlier.diagnosis.culprit.op, earlier.seen.symptom == finding.symptom
            if op and is_alike and (nodes := nodes_behind_error(self._judge, finding, op, scratch)):
                return replace(earlier, seen=finding), nodes
        return None, []

    def _cause_of(self, location: Location) -> str | None:
        """A fault that fails as an earlier one did, and needs that one's culprit, is that one."""
        needed = {node.op_type for node in location.smallest.model.graph.node}
        for earlier in self._found.values() if location.method is not Method.AS_SEEN else ():
            is_alike = earlier.diagnosis.finding.symptom == location.diagnosis.finding.symptom
            if is_alike and earlier.diagnosis.culprit.op in needed:
                return earlier.diagnosis.cause
        return location.diagnosis.cause

    def _behind(self, location: Location, nodes: list[int], scratch: Path) -> Trial:
        """Raises NoVerdictError if there is no way past the fault."""
        seen, part = location.seen.among_all_nodes, location.diagnosis.part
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


def _counted(location: Location, nodes: int) -> Location:
    return replace(location, diagnosis=replace(location.diagnosis, count=nodes))
