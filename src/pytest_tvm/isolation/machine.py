"""The cores and the memory, which all workers of a run share."""

import contextlib
import functools
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import loky
import psutil
from filelock import FileLock, Timeout

from pytest_tvm.core.case import Limits

GB = 10**9
_USABLE_SHARE = 0.8
_POLL_SECONDS = 0.01


@functools.cache
def usable_cores() -> int:
    """Within this process's affinity and its container's quota."""
    return int(loky.cpu_count())


@functools.cache
def usable_memory() -> int:
    """Most of the machine's memory, or of the container's."""
    total = psutil.virtual_memory().total
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path("/sys/fs/cgroup", limit).read_text()))
    return int(total * _USABLE_SHARE)


def cores_each(processes: int) -> int:
    """The share of each of so many pytest processes."""
    return max(1, usable_cores() // processes)


def memory_bytes(limits: Limits) -> int:
    return int(limits.gigabytes * GB) if limits.gigabytes else usable_memory()


class Slots:
    """So many of something, each a lock file. Those of a killed process free themselves."""

    def __init__(self, folder: Path, count: int) -> None:
        self._folder = folder
        self._count = max(1, count)

    @contextlib.contextmanager
    def hold(
        self, wanted: float, before_waiting: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Waits for that many, or for all if there are fewer."""
        self._folder.mkdir(parents=True, exist_ok=True)
        free = (
            FileLock(self._folder / str(number)) for number in itertools.cycle(range(self._count))
        )
        missing = math.ceil(min(wanted, self._count))
        with contextlib.ExitStack() as held:
            # One collects at a time, so none can deadlock, and whoever wants all gets a turn.
            with FileLock(self._folder / "turn").acquire(poll_interval=_POLL_SECONDS):
                for tries, slot in enumerate(free):
                    if not missing:
                        break
                    if tries == self._count:
                        before_waiting()
                    if tries and not tries % self._count:
                        time.sleep(_POLL_SECONDS)
                    with contextlib.suppress(Timeout):
                        held.enter_context(slot.acquire(blocking=False))
                        missing -= 1
            yield


class Machine:
    """What `processes` pytest processes, which all name the same `folder`, have between them.

    Memory is always taken before a core, so that no two wait for each other.
    """

    def __init__(self, folder: Path, processes: int) -> None:
        self._folder = folder
        #: How many jobs this process may run side by side.
        self.share = cores_each(processes)
        #: Each job holds one, and a measurement all. pytest's own thread never waits for a spare's.
        self.cores = Slots(folder / "cores", processes * (self.share + 1))
        self.gigabytes = Slots(folder / "memory", usable_memory() // GB)
        #: Where the workers keep machine code for each other.
        self.kernels = folder / "kernels"

    def new_folder(self) -> Path:
        """Only its owner can read it."""
        self._folder.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self._folder))
