"""Running trials in warm workers, without letting one affect another's verdict."""

import collections
from dataclasses import replace
from typing import TypeVar

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.inside import Cover, Hidden
from pytest_tvm.core.jobs import Job, JudgeNodes, LookInside, RunTrial
from pytest_tvm.core.result import Status
from pytest_tvm.core.symptom import ONLY_NAN
from pytest_tvm.core.text import shorten
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.judging.deaths import not_tvms, tidy, verdict_after
from pytest_tvm.judging.own_comparison import OwnComparison, overruled

T = TypeVar("T")


class Runs:
    """Turns whatever happens to a worker into a verdict, and confirms each failure."""

    def __init__(self, pool: Pool, own: OwnComparison | None = None) -> None:
        self.pool = pool
        self._own = own
        self._last_judged: tuple[Finding, Verdict] | None = None

    def make(self, job: Job[T]) -> T:
        """Raises NoVerdictError if nothing comes of it, as when onnxruntime crashes."""
        reply = self.pool.run(job)
        if not isinstance(reply.body, WorkerDiedError):
            return reply.answer()
        if not reply.was_fresh:  # an earlier kernel may have done the damage
            return self.make(job)
        raise not_tvms(reply.body, job.limits)

    def confirmed(self, trial: Trial, *, keep_runs: bool, alone: bool = False) -> Verdict:
        """A failure counts only if it shows in a worker in which TVM has run nothing else.

        That worker takes no machine code from others either.
        """
        job = RunTrial(trial, alone=alone, keep_runs=keep_runs, looks_inside=True)
        first, was_fresh = self._all_samples(job)
        finding = first.finding
        lacks_kernel = bool(
            finding and first.status is Status.CRASH and finding.position.stage == "run"
        )
        if lacks_kernel and trial.toolchain.place.is_remote:  # its runner has tried twice
            return first
        has_failed = not finding.is_objection if finding else bool(first.log)
        if not has_failed or (was_fresh and not lacks_kernel):
            return first
        job = replace(job, alone=True, builds_anew=True, watch_kernels=lacks_kernel)
        second, _ = self._all_samples(job)
        if not second.status.is_green:
            return second
        third = first if was_fresh else self._all_samples(job)[0]
        if third.finding:
            return third.charging(replace(third.finding, is_flaky=True))
        return second.noting(
            f"it gave {first.status} in a worker that had run other cases, then passed twice alone"
        )

    def probe(self, trial: Trial, like: Status | None = None) -> Verdict:
        """A quick, unconfirmed verdict. With `like`, only enough to tell if it has that status."""
        job = RunTrial(trial, is_probe=True, watch_kernels=like is Status.CRASH)
        job = replace(job, looks_inside=like is None and not trial.is_part)
        if like in (Status.UNSUPPORTED, Status.IMPORT_ERROR):
            job = replace(job, until="import")
        elif like is Status.COMPILE_ERROR and trial.samples[0].computed is None:
            job = replace(job, until="compile")
        return self._all_samples(job)[0]

    def _all_samples(self, job: RunTrial) -> tuple[Verdict, bool]:
        """The verdict, and whether its worker was fresh.

        It goes on past each sample that differs without a fault, so that it excuses no other.
        """
        own = None if job.trial.is_part else self._own
        job = replace(job, keep_runs=job.keep_runs or bool(own))
        ran, was_fresh = self._run(job)
        verdict = None
        while True:
            part = self._with_nodes_judged(ran)
            part = overruled(part, job.trial, own) if own else part
            part = _at_its_edge(part, job.trial)
            verdict = _joined(verdict, part) if verdict else part
            stopped_at = ran.stopped_at
            if part.status.is_red or stopped_at is None or stopped_at + 1 == len(job.trial.samples):
                break
            ran, _ = self._run(replace(job, first=stopped_at + 1, alone=False))
        if job.looks_inside and _may_hide_a_fault(verdict, job.trial):
            verdict = self._with_inside(verdict, job)
        excuses = (f"{reason} ({difference})" for reason, difference in verdict.excuses.items())
        caveats = verdict.caveats if verdict.status is Status.PASSED else ()
        notes = dict.fromkeys((*verdict.notes, *excuses, *caveats))
        return replace(verdict, notes=tuple(notes)), was_fresh

    def _with_inside(self, verdict: Verdict, job: RunTrial) -> Verdict:
        """A node that is wrong fails the trial, even where the outputs do not show it."""
        trial = job.trial
        try:
            inside = self.pool.run(LookInside(trial, trial.data.path.parent)).answer()
        except (WorkerDiedError, NoVerdictError):
            note = "looking at the inner values crashed or hit a limit, so only the outputs count"
            return replace(verdict.noting(note), checked=0.0)
        shown = float(inside.shown)
        for lead in inside.leads:
            is_branch = lead.cover.is_branch
            led, _ = self._all_samples(RunTrial(lead.trial, is_probe=True, looks_inside=is_branch))
            edge = trial.samples[lead.sample].edge
            if led.finding and edge and led.finding.is_excused_at(edge):
                continue
            if led.finding and _counts(led.finding, lead.cover):
                hidden = Hidden(lead.cover, trial, lead.sample)
                return verdict.charging(replace(led.finding, hidden=hidden))
            shown += lead.nodes * led.checked * (led.status is Status.PASSED)
        return replace(verdict.noting(*inside.notes), checked=shown / inside.total)

    def _run(self, job: RunTrial) -> tuple[Verdict, bool]:
        reply = self.pool.run(job)
        try:
            verdict = reply.answer()
        except WorkerDiedError as died:
            verdict = verdict_after(died, job.trial)
        except NoVerdictError as error:
            verdict = error.verdict
        if finding := verdict.finding:
            log = "\n".join(filter(None, [tidy(reply.log), finding.log]))
            verdict = verdict.charging(replace(finding, log=log))
        return replace(verdict, seconds=reply.seconds), reply.was_fresh

    def _with_nodes_judged(self, verdict: Verdict) -> Verdict:
        finding, last = verdict.finding, self._last_judged
        if verdict.status is not Status.MISMATCH or not finding:
            return verdict
        # Confirming a mismatch mostly gives the very same one.
        if not last or last[0] != finding:
            try:
                self._last_judged = last = finding, self.pool.run(JudgeNodes(finding)).answer()
            except WorkerDiedError:
                note = "the search for the first wrong node crashed or hit a limit"
                return verdict.charging(finding.noting(note))
        judged = last[1]
        if judged.finding:  # its worker is spent, and each later one would import the witness
            self.pool.preload("onnx.reference.ops", finding.trial.toolchain.tvm)
        return replace(
            verdict.noting(*judged.notes),
            status=judged.status,
            message=judged.message,
            finding=judged.finding,
            excuses=judged.excuses,
            is_rounding=judged.is_rounding,
            is_past_bound=judged.is_past_bound,
        )


