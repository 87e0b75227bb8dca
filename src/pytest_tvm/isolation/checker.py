"""Checking cases through a warm worker, without letting one case affect another's verdict."""

import re
from dataclasses import replace
from typing import Any

from pytest_tvm.core.case import BUILT_IN_PIPELINES, Case, Outcome, Symptom
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.isolation.client import Worker, WorkerDiedError
from pytest_tvm.isolation.processes import GB, usable_memory
from pytest_tvm.isolation.protocol import Death

FLAKY_NOTE = "the fault is flaky: it does not show in every run"
#: Between models, a worker is replaced once it has grown or worked this much.
_RETIRE_AT_BYTES, _RETIRE_AT_JOBS = GB, 250
_STAGE_PHRASES = {
    "load": "while loading the model",
    "reference": "in onnxruntime",
    "convert": "while converting the opset",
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
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._memory = usable_memory()
        self._last: Case | None = None

    def examine(self, case: Case, *, keep_runs: bool = False) -> Outcome:
        """The verdict. A failure counts only if it shows in a worker that has done nothing else."""
        self._retire_if_due(case)
        was_fresh = not self.worker.jobs_run
        outcome, died = self._check(case, keep_runs=keep_runs)
        if not (outcome.status.is_fault or died):
            return outcome
        lacks_kernel = outcome.status is Status.CRASH and outcome.position.stage == "run"
        if not was_fresh or lacks_kernel:
            outcome = self._confirm(case, outcome, was_fresh, lacks_kernel, keep_runs)
        if outcome.status is Status.MISMATCH:
            outcome = self._judge(case, outcome, with_opinion=True)
        if outcome.status is not Status.PASSED:
            self.worker.retire()
        return outcome

    def probe(self, case: Case, *, like: Symptom | None = None, keep_runs: bool = False) -> Outcome:
        """A quick, unconfirmed verdict. With `like`, only enough to tell if it is that fault."""
        status = like and like.status
        outcome, _ = self._check(
            case,
            import_only=status in (Status.UNSUPPORTED, Status.IMPORT_ERROR),
            watch_kernels=status is Status.CRASH,
            keep_runs=keep_runs,
        )
        ran_wrongly = outcome.status.is_fault and outcome.position.stage in ("run", "compare")
        if outcome.status is Status.MISMATCH and status in (None, Status.MISMATCH):
            outcome = self._judge(case, outcome, with_opinion=False)
        if ran_wrongly and outcome.status.is_fault:  # it may have written out of bounds
            self.worker.retire()
        return outcome

    def call(self, job: str, case: Case, *args: Any, **kwargs: Any) -> Any:
        """Run a job whose first argument is the case, within that case's limits."""
        memory = self._limit(case)
        return self.worker.call(job, case, *args, seconds=case.timeout, memory=memory, **kwargs)

    def call_plain(self, job: str, *args: Any, seconds: float = 300) -> Any:
        return self.worker.call(job, *args, seconds=seconds, memory=self._memory)

    def _limit(self, case: Case) -> int:
        return int(case.memory * GB) if case.memory else self._memory

    def _retire_if_due(self, case: Case) -> None:
        last, self._last = self._last, case
        if last is None:
            return
        worker = self.worker
        is_worn = worker.resident_bytes > _RETIRE_AT_BYTES or worker.jobs_run > _RETIRE_AT_JOBS
        # A user's pipeline may have patched TVM.
        is_tainted = last.pipeline != case.pipeline and last.pipeline not in BUILT_IN_PIPELINES
        if is_tainted or (is_worn and last.source != case.source):
            worker.retire()

    def _confirm(
        self, case: Case, first: Outcome, was_fresh: bool, watch_kernels: bool, keep_runs: bool
    ) -> Outcome:
        def again() -> Outcome:
            self.worker.retire()
            return self._check(case, watch_kernels=watch_kernels, keep_runs=keep_runs)[0]

        second = again()
        if second.status is not Status.PASSED:
            return second
        third = first if was_fresh else again()
        if third.status.is_fault:
            return replace(third, notes=(*third.notes, FLAKY_NOTE))
        note = (
            f"it gave {first.status} in a worker that had run other cases, then passed twice alone"
        )
        return replace(second, notes=(*second.notes, note))

    def _check(self, case: Case, **options: bool) -> tuple[Outcome, bool]:
        try:
            outcome: Outcome = self.call("check", case, **options)
        except WorkerDiedError as error:
            outcome = self._after_death(case, error.death, error.log)
            return replace(outcome, seconds=error.death.seconds), True
        if outcome.status.is_fault:
            log = "\n".join(filter(None, [_tidy(self.worker.log), outcome.log]))
            outcome = replace(outcome, log=log)
        return outcome, False

    def _judge(self, case: Case, outcome: Outcome, *, with_opinion: bool) -> Outcome:
        try:
            bare = replace(outcome, runs=())
            judged: Outcome = self.call("judge", case, bare, with_opinion=with_opinion)
        except WorkerDiedError:
            note = "the search for the first wrong node crashed or hit a limit"
            return replace(outcome, notes=(*outcome.notes, note))
        return replace(judged, runs=outcome.runs)

    def _after_death(self, case: Case, death: Death, log: str) -> Outcome:
        position = death.position
        if position.stage == "compare" and death.kind == "crash":  # TVM damaged the heap
            position = replace(position, stage="run")
        status, what = {
            "crash": (Status.CRASH, death.how),
            "timeout": (Status.TIMEOUT, f"over {case.timeout:g} s (--tvm-timeout)"),
            "memory": (
                Status.OUT_OF_MEMORY,
                f"over {self._limit(case) / GB:.3g} GB (--tvm-memory)",
            ),
        }[death.kind]
        message = f"{what} {_STAGE_PHRASES[position.stage]}"
        if not position.in_tvm:
            is_limit = position.stage == "load" and death.kind != "crash"
            status = Status.NO_REFERENCE if is_limit else _NOT_TVMS_FAULT[position.stage]
            return Outcome(status, message, log=_tidy(log))
        if death.how == "SIGILL" and re.search("mcpu|mattr", case.target):
            return Outcome(Status.SKIPPED, "this CPU lacks instructions that the target uses")
        step, culprit = position.step, None
        if position.stage == "compile":
            message += f", in pass {step}" if step else ", in code generation"
            step = step or "codegen"
            culprit = Culprit(pass_name=step)
        elif step:
            message += f" {step}"
            # Fused names depend on the neighbours, and a builtin crashes on earlier damage.
            step = None if step.startswith(("fused_", "vm.")) else step.rstrip("0123456789")
        # Where a limit strikes is chance.
        detail = (
            f"{death.how} in {position.stage} {step}" if death.kind == "crash" else position.stage
        )
        symptom = Symptom(status, detail)
        return Outcome(
            status, message, position=position, symptom=symptom, culprit=culprit, log=_tidy(log)
        )


def _tidy(log: str) -> str:
    """Native stderr, without the interpreter's frames and TVM's routine chatter."""
    noise = re.compile(
        r"BlockBuilder destroyed|Error converting operator|^\s*$|"
        r'File "(<unknown>|\S*(Objects|Python|Modules|sysdeps)/\S*)"|in _?(Py[A-Z_]|pymain)'
    )
    lines = (line[:300] for line in log.splitlines() if not noise.search(line))
    return "\n".join(list(dict.fromkeys(lines))[-25:])
