"""The trials of the last few cases, so that a model is prepared once, and ahead of its turn."""

import hashlib
import pickle
import shutil
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path

from pytest_tvm.core.case import Case
from pytest_tvm.core.jobs import Prepare, Resample, Rewrite
from pytest_tvm.core.rewrites import RewriteStep, parse_rewrite
from pytest_tvm.core.trial import Trial
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.files import file_stamp

_KEPT = 8


class Trials:
    """Owns the files of the trials that it hands out."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._judge = Judge(pool)
        self._kept: dict[Path, Trial] = {}
        self._ahead: tuple[Case, Path, Future[Trial]] | None = None

    def for_case(self, case: Case) -> Trial:
        """Raises NoVerdictError if the case cannot be tried."""
        ahead, self._ahead, scratch = self._ahead, None, self._pool.scratch
        if ahead:
            wait([ahead[2]])  # so that one thread at a time makes room
            if ahead[0].id == case.id and ahead[:2] == (case, scratch):
                return ahead[2].result()
        return self._make(case, scratch)

    def prepare_ahead(self, case: Case) -> None:
        """On a spare core, if there is one. The trial that was handed out last stays whole."""
        scratch = self._pool.scratch
        if not self._ahead and (future := self._pool.start(lambda: self._make(case, scratch))):
            self._ahead = case, scratch, future

    def _make(self, case: Case, scratch: Path) -> Trial:
        # Rewrites, toolchains and limits change neither the inputs nor the expected outputs.
        settings = case.shape_mode, case.shape_sets, case.seed, case.inputs, case.feeds
        kind = case.is_example, case.wants_size_edges
        facts = pickle.dumps((case.label, file_stamp(case.path), kind, settings))
        folder = scratch / hashlib.sha256(facts).hexdigest()
        if folder not in self._kept:
            self._make_room(case.label)
            trial = self._judge.make(Prepare(case, folder))
            if case.wants_size_edges:
                trial = self._judge.with_edges(Resample(trial, folder, case))
            self._kept[folder] = trial
        self._kept[folder] = self._kept.pop(folder)  # the last used comes last
        trial = replace(
            self._kept[folder],
            toolchain=case.toolchain,
            limits=case.limits,
            tolerance=case.tolerance,
            output_tolerances=case.output_tolerances,
        )
        if case.opset:
            trial = self._judge.make(Rewrite(trial, folder, RewriteStep("opset", case.opset)))
        before = trial
        for step in parse_rewrite(case.rewrite):
            trial = self._judge.make(Rewrite(trial, folder, step))
        return trial if trial.model == before.model else replace(trial, rewrite=case.rewrite)

    def _make_room(self, label: str) -> None:
        """The last one stays, since TVM may still be at work on it."""
        for folder, trial in list(self._kept.items())[:-1]:
            if trial.label != label or len(self._kept) >= _KEPT:
                del self._kept[folder]
                shutil.rmtree(folder, ignore_errors=True)
