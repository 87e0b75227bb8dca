"""Timing a trial in TVM and in onnxruntime."""

import hashlib
import sys
import time
from collections.abc import Callable

from msgspec import structs

from pytest_tvm.backends import onnxruntime_session
from pytest_tvm.backends.builds import Builds
from pytest_tvm.backends.compiler import Program
from pytest_tvm.backends.devices.local import local_device
from pytest_tvm.backends.internals import tvm_threads
from pytest_tvm.backends.onnxruntime_session import RefusalError, Session
from pytest_tvm.backends.targets import is_cpu, make_target, unused_mcpu
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.case import Values
from pytest_tvm.core.cpu import cpu_name
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import Measure
from pytest_tvm.core.latency import KernelShare, Latency
from pytest_tvm.core.marker import marker
from pytest_tvm.judging.in_worker.errors import finding_for
from pytest_tvm.worker.kernel_nodes import nodes_by_kernel

#: Runs a model twice, and gives the seconds of the second run.
Stopwatch = Callable[[], float]

#: A slow model gets fewer runs than `_LEAST_RUNS` once it has had this long.
_PATIENCE_SECONDS = 10
_LEAST_RUNS = 7
#: A run that is shorter than this often fits between two interruptions.
_TIME_SLICE_SECONDS = 0.001
_LISTED_KERNELS, _LEAST_SHARE = 10, 0.01


def measure(job: Measure, builds: Builds) -> Latency | Finding | str:
    """The times on the trial's first sample, TVM's error on running again, or why it is untimed."""
    trial, sample = job.trial, job.trial.samples[0]
    try:
        marker.stage("reference")
        session = Session(trial.original.value, optimise=True, timed_threads=job.threads)
        build = builds.get(trial, sample)
        marker.stage("run")
        with tvm_threads(job.threads):
            with build.program.stopwatch(sample.feed) as stopwatch:
                stopwatches = {"run": stopwatch, "reference": session.stopwatch(sample.feed)}
                tvm, ort = _interleave(stopwatches, job.seconds)
            marker.stage("run")
            slowest = _slowest(build.program, sample.feed, runs=1 + int(job.seconds / 4 / tvm))
        sighted = build.sighted(trial, 0) if slowest else None
    except RefusalError as error:
        return f"an optimised onnxruntime cannot run it: {error}"
    except TvmError as raised:
        return finding_for(raised.error, trial)
    marker.stage("reference")
    nodes = nodes_by_kernel(trial.model.value, sample, sighted) if sighted else {}
    module = build.source.transformed
    tuning = module.script() if trial.toolchain.steps.tunes and module is not None else ""
    target = make_target(trial.toolchain)
    is_local_gpu = not (is_cpu(target) or trial.toolchain.place.is_remote)
    gpu = local_device(target).device_name if is_local_gpu else ""
    return Latency(
        tvm_ms=_rounded(1000 * tvm),
        onnxruntime_ms=_rounded(1000 * ort),
        ratio=_rounded(tvm / ort),
        threads=job.threads,
        slowest=[structs.replace(each, nodes=nodes.get(each.kernel, [])) for each in slowest],
        cpu=cpu_name(),
        unused_mcpu="" if trial.toolchain.place.is_remote else unused_mcpu(target),
        onnxruntime=onnxruntime_session.version(),
        workload=hashlib.sha256(repr((sample.shapes, tuning, gpu)).encode()).hexdigest(),
    )


def _interleave(stopwatches: dict[str, Stopwatch], seconds: float) -> list[float]:
    """Each one's time. They take turns, so that all meet the same machine. The keys are stages."""

    def turn(stage: str) -> float:
        marker.stage(stage)
        return _undisturbed(stopwatches[stage])

    began, patience = time.monotonic(), min(_PATIENCE_SECONDS, marker.seconds_left / 4)
    rounds: list[list[float]] = []
    while True:
        rounds.append(list(map(turn, stopwatches)))
        spent = time.monotonic() - began
        if spent >= (seconds if len(rounds) >= _LEAST_RUNS else patience):
            break
    # Noise only adds time. But the very least may be a slip of the CPU clock.
    rank = 1 if len(rounds) >= _LEAST_RUNS else 0
    return [max(sorted(times)[rank], 1e-9) for times in zip(*rounds, strict=True)]


def _undisturbed(stopwatch: Stopwatch) -> float:
    """A run's seconds, without those in which another process had the core."""
    if sys.platform != "linux":
        return stopwatch()
    from resource import RUSAGE_THREAD, getrusage

    before, cpu_before = getrusage(RUSAGE_THREAD), time.thread_time()
    seconds = stopwatch()
    cpu, after = (time.thread_time() - cpu_before) / 2, getrusage(RUSAGE_THREAD)
    # CPU time misses what a run waits for of its own accord, such as a device.
    has_waited, was_interrupted = (
        after.ru_nvcsw > before.ru_nvcsw,
        after.ru_nivcsw > before.ru_nivcsw,
    )
    is_cpu_truer = was_interrupted and not has_waited and cpu > _TIME_SLICE_SECONDS
    return min(seconds, cpu) if is_cpu_truer else seconds


def _slowest(program: Program, feed: Values, runs: int) -> list[KernelShare]:
    profiles = [program.kernel_seconds(feed) for _ in range(min(max(runs, 2), 20))]
    # The VM's own steps take less time than it takes to clock them.
    names = [name for name in profiles[0] if not name.startswith("vm.builtin.")]
    least = {name: min(each.get(name, 0) for each in profiles) for name in names}
    total = sum(least.values())
    return [
        KernelShare(name, round(least[name] / total, 3))
        for name in sorted(names, key=lambda name: -least[name])[:_LISTED_KERNELS]
        if least[name] > _LEAST_SHARE * total
    ]


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")
