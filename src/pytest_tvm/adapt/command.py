"""`pytest-tvm adapt`: from a model that TVM does not run to a verified file that it does."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_tvm.adapt import summary
from pytest_tvm.adapt.figures import figures_of
from pytest_tvm.adapt.outcome import Blocked, Figures, Outcome, Unverifiable, Written
from pytest_tvm.adapt.output import Output
from pytest_tvm.adapt.ranges import beyond_the_original, verified_ranges
from pytest_tvm.adapt.search import Attempt, RewriteSearch
from pytest_tvm.adapt.tasks import Task, only_task
from pytest_tvm.core.activity import each_new_text
from pytest_tvm.core.case import Case, ShapeSet
from pytest_tvm.core.errors import InvalidModelError, UsageError
from pytest_tvm.core.jobs import CheckToolchain, Prepare
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import Progress, listed
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.trial import store
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.isolation.client import Worker, WorkerDiedError
from pytest_tvm.isolation.machine import Machine, cores_each
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.judging.downloaded_tolerance import held_to, noting_downloaded_tolerance
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.signature import signature_of
from pytest_tvm.zoo.settings import Layer

#: If the written file fails on fresh inputs, the search starts again with those too.
_ROUNDS = 3


def adapt(
    sources: Sequence[str],
    out: Path,
    options: Sequence[Layer],
    *,
    freeze: bool,
    force: bool,
    progress: Progress,
) -> tuple[bool, str]:
    """Adapts the one model of `sources`. Gives whether a file was written, and what to say."""
    with tempfile.TemporaryDirectory() as scratch:
        task = only_task(sources, options, Path(scratch), progress)
        output = checked_output(task, out, freeze=freeze, force=force)
        with started_judge(Path(scratch), progress) as judge:
            outcome = adapt_model(judge, task, output, freeze=freeze)
            return isinstance(outcome, Written), summary.told(task, outcome)


def checked_output(task: Task, out: Path, *, freeze: bool, force: bool) -> Output:
    """Raises UsageError for all that can be refused before TVM is started."""
    if task.case.settled:
        raise UsageError(f"{task.name}: {task.case.settled[1]}")
    output = Output(out, task.case.path, task.origin, force)
    try:
        output.refuse_unsafe()
    except InvalidModelError as error:
        raise UsageError(f"{task.name}: {error}") from None
    if freeze and (varied := _varied_dims(task.case)):
        raise UsageError(f"--freeze needs one size for each dim, but {listed(varied)} has more.")
    return output


def adapt_model(
    judge: Judge, task: Task, output: Output, *, freeze: bool, with_figures: bool = False
) -> Outcome:
    """Searches, verifies and writes. The outcome's trials lie in `trials_folder`."""
    case = task.case
    check_toolchain(judge, case.toolchain)
    with output.staging_folder() as staging:
        adapter = _Adapter(judge, case, output, staging, keep_runs=with_figures)
        try:
            found = adapter.run(freeze=freeze)
        except NoVerdictError as error:
            if error.verdict.status is Status.INVALID_MODEL:
                raise UsageError(f"{task.name}: {error.verdict.message}") from None
            return Unverifiable(error.verdict)
        if found is None:
            return Blocked(adapter.attempts)
        figures = figures_of(judge, found) if with_figures else Figures()
        limits = beyond_the_original(judge, found.trial, trials_folder(judge, case))
        ranges = verified_ranges(found)
        files = output.publish(staging, {} if case.toolchain.only_compiles else ranges)
        return Written(files, found, ranges, limits, figures)


def trials_folder(judge: Judge, case: Case) -> Path:
    return judge.scratch / f"adapt-{hashlib.sha256(case.label.encode()).hexdigest()[:16]}"


@contextlib.contextmanager
def started_judge(scratch: Path, progress: Progress) -> Iterator[Judge]:
    with contextlib.closing(Worker(Path.cwd(), cores_each(1))) as worker:
        pool = Pool(worker, Machine(scratch / "machine", 1), Path.cwd(), each_new_text(progress))
        with contextlib.closing(pool):
            if warning := worker.warning:
                progress(f"warning: {warning}")
            yield Judge(pool)


