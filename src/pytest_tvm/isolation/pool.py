"""The workers of one pytest process: for each core that it may use, one for each build of TVM."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

from pytest_tvm.core.errors import PluginError
from pytest_tvm.core.jobs import Job
from pytest_tvm.core.text import Progress
from pytest_tvm.core.toolchain import Installation
from pytest_tvm.isolation.client import Reply, Worker
from pytest_tvm.isolation.machine import GB, Machine

#: A further worker takes seconds to start, which a shorter run would not win back.
SECONDS_BEFORE_SPARES = 2.0

T = TypeVar("T")


class _Lane:
    """The workers that one thread uses."""

    def __init__(self, first: Worker, progress: Progress) -> None:
        self.workers = {Installation(): first}
        self.progress = progress


class _Spare(_Lane):
    """A lane with a thread of its own. It is silent: the user is told of one thing at a time."""

    def __init__(self, first: Worker) -> None:
        super().__init__(first, lambda text: None)
        self._thread = ThreadPoolExecutor(1)
        first.start()
        self._starting = self._thread.submit(lambda: first.environment)
        self._task: Future[Any] = self._starting

    @property
    def is_free(self) -> bool:
        return self._task.done() and not self._starting.exception()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        self._task = future = self._thread.submit(work)
        return future

    def stop(self) -> None:
        while not self._task.done():
            for worker in list(self.workers.values()):
                worker.interrupt()
            wait([self._task], 0.05)
        self._thread.shutdown()


class Pool:
    """Runs jobs, here and now or on a spare core, within what the machine has."""

    def __init__(self, first: Worker, machine: Machine, folder: Path, progress: Progress) -> None:
        """`first` is only lent, so that it can start early. Jobs run in `folder`."""
        self._first = first
        self._machine = machine
        self._folder = folder
        self._main = _Lane(first, progress)
        self._spares: list[_Spare] = []
        self._this_thread = threading.local()
        self._first_wanted: float | None = None
        self._is_closed = False

    @property
    def scratch(self) -> Path:
        """A folder that every worker can use. It goes when the first one is closed."""
        self._first.start()
        return self._first.scratch

    def environment(self, tvm: Installation | None = None) -> dict[str, str]:
        """The versions of TVM and of the libraries beside it."""
        return self._worker(tvm or Installation()).environment

    def warning(self, tvm: Installation) -> str | None:
        """Says what is degraded on that build of TVM, if anything is."""
        return self._worker(tvm).warning

    def run(self, job: Job[T]) -> Reply[T]:
        """Waits for a core, and then for the job."""
        with self._machine.cores.hold(math.inf if job.needs_quiet else 1):
            return self._worker(job.tvm).run(job, self._folder, self._lane.progress)

    def start(self, work: Callable[[], T]) -> Future[T] | None:
        """Calls `work` in another thread, whose jobs go to a spare worker. None if none is free."""
        self._first_wanted = self._first_wanted or time.monotonic()
        if spare := next((each for each in self._spares if each.is_free), None):

            def on_its_lane() -> T:
                self._this_thread.lane = spare
                return work()

            return spare.submit(on_its_lane)
        is_worthwhile = time.monotonic() - self._first_wanted >= SECONDS_BEFORE_SPARES
        if is_worthwhile and len(self._spares) + 1 < self._machine.share:
            self._spares.append(_Spare(Worker(self._folder, self._first.threads)))
        return None

    def reserving(self, needed: int) -> contextlib.AbstractContextManager[None]:
        """Waits until the other processes leave so many bytes. Little needs no asking."""
        if needed < GB / 2:
            return contextlib.nullcontext()
        return self._machine.gigabytes.hold(needed / GB, before_waiting=self._first.retire)

    def preload(self, module: str, tvm: Installation) -> None:
        """Imports a slow module once, for all later workers of this thread."""
        self._worker(tvm).preload(module)

    def tell(self, text: str) -> None:
        """Tells the user how a long piece of work is getting on."""
        self._lane.progress(text)

    def close(self) -> None:
        self._is_closed = True
        for spare in self._spares:
            spare.stop()
        for lane in (self._main, *self._spares):
            for worker in lane.workers.values():
                if worker is not self._first:
                    worker.close()

    @property
    def _lane(self) -> _Lane:
        return getattr(self._this_thread, "lane", self._main)

    def _worker(self, tvm: Installation) -> Worker:
        lane = self._lane
        if self._is_closed and lane is not self._main:
            raise PluginError("The run has ended.")
        if tvm not in lane.workers:
            lane.workers[tvm] = Worker(self._folder, self._first.threads, tvm)
        return lane.workers[tvm]
