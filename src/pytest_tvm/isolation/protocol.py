"""What pytest's process, the host and the worker say to each other."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_tvm.core.marker import Position

#: A nursery's answer: the host that it has forked.
PID = struct.Struct("q")


@dataclass(frozen=True)
class Hello:
    """What a host is told first. It answers with the libraries' versions, or why it has none."""

    #: Of pytest, with which the host ends.
    parent_pid: int
    scratch: Path
    search_path: list[str]
    variables: dict[str, str]
    #: For its workers, as `multiprocessing` names it.
    start_method: str


@dataclass(frozen=True)
class Request:
    """A job for the worker, and its limits. `Pulse`s may come before the response."""

    #: A pickled (job, working folder, sys.path, kernels' folder). The host passes it on unread.
    job: bytes
    seconds: float
    memory_bytes: int


@dataclass(frozen=True)
class Replace:
    """Ends the worker and starts another. There is no response."""

    #: Modules that the host imports first, so that no later worker has to.
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pulse:
    """Sent each second while a job runs, and whenever the job says something."""

    stage: str
    #: What the job said last.
    text: str


@dataclass(frozen=True)
class Death:
    """How a worker ended in the middle of a job."""

    #: "device" is a remote one that went silent.
    kind: Literal["crash", "timeout", "memory", "device"]
    #: For a crash: a signal's name, or "exit code N".
    how: str
    position: Position


@dataclass(frozen=True)
class Response:
    """What came of a request."""

    #: The job's pickled answer or exception, or how the worker died.
    body: bytes | Death
    #: The end of what the job wrote to stdout and stderr.
    log: str
    resident_bytes: int
    #: The time spent in each stage.
    seconds: dict[str, float]
    #: Whether it ran machine code that other workers may have made.
    shared_kernels: bool
