"""One concrete test of TVM. It lives in files, so that any worker can take it up."""

import dbm.dumb
import hashlib
import pickle
import shelve
import threading
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from pytest_tvm.core.case import Limits, ShapeMode, Shapes, Values
from pytest_tvm.core.rewrites import NO_REWRITE
from pytest_tvm.core.toolchain import Toolchain

if TYPE_CHECKING:
    from onnx import ModelProto

ONNXRUNTIME = "onnxruntime"
#: What a kernel finds in its result before it writes there. It fits every dtype.
DIRT = 77
#: With this, glibc's fresh memory reads as about 12,700 in float32, and 6 in float16.
MALLOC_PERTURB = 0xB9
ONNX_REFERENCE = "onnx.reference"

T = TypeVar("T")


@dataclass(frozen=True)
class Stored(Generic[T]):
    """A value in a file that is named after its content. Only the path crosses processes."""

    path: Path

    @cached_property
    def value(self) -> T:
        loaded: T = pickle.loads(self.path.read_bytes())
        return loaded

    def __reduce__(self) -> Any:
        return Stored, (self.path,)


def store(value: T, folder: Path) -> Stored[T]:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    path = folder / hashlib.sha256(data).hexdigest()
    folder.mkdir(parents=True, exist_ok=True)
    if not path.exists():  # whoever else stores it, or is killed doing so, none reads a part
        partial = path.with_suffix(f".{threading.get_native_id()}")
        partial.write_bytes(data)
        partial.replace(path)
    return Stored(path)


def open_shelf(path: Path, mode: Literal["r", "n"]) -> "shelve.Shelf[Any]":
    """A dict on disk. The platform's own dbm may limit the size of a value."""
    database: Any = dbm.dumb.open(path, mode)  # noqa: SIM115
    return shelve.Shelf(database, pickle.HIGHEST_PROTOCOL)


@dataclass(frozen=True)
class Origins:
    """Where a model's inputs and constants came from, by name. The rest are the user's."""

    #: Drawn by the plugin, or computed from nothing of the user's.
    public: tuple[str, ...] = ()
    #: Computed from the user's values, by nodes that have been cut away.
    computed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Edge:
    """Why a sample was added to the ordinary ones. It can fail a case, but not leave it open."""

    #: Completes "with …", as in "past = 0" or "a left-padded mask".
    what: str
    #: Whether nobody feeds such inputs, so that even a fault there is only a note.
    is_only_noted: bool = False
    #: For an edge of sizes, the dims that are at one.
    dims: tuple[str, ...] = ()
    #: Whether a mismatch on which the witnesses disagree is only a note.
    needs_proof: bool = False
    #: The model's own nodes that ONNX lets differ on such inputs, by operator and output.
    excused: frozenset[tuple[str, str]] = frozenset()


@dataclass(frozen=True)
class Sample:
    """Inputs, with the outputs that they should give."""

    feed: Values
    #: None if no reference can run the model.
    computed: Values | None
    #: From the zoo's files.
    stored: Values | None = None
    #: Who gave the expected outputs, for a person to read.
    source: str = ONNXRUNTIME
    origins: Origins = Origins()
    edge: Edge | None = None

    @property
    def expected(self) -> Values:
        return self.computed if self.computed is not None else self.stored or {}

    @property
    def shapes(self) -> Shapes:
        return shapes_of(self.feed)


def shapes_of(feed: Values) -> Shapes:
    return {name: list(value.shape) for name, value in feed.items() if hasattr(value, "shape")}


@dataclass
class SampleSet:
    """A trial's samples, and what a pass on them would be worth."""

    samples: list[Sample] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Why a pass would prove less than it seems to.
    caveats: list[str] = field(default_factory=list)
    #: Why a pass would prove nothing.
    vacuity: str | None = None
    #: The outputs that differ from one run of the reference to the next.
    random_outputs: set[str] = field(default_factory=set)
    #: Which edges of sizes were left out, and why.
    size_notes: list[str] = field(default_factory=list)
    #: Sizes that the reference refuses, such as "seq above 512", with inputs if TVM can try them.
    refused: dict[str, Values | None] = field(default_factory=dict)


class NodeName(NamedTuple):
    op: str
    label: str


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A model, its samples, a toolchain and limits. To try a variation, make a new one."""

    #: The model's path as it appears in ids.
    label: str
    #: What TVM is given. Its large weights stay in the user's files.
    model: "Stored[ModelProto]"
    #: The model that gave the expected outputs, before an opset conversion or another rewrite.
    original: "Stored[ModelProto]"
    data: Stored[SampleSet]
    shape_mode: ShapeMode
    toolchain: Toolchain
    limits: Limits
    tolerance: float | None
    output_tolerances: dict[str, float]
    #: The case's rewrite, if it has changed the model.
    rewrite: str = NO_REWRITE
    #: The nodes that were written another way for another opset. None where
    #: `onnx.version_converter` did all the work, or there was none to do.
    replaced: tuple[NodeName, ...] | None = None
    #: Whether the model is cut from the case's, and so has other outputs than the user knows.
    is_part: bool = False
    #: Those in the case's file.
    operators: tuple[str, ...] = ()

    @property
    def samples(self) -> list[Sample]:
        return self.data.value.samples

    @property
    def origins(self) -> Origins:
        """What holds for every sample."""
        first, *others = (sample.origins for sample in self.samples)
        public = (name for name in first.public if all(name in each.public for each in others))
        return Origins(tuple(public), first.computed)

    @property
    def on_host(self) -> "Trial":
        """The same on this machine's CPU."""
        return replace(self, toolchain=self.toolchain.on_host)

    def with_passes(self, passes: tuple[str, ...]) -> "Trial":
        """The same under these stock passes, or in the default pipeline if there are none."""
        return replace(self, toolchain=self.toolchain.with_passes(passes))

    def frozen_shapes(self, sample: Sample) -> Shapes | None:
        """What TVM is told of the inputs' sizes."""
        return sample.shapes if self.shape_mode == "static" else None
