"""The trials of the last few cases, so that a model is prepared once."""

import hashlib
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

from pytest_tvm.core.case import Case
from pytest_tvm.core.jobs import Prepare
from pytest_tvm.core.rewrites import RewriteStep, parse_rewrite
from pytest_tvm.core.trial import Trial
from pytest_tvm.judging.runs import Checker, make_rewritten
from pytest_tvm.models.loading import file_stamp

_KEPT = 8


class Trials:
    """Owns the files of the trials that it hands out."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._kept: dict[Path, Trial] = {}

    def for_case(self, case: Case) -> Trial:
        """Raises NoVerdictError if the case cannot be tried."""
        # Rewrites, toolchains and limits change neither the inputs nor the expected outputs.
        settings = case.shape_mode, case.shape_sets, case.seed, case.inputs, case.feeds
        facts = pickle.dumps((case.label, file_stamp(case.path), case.is_example, settings))
        self._checker.worker.start()
        folder = self._checker.worker.scratch / hashlib.sha256(facts).hexdigest()
        if folder not in self._kept:
            self._make_room(case.label)
            self._kept[folder] = self._checker.make(Prepare(case, folder))
        self._kept[folder] = self._kept.pop(folder)  # the last used comes last
        trial = replace(
            self._kept[folder],
            toolchain=case.toolchain,
            limits=case.limits,
            tolerance=case.tolerance,
            output_tolerances=case.output_tolerances,
        )
        if case.opset:
            trial = make_rewritten(self._checker, trial, folder, RewriteStep("opset", case.opset))
        before = trial
        for step in parse_rewrite(case.rewrite):
            trial = make_rewritten(self._checker, trial, folder, step)
        return trial if trial.model == before.model else replace(trial, rewrite=case.rewrite)

    def _make_room(self, label: str) -> None:
        """The last one stays, since TVM may still be at work on it."""
        for folder, trial in list(self._kept.items())[:-1]:
            if trial.label != label or len(self._kept) >= _KEPT:
                del self._kept[folder]
                shutil.rmtree(folder, ignore_errors=True)
