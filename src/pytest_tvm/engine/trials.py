"""The trials of the last few cases, so that a model is prepared once."""

import hashlib
import os
import pickle
import shutil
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
    """Owns the files of the trials that it hands out. One thread at a time may use it."""

    def __init__(self, pool: Pool) -> None:
        self._judge = Judge(pool)
        self._salt = os.urandom(8)
        self._kept: dict[Path, Trial] = {}

    def for_case(self, case: Case) -> Trial:
        """Raises NoVerdictError if the case cannot be tried."""
        # Rewrites, toolchains and limits change neither the inputs nor the expected outputs.
        settings = case.shape_mode, case.shape_sets, case.seed, case.inputs, case.feeds
        kind = case.is_example, case.wants_size_edges
        facts = pickle.dumps((case.label, file_stamp(case.path), kind, settings))
        folder = self._judge.scratch / hashlib.sha256(self._salt + facts).hexdigest()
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

    def clear(self) -> None:
        while self._kept:
            shutil.rmtree(self._kept.popitem()[0], ignore_errors=True)

    def _make_room(self, label: str) -> None:
        for folder, trial in list(self._kept.items()):
            if trial.label != label or len(self._kept) >= _KEPT:
                del self._kept[folder]
                shutil.rmtree(folder, ignore_errors=True)