def check_toolchain(judge: Judge, toolchain: Toolchain) -> None:
    """Raises UsageError if this machine cannot verify a model with it."""
    try:
        reason = judge.ask(CheckToolchain(toolchain))
    except WorkerDiedError as died:
        reason = f"loading the target crashed: {died.log}"
    if reason:
        raise UsageError(f"Nothing could be verified here: {reason}")


def _varied_dims(case: Case) -> list[str]:
    """Those that were given several sizes or a range, which must therefore stay symbolic."""
    signature, sizes = signature_of(load_model(case.path)), dict[str, set[int]]()
    for each in case.shape_sets:
        given = signature.sizes_in(each.shapes) | {dim: {n} for dim, n in each.dims.items()}
        for dim, more in given.items():
            sizes.setdefault(dim, set()).update(more)
    ranges = [dim for dim, each in case.shape_sets[0].ranges.items() if each.low != each.high]
    return ranges + [d for d, each in sizes.items() if len(each) > 1 and len(case.shape_sets) > 1]


class _Adapter:
    """Searches, writes the result to `staging`, and verifies that file."""

    def __init__(
        self, judge: Judge, case: Case, output: Output, staging: Path, *, keep_runs: bool
    ) -> None:
        self._keep_runs = keep_runs
        self._judge = judge
        self._case = case
        self._output = output
        self._staging = staging
        self._scratch = trials_folder(judge, case)
        # A dim's one size is for freezing it. If it stays symbolic, its edges must work too.
        first, varied = case.shape_sets[0], _varied_dims(case)
        listed = dict.fromkeys((dim for dim in varied if dim not in first.ranges), 0)
        opened = replace(case, shape_sets=(ShapeSet(listed, ranges=first.ranges),))
        self._search = RewriteSearch(judge, opened, self._scratch, judge.tell, preferred=first.dims)

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        return self._search.attempts

    def run(self, *, freeze: bool) -> Attempt | None:
        self._judge.tell("finding inputs, and running onnxruntime")
        trial = self._judge.make(
            Prepare(self._case, self._scratch, keeps_defaults=True, needs_reference=True)
        )
        search, at = self._search, trial.samples[0]
        start = Attempt(trial)
        if freeze:
            start = search.frozen(trial, at, signature_of(trial.model.value).dims)
        start = replace(start, trial=search.resampled(start))
        for number in range(_ROUNDS):
            self._judge.tell("trying the model as it is" if not freeze else "trying frozen dims")
            start = search.examined(start)
            found: Attempt | None = start
            if not start.works:
                found = search.mend(start, at, _varied_dims(self._case))
            if found is None:
                return None
            found = search.without_needless_steps(start, found, at)
            verified = self._verified(found, seed=2 + number)
            if verified.works:
                return verified
            if not verified.verdict.finding:
                return None
            failing = verified.verdict.finding.whole_sample
            usual = [each for each in start.trial.samples if not each.edge]
            samples = [*usual, failing, *(each for each in start.trial.samples if each.edge)]
            data = store(replace(start.trial.data.value, samples=samples), self._scratch)
            start = replace(start, trial=replace(start.trial, data=data))
        return None

    def _verified(self, found: Attempt, seed: int) -> Attempt:
        self._judge.tell("verifying the written file on fresh inputs")
        staged = self._output.stage(found.trial.model.value, self._staging)
        written = store(load_model(staged), self._scratch / f"written-{seed}")
        trial = replace(self._search.resampled(found, seed, is_thorough=True), model=written)
        verified = self._search.examined(replace(found, trial=trial), keep_runs=self._keep_runs)
        verdict = noting_downloaded_tolerance(
            self._case, verified.verdict, lambda case: self._judge.examine(held_to(trial, case))
        )
        return replace(verified, verdict=verdict)
