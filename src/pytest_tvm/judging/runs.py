"""Running trials in a warm worker, without letting one affect another's verdict."""

import collections
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pytest_tvm.core.case import Limits
from pytest_tvm.core.finding import Finding, Symptom
from pytest_tvm.core.jobs import Job, Judge, Rewrite, RunTrial
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.rewrites import RewriteStep
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import NoVerdictError, Verdict, verdict_of
from pytest_tvm.isolation.client import Worker, WorkerDiedError
from pytest_tvm.isolation.processes import GB, memory_bytes
from pytest_tvm.isolation.protocol import Death

#: Has the last word on the verdict on some of a trial's samples.
Review = Callable[[Verdict], Verdict]

FLAKY_NOTE = "the fault is flaky: it does not show in every run"
_STAGE_PHRASES = {
    "load": "while loading the model",
    "reference": "in onnxruntime",
    "convert": "while rewriting the model or converting its opset",
    "import": "while importing",
    "compile": "while compiling",
    "run": "while running",
    "compare": "while comparing the outputs",
}
_NOT_TVMS_FAULT = {
    "load": Status.INVALID_MODEL,
    "reference": Status.NO_REFERENCE,
    "convert": Status.UNCONVERTIBLE,
    "compare": Status.INCONCLUSIVE,
}


