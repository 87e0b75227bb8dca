"""The workers of one pytest process: for each core that it may use, one for each build of TVM."""

import collections
import contextlib
import functools
import itertools
import math
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pytest_tvm.core.activity import Activity, Show
from pytest_tvm.core.errors import PluginError, UsageError
from pytest_tvm.core.jobs import Job
from pytest_tvm.core.toolchain import Installation
from pytest_tvm.isolation.client import START_METHOD, Reply, Worker
from pytest_tvm.isolation.machine import GB, Machine
from pytest_tvm.isolation.protocol import Pulse
from pytest_tvm.isolation.tasks import Task, TaskQueue

#: A host that is no fork takes seconds to start, which a shorter run would not win back.
SECONDS_BEFORE_SPARES = 0.0 if START_METHOD == "fork" else 2.0
_POLL_SECONDS = 0.25
#: A thread that is busy in this process gets no further job, so Ctrl-C need not wait for it.
_SECONDS_TO_STOP = 3.0

T = TypeVar("T")
R = TypeVar("R")


class _Lane:
    """The workers that one thread uses, and what it is busy with."""

    def __init__(self, first: Worker) -> None:
        self.workers = {Installation(): first}
        self.activity = Activity()

    def note(self, **changes: Any) -> None:
        self.activity = replace(self.activity, **changes)

    def worker(self, tvm: Installation, folder: Path, like: Worker | None) -> Worker:
        if tvm not in self.workers:
            self.workers[tvm] = Worker(folder, self.workers[Installation()].threads, tvm, like)
        return self.workers[tvm]

    def interrupt(self) -> None:
        for worker in list(self.workers.values()):
            worker.interrupt()


