"""Locks between processes, and a temporary folder that goes with the last process that uses it."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

_PREFIX = "pytest-tvm-run-"


@contextlib.contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Leaves no file behind, unless killed. Without `wait`, raises TimeoutError if it is taken."""
    with FileLock(path, timeout=-1 if wait else 0):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def scratch_folder(run_id: str) -> Path:
    return Path(tempfile.gettempdir(), _PREFIX + run_id)


@contextlib.contextmanager
def in_use(scratch: Path) -> Iterator[None]:
    """Keep this run's scratch folder, and clear those that killed runs have left."""
    scratch.mkdir(mode=0o700, exist_ok=True)
    with locked(scratch / f"{os.urandom(8).hex()}.user"):
        for folder in scratch.parent.glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):  # another account's
                # One that nobody has marked yet may belong to a run that is just starting.
                if not folder.is_symlink() and any(folder.glob("*.user")):
                    remove_if_unused(folder)
        yield


def remove_if_unused(scratch: Path) -> None:
    with contextlib.suppress(OSError):  # TimeoutError is one
        for mark in scratch.glob("*.user"):
            with FileLock(mark, timeout=0):
                pass
        shutil.rmtree(scratch, ignore_errors=True)