def _may_hide_a_fault(verdict: Verdict, trial: Trial) -> bool:
    """The user's own tolerance or comparison has the last word."""
    was_compared = verdict.status in (Status.PASSED, Status.INCONCLUSIVE) and not verdict.log
    return was_compared and trial.tolerance is None and not verdict.is_approved


def _counts(finding: Finding, cover: Cover) -> bool:
    """Whether what a lead shows is a wrong node of the model that the lead came from."""
    if finding.status is not Status.MISMATCH or not (finding.seen_in.op or cover is Cover.SCALE):
        return False  # an error or a crash may be what the If guards against
    if cover is Cover.TAKEN_BRANCH:  # its results have been judged where they stand
        return finding.hidden is not None
    return finding.symptom.how != ONLY_NAN


def _at_its_edge(verdict: Verdict, trial: Trial) -> Verdict:
    """Says at which edge a sample failed. What proves nothing there is only a note."""
    edge = None if verdict.stopped_at is None else trial.samples[verdict.stopped_at].edge
    finding = verdict.finding
    if not edge or not (finding or verdict.status is Status.INCONCLUSIVE):
        return verdict
    if finding and not finding.is_excused_at(edge):
        return verdict.charging(finding.noting(f"it fails with {edge.what}"))
    outcome = f"TVM gives {verdict.status}" if finding else "the comparison is inconclusive"
    if finding and not edge.is_only_noted:
        outcome = "TVM differs where ONNX does not settle the result"
    noted = verdict.noting(f"with {edge.what}, {outcome}: {shorten(verdict.message, 200)}")
    status = Status.INCONCLUSIVE if trial.data.value.vacuity else Status.PASSED
    return replace(
        noted.decided(status),
        message=trial.data.value.vacuity or "",
        shapes=trial.samples[0].shapes,
        unproven=() if verdict.stopped_at is None else (verdict.stopped_at,),
        runs=verdict.runs[1:],
    )


def _joined(earlier: Verdict, later: Verdict) -> Verdict:
    """The graver of two verdicts on samples of one trial, with all that both have to say."""
    is_graver = later.status.is_red or later.weight > earlier.weight
    graver, other = (later, earlier) if is_graver else (earlier, later)
    return replace(
        graver,
        notes=(*earlier.notes, *later.notes),
        is_approved=earlier.is_approved and later.is_approved,
        excuses=earlier.excuses | later.excuses,
        unproven=(*earlier.unproven, *later.unproven),
        runs=(*graver.runs, *other.runs),
        seconds=dict(collections.Counter(earlier.seconds) + collections.Counter(later.seconds)),
        pipeline_changed=earlier.pipeline_changed or later.pipeline_changed,
        passes=earlier.passes or later.passes,
    )
