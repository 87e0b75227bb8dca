"""`pytest-tvm adapt`: from a model that TVM does not run to a verified file that it does."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_tvm.adapt import summary
from pytest_tvm.adapt.adapter import Adapter, varied_dims
from pytest_tvm.adapt.destination import Destination
from pytest_tvm.adapt.figures import figures_of
from pytest_tvm.adapt.outcome import Blocked, Figures, Outcome, Unverifiable, Written
from pytest_tvm.adapt.output import Output
from pytest_tvm.adapt.ranges import beyond_the_original, verified_ranges
from pytest_tvm.adapt.tasks import Task, only_task
from pytest_tvm.core.activity import each_new_text
from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import InvalidModelError, UsageError
from pytest_tvm.core.jobs import CheckToolchain
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import Progress, listed
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.isolation.client import Worker, WorkerDiedError
from pytest_tvm.isolation.machine import Machine, cores_each
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.judging.judge import Judge
from pytest_tvm.zoo.settings import Layer


@dataclass(frozen=True)
class Flags:
    """The command's switches, by their names."""

    freeze: bool = False
    force: bool = False
    split: bool = False


def adapt(
    sources: Sequence[str], out: Path, options: Sequence[Layer], flags: Flags, progress: Progress
) -> tuple[bool, str]:
    """Adapts the one model of `sources`. Gives whether a file was written, and what to say."""
    with tempfile.TemporaryDirectory() as scratch:
        task = only_task(sources, options, Path(scratch), progress)
        destination = checked_destination(task, out, flags)
        with started_judge(Path(scratch), progress) as judge:
            outcome = adapt_model(judge, task, destination, flags)
            return isinstance(outcome, Written), summary.told(task, outcome)


def checked_destination(task: Task, out: Path, flags: Flags) -> Destination:
    """Raises UsageError for all that can be refused before TVM is started."""
    if task.case.settled:
        raise UsageError(f"{task.name}: {task.case.settled[1]}")
    destination = Destination(Output(out, task.case.path, task.origin, flags.force))
    try:
        destination.refuse_unsafe(may_split=flags.split)
    except InvalidModelError as error:
        raise UsageError(f"{task.name}: {error}") from None
    if flags.freeze and (varied := varied_dims(task.case)):
        raise UsageError(f"--freeze needs one size for each dim, but {listed(varied)} has more.")
    return destination


def adapt_model(
    judge: Judge, task: Task, destination: Destination, flags: Flags, *, with_figures: bool = False
) -> Outcome:
    """Searches, verifies and writes. The outcome's trials lie in `trials_folder`."""
    case, scratch = task.case, trials_folder(judge, task.case)
    check_toolchain(judge, case.toolchain)
    with destination.staging() as staging:
        try:
            adapter = Adapter(judge, case, staging, scratch, freeze=flags.freeze)
            found = adapter.run(may_split=flags.split)
        except NoVerdictError as error:
            if error.verdict.status is Status.INVALID_MODEL:
                raise UsageError(f"{task.name}: {error.verdict.message}") from None
            return Unverifiable(error.verdict)
        if isinstance(found, Blocked):
            return found
        frozen = adapter.frozen_dims(found)
        figures = figures_of(judge, found) if with_figures else Figures()
        limits = beyond_the_original(judge, found.trial, scratch)
        ranges = verified_ranges(found)
        files = staging.publish({} if case.toolchain.only_compiles else ranges)
        return Written(files, found, ranges, frozen, limits, figures)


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
