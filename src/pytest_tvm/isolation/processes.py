"""Killing a process with all that it has started."""

import contextlib
import os
import signal
import sys
from collections.abc import Collection

import psutil


def kill_tree(pid: int, sparing: Collection[psutil.Process] = ()) -> None:
    """A process with its descendants, and those in its group that have lost their parent."""
    spared = {each for root in sparing for each in _family(root.pid)}
    for process in _family(pid):
        with contextlib.suppress(psutil.Error):
            if process not in spared:
                process.kill()
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _family(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    return []
