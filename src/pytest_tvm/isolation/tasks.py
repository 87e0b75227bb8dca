"""Work that an idle core may take. Its result is the same whoever does it."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Task(Generic[T]):
    """Work that is done once, by the first thread to claim it."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._claimed = threading.Lock()
        self.future: Future[T] = Future()
        self.owner: threading.Thread | None = None

    def claim(self) -> bool:
        """Whether it falls to this thread."""
        if self._claimed.acquire(blocking=False):
            self.owner = threading.current_thread()
            return True
        return False

    def cancel(self) -> None:
        """Too late if a thread has claimed it."""
        if self.claim():
            self.future.cancel()

    def run(self) -> None:
        try:
            self.future.set_result(self._work())
        except BaseException as error:  # it is raised where the result is asked for
            self.future.set_exception(error)


class TaskQueue:
    """Hands tasks to spare threads, while fewer threads are at work than there are cores."""

    def __init__(self, cores: int) -> None:
        #: The thread that makes the queue is at work, unless it says that it waits.
        self._free_cores = cores - 1
        self._tasks: collections.deque[Task[Any]] = collections.deque()
        self._changed = threading.Condition()
        self._takers = 0
        self._is_closed = False

    @property
    def has_taker(self) -> bool:
        """Whether a task that is put in now would start at once."""
        return self._free_cores > 0 and self._takers > 0

    @property
    def lacks_taker(self) -> bool:
        """Whether a task waits although a core is free."""
        with self._changed:
            return self._free_cores > 0 and not self._takers and self._has_task()

    def put(self, task: Task[Any], *, is_urgent: bool) -> None:
        with self._changed:
            self._has_task()
            (self._tasks.appendleft if is_urgent else self._tasks.append)(task)
            self._changed.notify_all()

    def serve(self) -> None:
        """Runs tasks in this thread, until the queue is closed."""
        while task := self._take():
            task.run()
            self._free(1)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Lends this thread's core to a spare one."""
        self._free(1)
        try:
            yield
        finally:
            self._free(-1)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _take(self) -> Task[Any] | None:
        with self._changed:
            self._takers += 1
            while not self._is_closed:
                if self._free_cores <= 0 or not self._has_task():
                    self._changed.wait()
                elif (task := self._tasks.popleft()).claim():
                    self._takers, self._free_cores = self._takers - 1, self._free_cores - 1
                    return task
            return None

    def _has_task(self) -> bool:
        while self._tasks and self._tasks[0].owner:
            self._tasks.popleft()
        return bool(self._tasks)

    def _free(self, cores: int) -> None:
        with self._changed:
            self._free_cores += cores
            self._changed.notify_all()
