"""Preparing the next case on a free core, while TVM works on this one."""

import time
from concurrent.futures import Future, ThreadPoolExecutor

from pytest_tvm.core.case import Case
from pytest_tvm.core.trial import Trial
from pytest_tvm.engine.trials import Trials
from pytest_tvm.isolation.client import Worker
from pytest_tvm.judging.runs import Checker

#: A second worker takes seconds to start, which a shorter run would not win back.
SECONDS_BEFORE_START = 2.0


class Lookahead:
    """Hands out trials as `Trials` does, and has them ready if it was told which case is next."""

    def __init__(self, trials: Trials, worker: Worker) -> None:
        self._trials = trials
        self._worker = worker.twin()
        self._twins_trials = Trials(Checker(self._worker))
        self._thread = ThreadPoolExecutor(1)
        self._first_asked: float | None = None
        self._starting: Future[object] | None = None
        self._ahead: tuple[Case, Future[Trial]] | None = None

    def for_case(self, case: Case, upcoming: Case | None) -> Trial:
        """The trial stays whole until the next call."""
        ahead, self._ahead = self._ahead, None
        try:
            return ahead[1].result() if ahead and ahead[0] == case else self._trials.for_case(case)
        finally:
            if upcoming and self._is_ready():
                self._ahead = upcoming, self._thread.submit(self._twins_trials.for_case, upcoming)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._worker.interrupt()
        self._thread.shutdown()
        self._worker.close()

    def _is_ready(self) -> bool:
        self._first_asked = self._first_asked or time.monotonic()
        if not self._starting and time.monotonic() - self._first_asked >= SECONDS_BEFORE_START:
            self._worker.start()
            self._starting = self._thread.submit(lambda: self._worker.environment)
        return bool(self._starting and self._starting.done() and not self._starting.exception())
