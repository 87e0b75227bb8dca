"""What is known about a case once it has run. These types are the layout of report.json."""

import enum
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field


class Status(enum.StrEnum):
    PASSED = "passed"
    UNSUPPORTED = "unsupported"
    IMPORT_ERROR = "import-error"
    COMPILE_ERROR = "compile-error"
    RUNTIME_ERROR = "runtime-error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out-of-memory"
    MISMATCH = "mismatch"
    INVALID_MODEL = "invalid-model"
    PLUGIN_ERROR = "plugin-error"
    UNCONVERTIBLE = "unconvertible"
    NO_REFERENCE = "no-reference"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"

    @property
    def is_skip(self) -> bool:
        return self in ("unconvertible", "no-reference", "inconclusive", "skipped")

    @property
    def is_error(self) -> bool:
        """Red, but not TVM's fault."""
        return self in ("invalid-model", "plugin-error")

    @property
    def is_fault(self) -> bool:
        """Charged to TVM."""
        return not (self is Status.PASSED or self.is_skip or self.is_error)

    @property
    def is_red(self) -> bool:
        return self.is_fault or self.is_error


def fails_alike(
    status: Status, cause: str | None, new_status: Status, new_cause: str | None
) -> bool:
    """Where a limit strikes is chance, so for limits the status alone decides."""
    is_limit = status in (Status.TIMEOUT, Status.OUT_OF_MEMORY)
    return status is new_status and (is_limit or cause is None or cause == new_cause)


BaselineVerdict = Literal["new", "known", "changed", "fixed"]


class Culprit(Struct, frozen=True):
    op: str | None = None
    node: str | None = None
    pass_name: str | None = field(default=None, name="pass")


class WrongValue(Struct, frozen=True):
    """One element. The values are text because JSON has no NaN."""

    index: list[int]
    expected: str
    actual: str


class Difference(Struct, frozen=True):
    """How one output differs. Only the kinds "values" and "nan" have counts."""

    output: str
    kind: Literal["count", "type", "shape", "dtype", "nan", "values"]
    summary: str
    wrong: int = 0
    total: int = 0
    #: The tolerance that would have passed, or None if none would.
    error: float | None = None
    allowed: float | None = None
    worst: list[WrongValue] = []
    #: The share of wrong values in each of up to 64 equal runs of the flattened output.
    spread: list[float] = []

    @property
    def worst_lines(self) -> list[str]:
        return [f"at {w.index}: TVM {w.actual}, expected {w.expected}" for w in self.worst]


class Remedy(Struct, frozen=True):
    """Something tried on the original model, and the Python lines that apply it."""

    name: str
    helps: bool
    lines: str = ""


class Reduction(Struct, frozen=True):
    nodes_before: int
    nodes_after: int
    verified: Literal["verified", "flaky", "not verified"]
    holds_weights: bool = False


class Result(Struct, frozen=True, kw_only=True):
    id: str
    model: str
    opset: int | None = None
    shape_mode: str = "static"
    shapes: dict[str, list[int]] = {}
    target: str = "llvm"
    pipeline: str = "default"
    status: Status
    message: str = ""
    notes: list[str] = []
    cause: str | None = None
    culprit: Culprit | None = None
    #: A folder, relative to the results folder.
    reproducer: str | None = None
    #: "changed" on a skipped case means that it passed in the baseline: lost coverage.
    baseline: BaselineVerdict | None = None
    cached: bool = False
    seconds: dict[str, float] = {}
    #: Whether the compile and run of another opset served, the imported modules being equal.
    shared_build: bool = False
    #: The TVM version, which differs between cases once matrix legs are merged.
    tvm: str = ""
    model_sha256: str = ""
    #: Each input's declared type, such as "float32[N,3]".
    model_inputs: dict[str, str] = {}
    unsupported_ops: list[str] = []
    differences: list[Difference] = []
    #: The end of TVM's traceback and of what it wrote to stderr.
    log: str = ""
    reduction: Reduction | None = None
    remedies: list[Remedy] = []
    #: What differs from the baseline's run: the old status, the model file, the libraries.
    moved: list[str] = []
    rerun: str = ""


class BaselineFile(Struct, frozen=True):
    """The baseline that a run was held to, as it was when the run started."""

    #: Never absolute, since reports get published.
    path: str
    #: Empty if the file did not exist yet.
    sha256: str


class Run(Struct, frozen=True, kw_only=True):
    """One pytest invocation. A merged report has several."""

    environment: dict[str, str]
    #: (I, N) of --tvm-shard.
    shard: tuple[int, int] | None = None
    #: Equal for the shards of one matrix leg.
    matrix: str = ""
    #: False if the run was interrupted.
    complete: bool = True
    #: None in a report from a release that recorded neither this nor the baseline.
    started: Annotated[datetime, Meta(tz=True)] | None = None
    baseline: BaselineFile | None = None


class Report(Struct, frozen=True, kw_only=True):
    format: int = 1
    #: Library versions. Where merged runs disagree, the values are joined by ", ".
    environment: dict[str, str]
    runs: list[Run] = []
    #: Ids that passed in the baseline and exist no more.
    gone: list[str] = []
    cases: list[Result]
