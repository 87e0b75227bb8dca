"""The one way from the engine to the workers."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pytest_tvm.core.jobs import Job, Resample
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Trial, store
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.judging.own_comparison import OwnComparison
from pytest_tvm.judging.runs import Runs

if TYPE_CHECKING:
    from pytest_tvm.judging.acquittals import Acquittals

T = TypeVar("T")


class Judge:
    """Says how trials go. Cases, exploring, reducing, workarounds and `adapt` all ask it."""

    def __init__(
        self,
        pool: Pool,
        own: OwnComparison | None = None,
        acquittals: Callable[[], "Acquittals"] | None = None,
    ) -> None:
        self._pool = pool
        self._runs = Runs(pool, own)
        self._acquittals = acquittals or functools.cache(lambda: _new_acquittals(pool))

    def deferring_to(self, own: OwnComparison | None) -> "Judge":
        """A judge for one case, whose user's comparison has the last word on whole models."""
        return Judge(self._pool, own, self._acquittals)

    def examine(self, trial: Trial, *, keep_runs: bool = False) -> Verdict:
        """The verdict that may be reported: a failure is confirmed, and is really TVM's."""
        return self._acquittals().reviewed(self._runs.confirmed(trial, keep_runs=keep_runs))

    def probe(self, trial: Trial, like: Status | None = None) -> Verdict:
        """A quick verdict, for searches. With `like`, only enough to tell if it has that status."""
        return self._runs.probe(trial, like)

    def make(self, job: Job[Trial]) -> Trial:
        """A new trial. Raises NoVerdictError if none comes of the job."""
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


def _new_acquittals(pool: Pool) -> "Acquittals":
    from pytest_tvm.judging.acquittals import Acquittals  # a cached pass needs no onnx

    return Acquittals(Runs(pool))
