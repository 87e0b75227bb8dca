"""Killing processes, and sharing the machine's cores and memory between xdist workers."""

import contextlib
import functools
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from pytest_tvm.core.case import Limits

GB = 10**9
_USABLE_SHARE = 0.8


def kill_tree(pid: int) -> None:
    """A process with its descendants, and those in its group that have lost their parent."""
    family = []
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        family = [root, *root.children(recursive=True)]
    for process in family:
        with contextlib.suppress(psutil.Error):
            process.kill()
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def threads_each(processes: int) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, cores // processes)


def memory_bytes(limits: Limits) -> int:
    return int(limits.gigabytes * GB) if limits.gigabytes else usable_memory()


@functools.cache
def usable_memory() -> int:
    """Most of the machine's memory, or of the container's."""
    total = psutil.virtual_memory().total
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path("/sys/fs/cgroup", limit).read_text()))
    return int(total * _USABLE_SHARE)


@contextlib.contextmanager
def reserved_memory(
    needed: int, available: int, folder: Path, before_waiting: Callable[[], None]
) -> Iterator[None]:
    """Hold one lock file for each GB needed. The locks of a killed process free themselves."""
    folder.mkdir(parents=True, exist_ok=True)
    slots = [FileLock(folder / f"gb{index}") for index in range(max(1, available // GB))]
    wanted = min(math.ceil(needed / GB), len(slots))
    held: list[FileLock] = []

    def take_free_slots() -> bool:
        for slot in slots:
            if len(held) < wanted and slot not in held:
                with contextlib.suppress(Timeout):
                    slot.acquire(blocking=False)
                    held.append(slot)
        return len(held) == wanted

    try:
        with FileLock(folder / "turn"):  # one collects at a time, so none can deadlock
            if not take_free_slots():
                before_waiting()
                while not take_free_slots():
                    time.sleep(0.1)
        yield
    finally:
        for slot in held:
            slot.release()
