"""Where the worker is, kept in shared memory so that it can be read after a crash."""

import ctypes
import time
from dataclasses import dataclass
from typing import Any

STAGES = ("load", "reference", "convert", "import", "compile", "run", "compare")


@dataclass(frozen=True)
class Position:
    """How far a job had come."""

    stage: str = "load"
    #: Which of the trial's samples was in use.
    sample: int = 0
    #: The TVM pass or the kernel that was running.
    step: str | None = None
    #: How many passes had started before that pass.
    pass_number: int | None = None

    @property
    def in_tvm(self) -> bool:
        return self.stage in ("import", "compile", "run")


class Mark(ctypes.Structure):
    """A position and the stages' times, as they lie in shared memory."""

    _fields_ = (
        ("stage", ctypes.c_int),
        ("sample", ctypes.c_int),
        ("step", ctypes.c_char * 200),
        ("pass_number", ctypes.c_int),
        ("progress", ctypes.c_char * 200),
        ("since", ctypes.c_double),
        ("seconds", ctypes.c_double * len(STAGES)),
    )


class Marker:
    """Marks the current stage, and adds up the time spent in each."""

    def __init__(self, mark: Any) -> None:
        self.mark = mark

    def restart(self) -> None:
        self.mark.stage = self.mark.sample = 0
        self.mark.seconds[:] = [0.0] * len(STAGES)
        self.mark.since = time.monotonic()
        self.step(None)
        self.say("")

    def stage(self, name: str) -> None:
        self._clock()
        self.mark.stage = STAGES.index(name)
        self.step(None)

    def sample(self, index: int) -> None:
        self.mark.sample = index

    def step(self, name: str | None, pass_number: int = -1) -> None:
        self.mark.step = (name or "").encode()[:199]
        self.mark.pass_number = pass_number

    def say(self, progress: str) -> None:
        """Tell the user how a long job is getting on."""
        self.mark.progress = progress.encode(errors="replace")[:199]

    def progress(self) -> str:
        return str(self.mark.progress.decode(errors="ignore"))

    def position(self) -> Position:
        mark = self.mark
        return Position(
            stage=STAGES[mark.stage % len(STAGES)],  # a wild write may have hit it
            sample=mark.sample,
            step=mark.step.decode(errors="ignore") or None,
            pass_number=mark.pass_number if mark.pass_number >= 0 else None,
        )

    def seconds(self) -> dict[str, float]:
        self._clock()
        return {name: spent for name, spent in zip(STAGES, self.mark.seconds, strict=True) if spent}

    def _clock(self) -> None:
        now = time.monotonic()
        self.mark.seconds[self.mark.stage % len(STAGES)] += now - self.mark.since
        self.mark.since = now


#: A worker runs one job at a time, so it has one marker.
marker = Marker(Mark())
