"""Stepping past each fault of a case, to find those behind it."""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import UsageError, traceback_of
from pytest_tvm.core.finding import LOCAL_FUNCTION, Finding
from pytest_tvm.core.jobs import Rewrite, StepPast
from pytest_tvm.core.known import Known
from pytest_tvm.core.result import Searched, Status
from pytest_tvm.core.rewrites import RewriteStep
from pytest_tvm.core.text import count
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import NoVerdictError, verdict_of
from pytest_tvm.diagnosis.culprit import identities
from pytest_tvm.diagnosis.explain import Explainer
from pytest_tvm.diagnosis.locate import Investigation
from pytest_tvm.judging.acquittals import Blame
from pytest_tvm.judging.runs import Checker
from pytest_tvm.models.graph import count_nodes, subgraphs
from pytest_tvm.reduce.reducer import Progress, Reducer

#: Rounds for each fault that is asked for. One that needs several nodes may come again and again.
_ROUNDS_PER_FAULT = 4
_COMPARED = (Status.PASSED, Status.INCONCLUSIVE, Status.MISMATCH)


@dataclass(frozen=True)
class Survey:
    """A case's faults, in the order in which TVM meets them."""

    findings: list[Finding]
    #: The share of the model's nodes whose results in TVM were compared.
    checked: float = 0.0
    searched: Searched = "first"
    #: Why it ended before the rest of the model was found right, if it did.
    ending: str = ""
    #: The traceback of a bug of ours that ended it.
    bug: str = ""

    @property
    def notes(self) -> list[str]:
        return [f"there may be more faults: {self.ending}"] if self.ending else []


class FaultSearch:
    """Explains a case's first fault, then looks behind it, within the same limits."""

    def __init__(
        self, checker: Checker, blame: Blame, explainer: Explainer, most: int, progress: Progress
    ) -> None:
        self._checker = checker
        self._blame = blame
        self._explainer = explainer
        self._most = most
        self._progress = progress
        self._last: tuple[object, Survey] | None = None

    def survey(self, first: Finding, case: Case, known: Known | None) -> Survey:
        # The opsets of one model follow each other and mostly fail alike, but only at first.
        trial = replace(first.trial, model=first.trial.original) if self._most == 1 else first.trial
        key = trial, first.symptom, first.culprit, known
        if not self._last or self._last[0] != key:
            found: dict[str | None, Finding] = {}
            try:
                with tempfile.TemporaryDirectory(dir=self._checker.worker.scratch) as scratch:
                    self._last = key, self._search(first, case, known, Path(scratch), found)
            except UsageError:
                raise
            except Exception as error:  # what was found stands, whatever went wrong after it
                return Survey(list(found.values()) or [first], bug=traceback_of(error))
            return self._last[1]
        earlier, *others = self._last[1].findings
        if earlier.symptom == first.symptom:
            earlier = replace(
                earlier, message=first.message, log=first.log, differences=first.differences
            )
        return replace(self._last[1], findings=[earlier, *others])

    def _search(
        self,
        first: Finding,
        case: Case,
        known: Known | None,
        scratch: Path,
        found: dict[str | None, Finding],
    ) -> Survey:
        """It fills `found`, by cause, as it goes."""
        total, compared = count_nodes(first.model), 0
        searched: Searched = "first" if self._most == 1 else "some"
        verdict, trial, has_left_out = verdict_of(first), first.trial, False
        ending = "the same faults kept coming back"
        for number in range(_ROUNDS_PER_FAULT * self._most):
            if verdict.status in _COMPARED:
                compared = max(compared, count_nodes(trial.model.value))
            if verdict.finding is None:
                ending = f"the rest of the model is {verdict.status}: {verdict.message}"
                break
            work = Investigation(
                self._checker, verdict.finding, scratch / str(number), self._progress
            )
            self._explainer.find_cause(work, known, may_adopt=self._most == 1)
            shared = (c for c, earlier in found.items() if work.shares_root_with(earlier))
            cause = next(shared, work.finding.cause)
            if found and self._is_made_up(work.finding, first, work.scratch):
                if trial.shape_mode == "static":
                    ending = "TVM takes no input in place of a faulty node's result"
                    break
                trial = replace(trial, shape_mode="static")
                verdict = self._blame.reviewed(self._checker.examine(trial))
                continue
            if cause not in found:
                lead = next(iter(found.values()), work.finding)
                if not (known and known.has(work.finding, lead)):
                    self._explainer.report(work, first, case, with_remedies=not found)
                reduction = work.finding.reduction
                if found and reduction and reduction.verified == "not verified":
                    ending = f"the rest gives {work.finding.status}, but no script shows that"
                    break
            nodes = work.nodes_at_fault() if self._most > 1 else []
            faulty = [work.original.model.graph.node[index] for index in nodes]
            # What is found inside an If is met again, and counted, once its branch stands alone.
            counted = sum(node.op_type != "If" for node in faulty)
            earlier = found.get(cause) or replace(work.finding, nodes=0)
            found[cause] = replace(earlier, nodes=earlier.nodes + counted)
            if len(found) == self._most:
                ending = f"--tvm-findings stops the search at {self._most}"
                break
            if self._explainer.is_out_of_time:
                ending = "this run has spent its total time for failures"
                break
            self._progress(f"looking behind {count(len(found), 'fault')} of {trial.label}")
            has_left_out |= any(list(subgraphs(node)) for node in faulty)
            try:
                before, trial = trial, self._behind(work, nodes)
                if work.finding.subject == LOCAL_FUNCTION:  # their nodes count from here on
                    total += count_nodes(trial.model.value) - count_nodes(before.model.value)
                verdict = self._blame.reviewed(self._checker.examine(trial))
            except NoVerdictError as error:
                verdict, ending = error.verdict, error.verdict.message
                break
        if verdict.status.is_green or verdict.is_rounding:
            if has_left_out:
                ending = "a branch that was not taken, or a loop's body, was not searched"
            elif trial.shape_mode != first.trial.shape_mode:
                ending = "the rest of the model was searched with frozen dims only"
            else:
                searched = "all"
        findings = [replace(each, nodes=max(each.nodes, 1)) for each in found.values()]
        checked = min(compared / max(total, 1), 1.0)
        return Survey(findings, checked, searched, ending if searched == "some" else "")

    def _behind(self, work: Investigation, nodes: list[int]) -> Trial:
        """Raises NoVerdictError if there is no way past the fault."""
        finding = work.original
        if work.finding.subject == LOCAL_FUNCTION:
            return self._checker.make(Rewrite(finding.trial, work.scratch, RewriteStep("inline")))
        if nodes and finding.sample.computed is not None:
            return self._checker.make(StepPast(finding, work.scratch, frozenset(nodes)))
        if work.finding.subject and finding.trial.shape_mode == "dynamic":  # a dim's declaration
            return replace(finding.trial, shape_mode="static")
        raise NoVerdictError(Status.SKIPPED, "no node is known to be at fault")

    def _is_made_up(self, finding: Finding, first: Finding, scratch: Path) -> bool:
        """Whether it lies in the inputs' declarations, and the model's own are right.

        An input may stand in for a faulty node, or the one that defines the `past` of a dim
        named "past + 1" may have gone with that node.
        """
        if finding.subject in (None, LOCAL_FUNCTION):
            return False
        own = Reducer(self._checker, first, scratch, self._progress)
        own.allow(math.inf)
        return not finding.symptom.shows_in(own.probe(identities(first.model), first.sample.feed))
