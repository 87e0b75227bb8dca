"""Timing a case that has passed, and holding it to its time in the baseline."""

import hashlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from pytest_tvm.core.case import Case
from pytest_tvm.core.device import DeviceError
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import Measure
from pytest_tvm.core.known import Known
from pytest_tvm.core.latency import (
    Latency,
    Timing,
    compare,
    describe_change,
    figure,
)
from pytest_tvm.core.result import Fault, Result, Status
from pytest_tvm.core.rival import Rival
from pytest_tvm.core.symptom import Died, Symptom
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge

#: For the first measurement, and for each that must confirm a change.
_SECONDS = (0.3, 0.6, 1.2, 1.2)
_CONFIRMED = 3
_DEATHS = {
    "crash": "onnxruntime crashed during the measurement",
    "timeout": "the measurement took longer than --tvm-timeout",
    "memory": "the measurement took more than --tvm-memory",
}


class Timer:
    """Adds its latency to a passing result, and makes it `slower` if it is."""

    def __init__(self, judge: Judge, *, keeps_tuning: bool) -> None:
        self._judge = judge
        self._keeps_tuning = keeps_tuning

    def timed(
        self, result: Result, trial: Trial, case: Case, known: Known | None, rival: Rival | None
    ) -> Result:
        if case.is_example or not case.wants.timing:  # no report lists each of these
            return result
        if trial.toolchain.only_compiles:
            return _untimed(result, "nothing runs with --tvm-device=none")
        began, model = time.perf_counter(), result.model_sha256
        old = known.timing if known and not rival else None
        has_passed_there = result.other_build and result.other_build.status is Status.PASSED

        def earlier(job: Measure) -> Timing | None:
            """The baseline's time, or the other build's just before this one's is taken."""
            nonlocal old
            if rival and has_passed_there:
                there = self._measure(replace(job, trial=rival.taking(trial)), model)
                old = there.timing if isinstance(there, Latency) else None
            return old

        latency = self._confirmed(trial, model, earlier, case.slowdown)
        spent = round(time.perf_counter() - began, 4)
        times = {"measure": spent, "total": round(result.seconds["total"] + spent, 4)}
        result = structs.replace(result, seconds=result.seconds | times)
        if isinstance(latency, str):
            return _untimed(result, latency)
        if isinstance(latency, Finding):
            return _failed(result, latency)
        result = _noting(structs.replace(result, latency=latency), *self._caveats(trial.toolchain))
        if not (old and (latency.change or latency.doubt)):
            return result
        text = describe_change(old, latency.timing)
        if latency.change == "slower":
            return structs.replace(result, status=Status.SLOWER, message=text)
        if latency.change == "faster":
            return _noting(result, text)
        ratios = f"its ratio to onnxruntime was {figure(old.ratio)}, and is {figure(latency.ratio)}"
        return _noting(result, f"cannot tell whether it is slower: {latency.doubt}; {ratios}")

    def _confirmed(
        self, trial: Trial, model: str, earlier: Callable[[Measure], Timing | None], slowdown: float
    ) -> Latency | Finding | str:
        """A change counts once three measurements show it. One other may fall just short."""
        changes: list[str | None] = []
        for turn, seconds in enumerate(_SECONDS):
            # The second is in a fresh worker: where its memory lies can slow a whole process.
            job = Measure(trial, _threads(), seconds, alone=turn == 1)
            old, latency = earlier(job), self._measure(job, model)
            if not isinstance(latency, Latency) or not (old and latency.workload):
                return latency
            change, doubt = compare(old, latency.timing, slowdown)
            changes.append(change)
            is_near = compare(old, latency.timing, math.sqrt(slowdown))[0] == "slower"
            suspicion = "slower" if is_near else "faster" if change == "faster" else None
            misses = len(changes) - changes.count(suspicion)
            if suspicion and changes.count(suspicion) == _CONFIRMED:
                return structs.replace(latency, change=change)
            if not suspicion or misses > len(_SECONDS) - _CONFIRMED:
                break
        assert isinstance(latency, Latency)
        return structs.replace(latency, change=change, doubt=doubt) if doubt else latency

    def _measure(self, job: Measure, model: str) -> Latency | Finding | str:
        """As with any fault, it counts only if it shows in a worker that has run nothing else."""
        measured = self._measure_once(job, model)
        if isinstance(measured, Finding) and not job.alone:
            return self._measure_once(replace(job, alone=True), model)
        return measured

    def _measure_once(self, job: Measure, model: str) -> Latency | Finding | str:
        try:
            latency = self._judge.ask(job)
        except WorkerDiedError as error:
            death = error.death
            if death.kind == "crash" and death.position.in_tvm:
                symptom = Symptom(Status.CRASH, Died(death.position.stage, death.how))
                return Finding(symptom, death.how, job.trial, death.position)
            return _DEATHS[death.kind]
        except DeviceError:
            raise
        except UsageError as error:
            return str(error)
        except NoVerdictError as error:
            return error.verdict.message
        if not isinstance(latency, Latency):
            return latency
        toolchain = job.trial.toolchain
        device = str(replace(toolchain.place, port=0))  # a server may get another port each night
        facts = repr((model, device, latency.workload)).encode()
        is_chance = toolchain.device == "qemu" or (toolchain.steps.tunes and not self._keeps_tuning)
        return structs.replace(
            latency, workload="" if is_chance else hashlib.sha256(facts).hexdigest()[:8]
        )

    def _caveats(self, toolchain: Toolchain) -> list[str]:
        caveats = []
        if toolchain.device == "qemu":
            caveats.append("its time is the emulator's: it means little, and no baseline holds it")
        elif toolchain.device != "local":
            caveats.append("TVM was timed on the device with its own threads, onnxruntime here")
        if toolchain.steps.tunes and not self._keeps_tuning:
            caveats.append("each tuning gives another time, so a baseline needs --tvm-cache for it")
        return caveats


def without_time(result: Result, case: Case) -> Result:
    """Says why a case that was to be timed never came to that."""
    if case.is_example or not case.wants.timing or result.status is Status.UNCHANGED:
        return result
    reason = "only a case that passes is timed"
    if result.status.is_green:
        reason = "an explored case has no one set of inputs"
    return structs.replace(result, untimed=reason)


def _failed(result: Result, finding: Finding) -> Result:
    """A script runs a model once, so this fault has its cause at once, and no reproducer."""
    status, cause = finding.status, f"measure-{finding.status}"
    stage = finding.position.stage
    message = f"{finding.message} in the {stage} for --tvm-measure, after a run that was right"
    fault = Fault(
        status=status, message=message, stage="measure", gravity=finding.gravity, cause=cause
    )
    return structs.replace(
        result,
        status=status,
        message=message,
        stage=fault.stage,
        gravity=fault.gravity,
        cause=cause,
        findings=[fault],
        log=finding.log,
    )


def _threads() -> int:
    """One, unless the user asks: the time on several depends on what else the machine does."""
    asked = os.environ.get("TVM_NUM_THREADS", "").strip()
    return max(1, int(asked)) if asked.isdecimal() else 1


def _untimed(result: Result, reason: str) -> Result:
    return _noting(structs.replace(result, untimed=reason), f"not timed: {reason}")


def _noting(result: Result, *notes: str) -> Result:
    return structs.replace(result, notes=[*result.notes, *notes])
