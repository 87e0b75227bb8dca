"""Where the worker is, kept in shared memory so that it can be read after a crash."""

import ctypes
import time
from typing import Any

from pytest_tvm.case import Position


class Mark(ctypes.Structure):
    _fields_ = (
        ("stage", ctypes.c_char * 16),
        ("sample", ctypes.c_int),
        ("step", ctypes.c_char * 200),
        ("pass_number", ctypes.c_int),
    )


def position_of(mark: Any) -> Position:
    return Position(
        stage=mark.stage.decode() or "load",
        sample=mark.sample,
        step=mark.step.decode(errors="ignore") or None,
        pass_number=mark.pass_number if mark.pass_number >= 0 else None,
    )


class Trail:
    """Marks the current stage, and adds up the time spent in each."""

    def __init__(self) -> None:
        self.mark: Any = Mark()
        self.restart()

    def restart(self) -> None:
        self._seconds: dict[str, float] = {}
        self._since = time.perf_counter()
        self.mark.stage, self.mark.sample = b"load", 0
        self.step(None)

    def stage(self, name: str) -> None:
        self._clock()
        self.mark.stage = name.encode()
        self.step(None)

    def sample(self, index: int) -> None:
        self.mark.sample = index

    def step(self, name: str | None, pass_number: int = -1) -> None:
        self.mark.step = (name or "").encode()[:199]
        self.mark.pass_number = pass_number

    def position(self) -> Position:
        return position_of(self.mark)

    def seconds(self) -> dict[str, float]:
        self._clock()
        return dict(self._seconds)

    def _clock(self) -> None:
        now, stage = time.perf_counter(), self.mark.stage.decode()
        self._seconds[stage] = self._seconds.get(stage, 0.0) + now - self._since
        self._since = now


#: A worker runs one job at a time, so it has one trail.
trail = Trail()
