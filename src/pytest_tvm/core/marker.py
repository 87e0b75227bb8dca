"""Where the worker is, kept in shared memory so that it can be read after a crash."""

import contextlib
import ctypes
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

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
        ("deadline", ctypes.c_double),
        ("device_deadline", ctypes.c_double),
        ("is_spent", ctypes.c_bool),
        ("shares_kernels", ctypes.c_bool),
        ("seconds", ctypes.c_double * len(STAGES)),
    )


class Marker:
    """Marks the current stage, and adds up the time spent in each."""

    def __init__(self, mark: Any) -> None:
        self.mark = mark

    def restart(self, seconds: float) -> None:
        """For a job with that time limit."""
        self.mark.deadline, self.mark.device_deadline = time.monotonic() + seconds, 0.0
        self.mark.is_spent = self.mark.shares_kernels = False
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

    @property
    def seconds_left(self) -> float:
        return max(0.0, float(self.mark.deadline) - time.monotonic())

    @contextlib.contextmanager
    def waiting_for_device(self, seconds: float) -> Iterator[None]:
        """The job's clock stands still. If this takes over `seconds`, the device is at fault."""
        began = time.monotonic()
        self.mark.device_deadline = began + seconds
        try:
            yield
        finally:
            self.mark.deadline += time.monotonic() - began
            self.mark.device_deadline = 0.0

    def overdue(self) -> Literal["timeout", "device"] | None:
        if for_device := self.mark.device_deadline:
            return "device" if time.monotonic() > for_device else None
        return None if self.seconds_left else "timeout"

    def spend_worker(self) -> None:
        """Have the worker replaced after this job, whatever its answer."""
        self.mark.is_spent = True

    def share_kernels(self) -> None:
        """Say that this job's machine code may come from other workers."""
        self.mark.shares_kernels = True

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
