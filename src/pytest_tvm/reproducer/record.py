"""reproducer.json: what a reproducer folder is about, for the tools that read it later."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from pytest_tvm.core.outdir import read_versioned
from pytest_tvm.core.result import Reduction, Status
from pytest_tvm.core.source import Source

FILE_NAME = "reproducer.json"
FORMAT = 1


class GraphNode(Struct, frozen=True):
    """One node of the reduced graph."""

    op: str
    name: str
    inputs: list[str]
    outputs: list[str]
    culprit: bool = False


class GraphOutline(Struct, frozen=True):
    """Enough of the reduced graph to draw it. Values map to types such as "float32[2,3]"."""

    inputs: dict[str, str]
    constants: dict[str, str]
    outputs: dict[str, str]
    #: In topological order.
    nodes: list[GraphNode]


class Original(Struct, frozen=True):
    """The model that was reduced."""

    path: str
    sha256: str


class Record(Struct, frozen=True, kw_only=True):
    """The layout of reproducer.json."""

    format: int = FORMAT
    cause: str
    status: Status
    #: How the reduced model fails.
    message: str
    environment: dict[str, str]
    original: Original
    reduction: Reduction
    #: None if the graph is too large to draw.
    graph: GraphOutline | None = None
    source: Source = field(default_factory=Source)
    #: How it goes without the pass that the plugin adds. None if that pass changes nothing.
    bare: Status | None = None
    #: The note on the bug in docs/bugs.md that it matches.
    known_bug: str | None = None

    def notes_for(self, model: str) -> list[str]:
        """What a case of that model says of this reproducer."""
        whose = f"its reproducer is cut from {self.original.path}, which has the same cause"
        return [whose] * (self.original.path != model)


def write_record(record: Record, folder: Path) -> None:
    (folder / FILE_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def read_record(folder: Path) -> Record:
    return read_versioned(folder / FILE_NAME, Record, FORMAT)
