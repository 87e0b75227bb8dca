"""The one way from the engine to the workers."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import Job, Lower, Resample
from pytest_tvm.core.result import Status
from pytest_tvm.core.rival import OnRival, Rival
from pytest_tvm.core.trial import Trial, store
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.isolation.tasks import Task
from pytest_tvm.judging.blame import with_fewest_passes
from pytest_tvm.judging.own_comparison import OwnComparison
from pytest_tvm.judging.refusals import Refusals
from pytest_tvm.judging.runs import Runs

if TYPE_CHECKING:
    from pytest_tvm.judging.acquittals import Acquittals

R = TypeVar("R")
T = TypeVar("T")
#: The faults of a run that come on the same sample each time, unlike a crash or a timeout.
_REPEATABLE = (Status.MISMATCH, Status.RUNTIME_ERROR)


class Judge:
    """Says how trials go. Cases, exploring, reducing, workarounds and `adapt` all ask it."""

    def __init__(
        self,
        pool: Pool,
        own: OwnComparison | None = None,
        rival: Rival | None = None,
        like: "Judge | None" = None,
    ) -> None:
        """It shares what `like` has learned about TVM."""
        self._pool = pool
        self._own = own
        self.rival = rival
        self._runs = Runs(pool, own)
        self._acquittals: Callable[[], Acquittals] = (
            like._acquittals if like else functools.cache(lambda: _new_acquittals(pool))
        )
        self._refusals: Refusals = like._refusals if like else Refusals(Runs(pool))

    def for_case(self, own: OwnComparison | None, rival: Rival | None) -> "Judge":
        """A judge for one case, whose user's comparison has the last word on whole models."""
        return Judge(self._pool, own, rival, self)

    def examine(self, trial: Trial, *, keep_runs: bool = False, alone: bool = False) -> Verdict:
        """The verdict that may be reported: a failure is confirmed, and is really TVM's.

        Where a failure is likely, `alone` starts in a fresh worker and so spares the second run.
        """
        verdict = self._runs.confirmed(trial, keep_runs=keep_runs, alone=alone)
        return self._acquittals().reviewed(with_fewest_passes(verdict, self._runs))

    def compare(self, trial: Trial, *, keep_runs: bool = False, alone: bool = False) -> Verdict:
        """As `examine`, with how the other build does. Nothing runs where nothing can differ."""
        if not keep_runs and self._is_unchanged(trial):
            message = "both builds lower it to the same module, so it was not run"
            return Verdict(Status.UNCHANGED, message, checked=0, shapes=trial.samples[0].shapes)
        if known := self._refused_by_both(trial):
            return known
        return self.beside_rival(self.examine(trial, keep_runs=keep_runs, alone=alone), trial)

    def beside_rival(self, verdict: Verdict, trial: Trial) -> Verdict:
        """The trial's verdict, with how the other build does on it."""
        if self.rival is None or verdict.status.is_error:
            return verdict
        return _beside(verdict, self.on_rival(trial, verdict.finding))

    def on_rival(self, trial: Trial, here: Finding | None = None) -> OnRival:
        """`here` is how this build fails that trial."""
        assert self.rival
        there = self.examine(self.rival.taking(trial))
        return replace(_as_rivals(there), fails_later=_comes_later(there.finding, here))

    def _refused_by_both(self, trial: Trial) -> Verdict | None:
        """What both builds refuse alike is no news, so no fresh worker need confirm it."""
        if self.rival is None or not (here := self.probe(trial, Status.IMPORT_ERROR)).finding:
            return None
        there = _as_rivals(self.probe(self.rival.taking(trial), Status.IMPORT_ERROR))
        if there.standing_of(here.finding.symptom) != "known":
            return None
        return self._acquittals().reviewed(_beside(here, there))

    def _is_unchanged(self, trial: Trial) -> bool:
        rival = self.rival
        if not (rival and rival.is_alike_after_lowering) or trial.toolchain.is_slow_to_repeat:
            return False
        try:
            here = self.ask(Lower(trial))
            return here is not None and here == self.ask(Lower(rival.taking(trial)))
        except WorkerDiedError:  # running it says which build dies, and where
            return False

    def refusal(self, trial: Trial, like: Status) -> Finding | None:
        """How TVM fails up to the stage in which that status arises. Nothing is run."""
        return self._refusals.of(trial, like)

    def probe(self, trial: Trial, like: Status | None = None) -> Verdict:
        """A quick verdict, for searches. With `like`, only enough to tell if it has that status."""
        return self._runs.probe(trial, like)

    def make(self, job: Job[T]) -> T:
        """What a job without TVM makes, such as a trial. Raises NoVerdictError if it cannot."""
        return self._runs.make(job)

    def with_edges(self, job: Resample) -> Trial:
        """The job's trial. onnxruntime can crash at a tiny size, and then those are left out."""
        for least in ((0, 0), (1, 0), (1, 1), (8, 8)):
            try:
                return self.make(replace(job, least=least))
            except NoVerdictError as error:
                note = f"no edges of sizes were tried: {error.verdict.message}"
                if error.verdict.status is Status.TIMEOUT:
                    break
        data = replace(job.trial.data.value, size_notes=[note])
        return replace(job.trial, data=store(data, job.folder))

    def ask(self, job: Job[T]) -> T:
        """The answer to any other job. Raises WorkerDiedError if it crashes or breaks a limit."""
        return self._pool.run(job).answer()

    def may_share(self, trial: Trial) -> bool:
        """Whether other cores may work on such trials unasked. A hook runs in pytest's thread."""
        return trial.toolchain.is_self_contained and (trial.is_part or self._own is None)

    def offer(self, task: Task[Any]) -> None:
        """Lets a spare core start on work that is needed soon."""
        self._pool.offer(task, is_urgent=True)

    def result(self, task: Task[T]) -> T:
        return self._pool.result(task)

    def first(
        self, work: Callable[[T], R | None], items: Iterable[T], like: Trial
    ) -> tuple[int, R] | None:
        """As `Pool.first`, for work on parts of that trial."""
        return self._pool.first(work, items, may_share=self.may_share(replace(like, is_part=True)))

    def part(self, done: int, total: int) -> contextlib.AbstractContextManager[None]:
        """Tells the user that the block is one of `total` parts of the work."""
        return self._pool.part(done, total)

    def tell(self, text: str) -> None:
        """Tells the user how a search is getting on."""
        self._pool.tell(text)

    @property
    def scratch(self) -> Path:
        """Where trials may be stored."""
        return self._pool.scratch

    def environment(self, trial: Trial) -> dict[str, str]:
        """The versions of the libraries that run it."""
        return self._pool.environment(trial.toolchain.tvm)


def _as_rivals(verdict: Verdict) -> OnRival:
    symptom = verdict.finding.symptom if verdict.finding else None
    return OnRival(verdict.status, verdict.message, symptom)


def _comes_later(one: Finding | None, other: Finding | None) -> bool:
    """Samples run in order. That says nothing of a fault that shows by chance, or only inside."""
    if one is None or other is None:
        return False
    is_sure = all(
        each.status in _REPEATABLE and not (each.is_flaky or each.is_stale or each.hidden)
        for each in (one, other)
    )
    return is_sure and one.position.sample > other.position.sample


def _beside(verdict: Verdict, there: OnRival) -> Verdict:
    finding = verdict.finding and replace(verdict.finding, on_rival=there)
    return replace(verdict, on_rival=there, finding=finding)


def _new_acquittals(pool: Pool) -> "Acquittals":
    from pytest_tvm.judging.acquittals import Acquittals  # a cached pass needs no onnx

    return Acquittals(Runs(pool))
