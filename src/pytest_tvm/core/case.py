"""What the user asked for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from pytest_tvm.core.result import Status
from pytest_tvm.core.toolchain import Toolchain

#: An array, a list of values (an ONNX sequence), or None (an empty optional).
Value = Any
Values = dict[str, Value]
Shapes = dict[str, list[int]]
ShapeMode = Literal["static", "dynamic"]
Pattern = Literal["zeros", "ones", "ties", "random", "edges", "nonfinite"]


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
class SizeRange:
    """The sizes from `low` to `high`, both included."""

    low: int
    #: None for no end.
    high: int | None = None

    def nearest(self, size: int) -> int:
        return max(self.low, size if self.high is None else min(size, self.high))

    def __contains__(self, size: int) -> bool:
        return self.nearest(size) == size

    def __str__(self) -> str:
        return f"{self.low}..{'' if self.high is None else self.high}"


@dataclass(frozen=True)
class ShapeSet:
    """The sizes that the user fixed. The rest are chosen automatically."""

    dims: dict[str, int] = field(default_factory=dict)
    shapes: Shapes = field(default_factory=dict)
    #: Dims whose sizes are chosen too, but only from these.
    ranges: dict[str, SizeRange] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.dims or self.shapes or self.ranges)


@dataclass(frozen=True)
class Limits:
    """What one job may use."""

    seconds: float = 900.0
    #: None is most of the machine's memory.
    gigabytes: float | None = None


@dataclass(frozen=True)
class Wants:
    """What a case asks for besides its verdict. The defaults suit a model that someone owns."""

    #: With --tvm-cache and --tvm-measure.
    caching: bool = True
    timing: bool = True
    #: To hear of a failure before its cause is known.
    early_word: bool = True
    workarounds: bool = True
    #: Its weights and inputs kept out of what is posted.
    privacy: bool = True
    #: Its failures charged to the run's total time for them.
    time_budget: bool = True
    #: One cause for a mistake that shows under many operators, and not one for each.
    shared_causes: bool = False
    #: A reproducer without the attributes that the fault does not need.
    fewest_attributes: bool = False


#: A generated graph is nobody's, and is meant to fail often. Only the bugs matter.
HUNTING = Wants(
    caching=False,
    timing=False,
    early_word=False,
    workarounds=False,
    privacy=False,
    time_budget=False,
    shared_causes=True,
    fewest_attributes=True,
)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One model in one configuration: an id and settings."""

    #: The model's path as it appears in ids.
    label: str
    path: Path
    #: For a model that was unpacked: its path through the archive, which outlasts the run.
    address: Path | None = None
    name: str = ""
    #: None keeps the model's own.
    opset: int | None = None
    #: As in --tvm-rewrite.
    rewrite: str = "none"
    shape_mode: ShapeMode = "static"
    shape_sets: tuple[ShapeSet, ...] = (ShapeSet(),)
    toolchain: Toolchain = field(default_factory=Toolchain)
    limits: Limits = Limits()
    wants: Wants = Wants()
    seed: int = 0
    tolerance: float | None = None
    output_tolerances: dict[str, float] = field(default_factory=dict)
    #: Those two as the user's own settings have them, where a download has changed them.
    own_tolerances: tuple[float | None, dict[str, float]] | None = None
    inputs: dict[str, InputSetting] = field(default_factory=dict)
    #: Ready inputs, in place of stored or generated ones.
    feeds: tuple[Values, ...] = ()
    #: Remarks for the result that are known without running anything.
    notes: tuple[str, ...] = ()
    #: Whether a pass is timed against onnxruntime.
    measure: bool = False
    #: Whether its IR is kept, however it ends.
    dump_ir: bool = False
    #: How many times slower than in the baseline is a failure.
    slowdown: float = 1.5
    #: How many examples Hypothesis tries. 0 for an ordinary case.
    explore: int = 0
    #: Whether exploring may fall back to static shapes where the dynamic build fails.
    explore_static: bool = True
    #: Hypothesis drew its shapes or inputs, so it is no error if onnxruntime rejects them.
    is_example: bool = False
    #: The operators that a generated graph holds.
    operators: tuple[str, ...] = ()
    #: A verdict that is known without running anything.
    settled: tuple[Status, str] | None = None
    #: Whether that verdict is a skip that the user asked for.
    is_skipped_by_user: bool = False

    @property
    def wants_size_edges(self) -> bool:
        """One dynamic build runs them all. Drawn examples and given inputs stand as they are."""
        is_given = self.is_example or bool(self.feeds)
        return self.shape_mode == "dynamic" and not is_given and not self.toolchain.only_compiles

    @property
    def needs_build(self) -> bool:
        """Whether it wants more of TVM than the verdict, which a cache could give."""
        return self.measure or self.dump_ir

    @property
    def id(self) -> str:
        return f"{self.label}::{self.name}"
