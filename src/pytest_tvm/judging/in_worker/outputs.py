"""Running a trial's samples through TVM, and comparing the outputs."""

from dataclasses import replace

from pytest_tvm.backends.builds import Builds
from pytest_tvm.backends.compiler import Compilation
from pytest_tvm.backends.devices.watching import Watch
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.case import Values
from pytest_tvm.core.jobs import RunTrial
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Difference, PassCounts, Status
from pytest_tvm.core.trial import Sample
from pytest_tvm.core.verdict import Verdict, verdict_of
from pytest_tvm.judging.in_worker.comparison import judge_sample, mismatch_of
from pytest_tvm.judging.in_worker.errors import finding_for
from pytest_tvm.models.compare import (
    as_array_like,
    name_outputs,
)


def run(job: RunTrial, builds: Builds) -> Verdict:
    trial = job.trial
    model, data = trial.model.value, trial.data.value
    verdict = Verdict(Status.PASSED, shapes=data.samples[0].shapes)
    shared_before, was_changed = builds.shared, None
    passes: PassCounts = {}
    runs: list[tuple[Sample, Values]] = []
    notes = [] if trial.toolchain.only_compiles else [*data.notes, *data.size_notes]
    for index, sample in list(enumerate(data.samples))[job.first :]:
        marker.sample(index)
        actual: Values = {}
        try:
            if job.until == "import":
                Compilation(trial.toolchain).load(model, trial.frozen_shapes(sample))
                continue
            build = builds.get(trial, sample)
            was_changed = was_changed or build.source.was_changed
            passes = _most_changing(passes, build.source.passes)
            notes += build.source.notes
            if trial.toolchain.only_compiles or job.until == "compile":
                verdict = replace(verdict, status=Status.COMPILED)
                continue
            watch = Watch(names_kernels=job.watch_kernels, sketches=job.looks_inside)
            returned = build.run(trial, index, watch)
        except TvmError as raised:
            passes = _most_changing(passes, raised.passes)
            each = verdict_of(finding_for(raised.error, trial))
        else:
            marker.stage("compare")
            if isinstance(named := name_outputs(model, returned), Difference):
                each = mismatch_of([named], trial)
            else:
                actual = {n: as_array_like(sample.expected.get(n), v) for n, v in named.items()}
                each = judge_sample(trial, sample, actual)
        runs.append((sample, actual))
        notes += each.notes
        if each.status is not Status.PASSED:
            verdict = replace(each, stopped_at=index)
            runs = [runs[-1], *runs[:-1]]
            break
    if verdict.status is Status.PASSED and data.vacuity:
        verdict = replace(verdict, status=Status.INCONCLUSIVE, message=data.vacuity)
    return replace(
        verdict,
        notes=tuple(notes),
        caveats=tuple(data.caveats),
        pipeline_changed=was_changed,
        passes=passes,
        shared_build=builds.shared > shared_before and not verdict.finding,
        runs=tuple(runs) if job.keep_runs else (),
    )


def _most_changing(*builds: PassCounts) -> PassCounts:
    """A case counts once, though each of its frozen shapes has a build."""
    return max(builds, key=lambda counts: (sum(it.changed for it in counts.values()), len(counts)))
