"""Whether TVM imports and compiles a model. That needs no reference, and is asked only once."""

import threading

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Trial
from pytest_tvm.judging.runs import Runs

#: The faults that show before anything runs, and that the inputs' values cannot change.
REFUSALS = (Status.UNSUPPORTED, Status.IMPORT_ERROR, Status.COMPILE_ERROR)
_KEPT = 5000


class Refusals:
    """Remembers its answers, since the cases of one model are cut into the same parts."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._answers: dict[object, Finding | None] = {}
        self._lock = threading.Lock()

    def of(self, trial: Trial, like: Status) -> Finding | None:
        """The finding may be that of an earlier trial with the same model and shapes."""
        shapes = repr(trial.frozen_shapes(trial.samples[0]))
        key = trial.model.path.name, shapes, trial.toolchain, like
        with self._lock:
            if key in self._answers:
                return self._answers[key]
        verdict = self._runs.probe(trial, like)
        is_settled = verdict.status.is_green or verdict.status in REFUSALS
        if is_settled and not trial.toolchain.is_users:
            with self._lock:
                if len(self._answers) == _KEPT:
                    del self._answers[next(iter(self._answers))]
                self._answers[key] = verdict.finding
        return verdict.finding
