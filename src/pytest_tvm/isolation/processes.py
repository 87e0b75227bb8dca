"""Killing a process with all that it has started."""

import contextlib
import os
import signal
import sys

import psutil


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