class Pool:
    """Runs jobs, here and now or on a spare core, within what the machine has."""

    def __init__(self, first: Worker, machine: Machine, folder: Path, show: Show) -> None:
        """`first` is only lent, so that it can start early. Jobs run in `folder`."""
        self._first = first
        self._machine = machine
        self._folder = folder
        self._show = show
        self._main = _Lane(first)
        self._spares: dict[threading.Thread | None, _Lane] = {}
        self._queue = TaskQueue(machine.share)
        self._hiring = threading.Lock()
        self._first_offer = math.inf
        self._is_closed = False

    @property
    def cores(self) -> int:
        """How many jobs may run side by side."""
        return self._machine.share

    @functools.cached_property
    def scratch(self) -> Path:
        """A folder that every worker can use, until the pool is closed."""
        return self._machine.new_folder()

    def environment(self, tvm: Installation | None = None) -> dict[str, str]:
        """The versions of TVM and of the libraries beside it."""
        return self._worker(tvm or Installation()).environment

    def warning(self, tvm: Installation) -> str | None:
        """Says what is degraded on that build of TVM, if anything is."""
        return self._worker(tvm).warning

    def run(self, job: Job[T]) -> Reply[T]:
        """Runs the job on this thread's worker, once no measurement needs the machine."""

        def hear(pulse: Pulse) -> None:
            label = f"{job.subject.label}: " if job.subject else ""
            text = pulse.text and label + pulse.text
            self._note(text=text or self._lane.activity.text, stage=pulse.stage)

        self._note(stage=None)
        kernels = None if job.builds_anew else self._machine.kernels
        with self._machine.cores.hold(math.inf if job.needs_quiet else 1):
            return self._worker(job.tvm).run(job, self._folder, hear, kernels)

    def offer(self, task: Task[Any], *, is_urgent: bool = False) -> None:
        """Lets a spare core take the task. Whoever needs it before then does it, in `result`."""
        if self.cores > 1:
            self._first_offer = min(self._first_offer, time.monotonic())
            self._queue.put(task, is_urgent=is_urgent)

    def result(self, task: Task[T]) -> T:
        """Does the task here, or waits for the thread that has it and shows how that gets on."""
        if task.claim():
            task.run()
        elif not task.future.done():
            with self._queue.waiting():
                self._wait_for(task)
        return task.future.result()

    def first(
        self, work: Callable[[T], R | None], items: Iterable[T], *, may_share: bool = True
    ) -> tuple[int, R] | None:
        """The first item in order for which `work` gives something: its place, and that.

        Idle cores work on the later items meanwhile, and that changes nothing but the time.
        """
        tasks = (Task(functools.partial(work, item)) for item in items)
        offered: collections.deque[Task[R | None]] = collections.deque()
        try:
            for place in itertools.count():
                if (task := offered.popleft() if offered else next(tasks, None)) is None:
                    break
                room = self.cores - 1 - len(offered) if may_share and self._queue.has_taker else 0
                for later in itertools.islice(tasks, max(room, 0)):
                    offered.append(later)
                    self.offer(later, is_urgent=True)
                if (found := self.result(task)) is not None:
                    return place, found
            return None
        finally:
            for task in offered:
                task.cancel()

    def reserving(self, needed: int) -> contextlib.AbstractContextManager[None]:
        """Waits until all others leave so many bytes. Little needs no asking."""
        if needed < GB / 2:
            return contextlib.nullcontext()
        worker = self._worker(Installation())
        return self._machine.gigabytes.hold(needed / GB, before_waiting=worker.retire)

    def preload(self, module: str, tvm: Installation) -> None:
        """Imports a slow module once, for all later workers of this thread."""
        self._worker(tvm).preload(module)

    def tell(self, text: str) -> None:
        """Tells the user how a long piece of work is getting on."""
        self._note(text=text, stage=None)

    @contextlib.contextmanager
    def part(self, done: int, total: int) -> Iterator[None]:
        """The block is one of `total` parts of a piece of work."""
        self._note(done=done, total=total)
        try:
            yield
        finally:
            self._lane.note(text="", done=0, total=0)

    def close(self) -> None:
        with self._hiring:
            self._is_closed = True
        self._queue.close()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while busy := [thread for thread in self._spares if thread and thread.is_alive()]:
            if time.monotonic() > deadline:
                break
            for thread in busy:  # all at once, since one may wait for another
                self._spares[thread].interrupt()
            busy[0].join(0.05)
        for lane in (self._main, *self._spares.values()):
            for worker in lane.workers.values():
                if worker is not self._first:
                    worker.close()
        if "scratch" in vars(self):
            shutil.rmtree(self.scratch, ignore_errors=True)

    @property
    def _lane(self) -> _Lane:
        return self._spares.get(threading.current_thread(), self._main)

    def _worker(self, tvm: Installation) -> Worker:
        lane = self._lane
        if self._is_closed and lane is not self._main:
            raise PluginError("The run has ended.")
        return lane.worker(tvm, self._folder, self._main.workers.get(tvm))

    def _note(self, **changes: Any) -> None:
        lane = self._lane
        lane.note(**changes)
        if lane is self._main:  # the user is told of one thing at a time
            self._show(lane.activity)
        self._hire()

    def _wait_for(self, task: Task[Any]) -> None:
        try:
            while not task.future.done():
                theirs = self._spares.get(task.owner, self._main).activity
                self._note(text=theirs.text, stage=theirs.stage)
                wait([task.future], _POLL_SECONDS)
        except BaseException:  # after Ctrl-C or pytest-timeout, nobody wants its answer
            if task.owner in self._spares and not task.future.done():
                self._spares[task.owner].interrupt()
            raise

    def _hire(self) -> None:
        """Starts a spare worker, if a task waits for one. One starts at a time."""
        is_due = time.monotonic() - self._first_offer >= SECONDS_BEFORE_SPARES
        if not (is_due and self._queue.lacks_taker):
            return
        with self._hiring:
            firsts = [lane.workers[Installation()] for lane in self._spares.values()]
            if not self._is_closed and len(firsts) < self.cores and all(w.is_up for w in firsts):
                thread = threading.Thread(target=self._serve, daemon=True)
                self._spares[thread] = _Lane(Worker(self._folder, threads=1, like=self._first))
                thread.start()

    def _serve(self) -> None:
        with contextlib.suppress(UsageError, PluginError):  # then the others do its share
            with self._machine.cores.hold(1):
                self.warning(Installation())
            self._queue.serve()
