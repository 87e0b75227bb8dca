"""A case, and what checking it gives back. Both cross the process boundary."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from pytest_tvm.core.result import Culprit, Difference, Status

#: An array, a list of values (an ONNX sequence), or None (an empty optional).
Value = Any
Values = dict[str, Value]
Shapes = dict[str, list[int]]
ShapeMode = Literal["static", "dynamic"]
Pattern = Literal["zeros", "ones", "ties", "random", "nonfinite"]

BUILT_IN_PIPELINES = ("default", "fused", "tuned")


class InputSetting(Struct, frozen=True, forbid_unknown_fields=True):
    """How to fill one input: with a `value`, from a `range`, or by a `pattern`."""

    value: bool | int | float | str | list[Any] | None = None
    range: tuple[int | float, int | float] | None = None
    pattern: Pattern | None = None
    scale: Annotated[float, Meta(gt=0)] = 1.0
    seed: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if sum(way is not None for way in (self.value, self.range, self.pattern)) != 1:
            raise ValueError("give exactly one of value, range and pattern")
        if self.range and not -1e300 < self.range[0] < self.range[1] < 1e300:
            raise ValueError("a range is half-open and finite: [low, high] with low < high")


@dataclass(frozen=True)
class ShapeSet:
    """The sizes that the user fixed. The rest are chosen automatically."""

    dims: dict[str, int] = field(default_factory=dict)
    shapes: Shapes = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.dims or self.shapes)


@dataclass(frozen=True, kw_only=True)
class Case:
    #: The model's path as it appears in ids.
    model: str
    #: The file, or a serialized model from `zoo.model.load_model` or derived from one.
    source: Path | bytes
    name: str = ""
    #: None keeps the model's own.
    opset: int | None = None
    shape_mode: ShapeMode = "static"
    shape_sets: tuple[ShapeSet, ...] = (ShapeSet(),)
    target: str = "llvm"
    pipeline: str = "default"
    seed: int = 0
    tolerance: float | None = None
    output_tolerances: dict[str, float] = field(default_factory=dict)
    inputs: dict[str, InputSetting] = field(default_factory=dict)
    #: Ready inputs, in place of stored or generated ones.
    feeds: tuple[Values, ...] = ()
    timeout: float = 900.0
    #: In GB. None is most of the machine's memory.
    memory: float | None = None
    tune_trials: int = 8
    #: How many examples Hypothesis tries. 0 for an ordinary case.
    explore: int = 0
    #: Whether exploring may fall back to static shapes where the dynamic build fails.
    explore_static: bool = True
    #: One of many guesses, so if onnxruntime rejects it nobody needs to know why.
    is_trial: bool = False
    #: A verdict that is known without running anything.
    settled: tuple[Status, str] | None = None

    @property
    def id(self) -> str:
        return f"{self.model}::{self.name}"


@dataclass(frozen=True)
class Sample:
    """Inputs, with the outputs that they should give."""

    feed: Values
    #: From onnxruntime, or None if it cannot run the model.
    computed: Values | None
    #: From the zoo's files.
    stored: Values | None = None

    @property
    def expected(self) -> Values:
        return self.computed if self.computed is not None else self.stored or {}

    @property
    def shapes(self) -> Shapes:
        return {name: list(v.shape) for name, v in self.feed.items() if hasattr(v, "shape")}


@dataclass(frozen=True)
class Subject:
    """Exactly what TVM was given: the model after opset conversion, and one sample."""

    model: bytes
    sample: Sample


@dataclass(frozen=True)
class Symptom:
    """How a case fails, free of paths, addresses, node names, sizes and seeds."""

    status: Status
    detail: str = ""
    op: str | None = None
    #: What sets this use of the operator apart from other uses.
    traits: tuple[str, ...] = ()
    #: The Relax operator at which an error surfaced. One bug can surface at several, so this
    #: is no part of its cause, but it keeps a reduction from drifting.
    site: str | None = None

    def shows_in(self, other: "Symptom | None") -> bool:
        """Whether `other` is the same fault. It may know the operator where this does not."""
        if other is None:
            return False
        if (self.status, self.detail, self.site) != (other.status, other.detail, other.site):
            return False
        return self.op is None or (self.op, self.traits) == (other.op, other.traits)


@dataclass(frozen=True)
class Position:
    """How far a check had come."""

    stage: str = "load"
    #: Which of the case's samples was in use.
    sample: int = 0
    #: The TVM pass or the kernel that was running.
    step: str | None = None
    #: How many passes had started before that pass.
    pass_number: int | None = None

    @property
    def in_tvm(self) -> bool:
        return self.stage in ("import", "compile", "run")


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    notes: tuple[str, ...] = ()
    shapes: Shapes = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    position: Position = Position()
    symptom: Symptom | None = None
    culprit: Culprit | None = None
    #: An output of the top-level node at fault. Nodes need not have names; outputs do.
    suspect: str | None = None
    unsupported_ops: tuple[str, ...] = ()
    differences: tuple[Difference, ...] = ()
    log: str = ""
    #: Whether another opset's build served, because the imported modules were equal.
    shared_build: bool = False
    #: Each sample with TVM's outputs for it, if they were asked for. A failing one comes first.
    runs: tuple[tuple[Sample, Values], ...] = ()
