"""Letting one xdist worker's job have the machine to itself."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock


class Turns:
    """One process's place among those that share `folder`. A killed one's locks free themselves."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._gate = FileLock(folder / "gate")
        self._busy = FileLock(folder / f"{os.urandom(8).hex()}.busy")

    @contextlib.contextmanager
    def take(self, *, alone: bool) -> Iterator[None]:
        """Whoever wants to be alone shuts the gate, and waits for those who are inside."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            with self._gate:
                held.enter_context(self._gate if alone else self._busy)
            for other in self._folder.glob("*.busy") if alone else ():
                with FileLock(other):
                    pass
            yield
