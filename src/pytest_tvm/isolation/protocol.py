"""What pytest's process, the host and the worker say to each other."""

from dataclasses import dataclass, field
from typing import Literal

from pytest_tvm.core.case import Position


@dataclass(frozen=True)
class Request:
    #: A pickled (job name, args, kwargs, sys.path). The host passes it on unread.
    job: bytes
    #: Applies to the reference's part and to TVM's part, each on its own.
    seconds: float
    memory_bytes: int


@dataclass(frozen=True)
class Replace:
    """Ends the worker and starts another. There is no reply."""

    #: Modules that the host imports first, so that no later worker has to.
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Death:
    kind: Literal["crash", "timeout", "memory"]
    #: For a crash: a signal's name, or "exit code N".
    how: str
    position: Position
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    #: A pickled ("value" | "usage" | "memory" | "bug", content), or how the worker died.
    body: bytes | Death
    #: The end of what the job wrote to stdout and stderr.
    log: str
    resident_bytes: int