class Checker:
    """Turns whatever happens to a worker into a verdict, and confirms each failure."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._last_judged: tuple[Finding, Verdict] | None = None

    def make(self, job: Job[Trial]) -> Trial:
        """Raises NoVerdictError if no trial comes of it, as when onnxruntime crashes."""
        was_fresh = self.worker.will_be_fresh_for(job)
        try:
            return self.worker.run(job)
        except WorkerDiedError as error:
            if not was_fresh:  # an earlier kernel may have done the damage
                return self.make(job)
            raise self._not_tvms(error.death, job.limits) from None

    def examine(
        self, trial: Trial, review: Review | None = None, *, keep_runs: bool = False
    ) -> Verdict:
        """A failure counts only if it shows in a worker in which TVM has run nothing else."""
        job = RunTrial(trial, keep_runs=keep_runs or bool(review))
        was_alone = self.worker.will_be_fresh_for(job)
        first = self._all_samples(job, review)
        finding = first.finding
        lacks_kernel = bool(
            finding and first.status is Status.CRASH and finding.position.stage == "run"
        )
        if lacks_kernel and trial.toolchain.place.is_remote:  # its runner has tried twice
            return first
        has_failed = not finding.cause if finding else bool(first.log)
        if not has_failed or (was_alone and not lacks_kernel):
            return first
        job = replace(job, alone=True, watch_kernels=lacks_kernel)
        second = self._all_samples(job, review)
        if not second.status.is_green:
            return second
        third = first if was_alone else self._all_samples(job, review)
        if third.finding:
            return third.charging(third.finding.noting(FLAKY_NOTE))
        return second.noting(
            f"it gave {first.status} in a worker that had run other cases, then passed twice alone"
        )

    def probe(
        self, trial: Trial, review: Review | None = None, *, like: Status | None = None
    ) -> Verdict:
        """A quick, unconfirmed verdict. With `like`, only enough to tell if it has that status."""
        job = RunTrial(
            trial, is_probe=True, watch_kernels=like is Status.CRASH, keep_runs=bool(review)
        )
        if like in (Status.UNSUPPORTED, Status.IMPORT_ERROR):
            job = replace(job, until="import")
        return self._all_samples(job, review)

    def _all_samples(self, job: RunTrial, review: Review | None) -> Verdict:
        """Go on past each sample that differs without a fault, so that it excuses no other."""
        verdict = None
        while True:
            ran = self._run(job)
            part = self._judge(ran)
            part = review(part) if review else part
            verdict = _joined(verdict, part) if verdict else part
            if part.status.is_red or ran.next_sample is None:
                break
            job = replace(job, first=ran.next_sample, alone=False)
        caveats = verdict.caveats if verdict.status is Status.PASSED else ()
        # Samples repeat a note, with their own figures in brackets.
        notes = {note.partition(" (")[0]: note for note in (*verdict.notes, *caveats)}
        return replace(verdict, notes=tuple(notes.values()))

    def _run(self, job: RunTrial) -> Verdict:
        try:
            verdict = self.worker.run(job)
        except WorkerDiedError as error:
            verdict = self._after_death(job.trial, error.death)
        except NoVerdictError as error:
            verdict = error.verdict
        if finding := verdict.finding:
            log = "\n".join(filter(None, [_tidy(self.worker.reply.log), finding.log]))
            verdict = verdict.charging(replace(finding, log=log))
        return replace(verdict, seconds=self.worker.reply.seconds)

    def _judge(self, verdict: Verdict) -> Verdict:
        finding = verdict.finding
        if verdict.status is not Status.MISMATCH or not finding:
            return verdict
        # Confirming a mismatch mostly gives the very same one.
        if not self._last_judged or self._last_judged[0] != finding:
            try:
                self._last_judged = finding, self.worker.run(Judge(finding))
            except WorkerDiedError:
                note = "the search for the first wrong node crashed or hit a limit"
                return verdict.charging(finding.noting(note))
        judged = self._last_judged[1]
        if judged.finding:  # its worker is spent, and each later one would import the witness
            self.worker.preload("onnx.reference.ops")
        verdict = verdict.noting(*judged.notes)
        return replace(
            verdict, status=judged.status, message=judged.message, finding=judged.finding
        )

    def _describe(self, death: Death, limits: Limits) -> str:
        what = {
            "crash": death.how,
            "timeout": f"over {limits.seconds:g} s (--tvm-timeout)",
            "memory": f"over {memory_bytes(limits) / GB:.3g} GB (--tvm-memory)",
        }[death.kind]
        return f"{what} {_STAGE_PHRASES[death.position.stage]}"

    def _not_tvms(self, death: Death, limits: Limits) -> NoVerdictError:
        is_limit = death.position.stage == "load" and death.kind != "crash"
        status = Status.NO_REFERENCE if is_limit else _NOT_TVMS_FAULT[death.position.stage]
        message = self._describe(death, limits)
        return NoVerdictError(status, message, _tidy(self.worker.reply.log) or message)

    def _after_death(self, trial: Trial, death: Death) -> Verdict:
        if death.position.stage == "compare" and death.kind == "crash":  # TVM damaged the heap
            death = replace(death, position=replace(death.position, stage="run"))
        position = death.position
        if not position.in_tvm:
            return self._not_tvms(death, trial.limits).verdict
        message, step, culprit = self._describe(death, trial.limits), position.step, Culprit()
        if position.stage == "compile":
            message += f", in pass {step}" if step else ", in code generation"
            step = step or "codegen"
            culprit = Culprit(pass_name=step)
        elif step:
            message += f" {step}"
            # Fused names depend on the neighbours, and a builtin crashes on earlier damage.
            step = None if step.startswith(("fused_", "vm.")) else step.rstrip("0123456789")
        symptom = {
            "crash": Symptom(Status.CRASH, f"{death.how} in {position.stage} {step}"),
            # Which pass or kernel a limit strikes in is chance.
            "timeout": Symptom(Status.TIMEOUT, position.stage),
            "memory": Symptom(Status.OUT_OF_MEMORY, position.stage),
        }[death.kind]
        return verdict_of(Finding(symptom, message, trial, position, culprit))


def _joined(earlier: Verdict, later: Verdict) -> Verdict:
    """The graver of two verdicts on samples of one trial, with all that both have to say."""
    is_graver = later.status.is_red or (earlier.status is Status.PASSED and later.status.is_skip)
    graver, other = (later, earlier) if is_graver else (earlier, later)
    return replace(
        graver,
        notes=(*earlier.notes, *later.notes),
        runs=(*graver.runs, *other.runs),
        seconds=dict(collections.Counter(earlier.seconds) + collections.Counter(later.seconds)),
        pipeline_changed=earlier.pipeline_changed or later.pipeline_changed,
    )


def _tidy(log: str) -> str:
    """Native stderr, without the interpreter's frames and TVM's routine chatter."""
    noise = re.compile(
        r"BlockBuilder destroyed|Error converting operator|Metadata omitted|^\s*$|"
        r'File "(<unknown>|\S*(Objects|Python|Modules|sysdeps)/\S*)"|in _?(Py[A-Z_]|pymain)'
    )
    lines = (line[:300] for line in log.splitlines() if not noise.search(line))
    return "\n".join(list(dict.fromkeys(lines))[-25:])


def make_rewritten(checker: Checker, trial: Trial, folder: Path, step: RewriteStep) -> Trial:
    """Raises NoVerdictError if the rewrite fails, or changes the results."""
    for module in step.rewriter.slow_imports:
        checker.worker.preload(module)
    return checker.make(Rewrite(trial, folder, step))
