"""What is known about a case once it has run. These types are the layout of report.json."""

import enum
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, structs

from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.latency import Latency
from pytest_tvm.core.source import Place


class Status(enum.StrEnum):
    """How a case ended. A "fault" is TVM's; an "error" is red, but someone else's."""

    _kind: str

    def __new__(cls, name: str, kind: str = "") -> "Status":
        status = str.__new__(cls, name)
        status._value_, status._kind = name, kind
        return status

    PASSED = "passed", "pass"
    COMPILED = "compiled", "build"
    UNCHANGED = "unchanged", "same"
    UNSUPPORTED = "unsupported", "fault"
    IMPORT_ERROR = "import-error", "fault"
    COMPILE_ERROR = "compile-error", "fault"
    RUNTIME_ERROR = "runtime-error", "fault"
    CRASH = "crash", "fault"
    TIMEOUT = "timeout", "fault"
    OUT_OF_MEMORY = "out-of-memory", "fault"
    MISMATCH = "mismatch", "fault"
    SLOWER = "slower", "fault"
    INVALID_MODEL = "invalid-model", "error"
    PLUGIN_ERROR = "plugin-error", "error"
    UNCONVERTIBLE = "unconvertible", "skip"
    NO_REFERENCE = "no-reference", "skip"
    INCONCLUSIVE = "inconclusive", "skip"
    SKIPPED = "skipped", "skip"

    @property
    def is_green(self) -> bool:
        """Whether TVM did all that was asked of it. Only `PASSED` says that it was right."""
        return self._kind in ("pass", "build")

    def needs_a_run(self, stage: str | None = None) -> bool:
        """Whether it tells of something that compiling alone cannot show.

        A crash or a limit can strike anywhere, so there the fault's `stage` decides.
        """
        before_running = (Status.UNSUPPORTED, Status.IMPORT_ERROR, Status.COMPILE_ERROR)
        is_early = self in before_running or stage in ("import", "compile")
        return self in (Status.PASSED, Status.INCONCLUSIVE) or (self.is_fault and not is_early)

    @property
    def is_skip(self) -> bool:
        return self._kind == "skip"

    @property
    def is_error(self) -> bool:
        return self._kind == "error"

    @property
    def is_fault(self) -> bool:
        return self._kind == "fault"

    @property
    def is_red(self) -> bool:
        return self.is_fault or self.is_error


class Gravity(enum.StrEnum):
    """How much a fault matters to those who would mend it, the gravest first."""

    WRONG_RESULT = "wrong result"
    CRASH = "crash"
    ERROR = "error"
    STATED_LIMIT = "stated limit"
    UNSUPPORTED = "unsupported"
    NAN_ONLY = "NaN only"

    @classmethod
    def of(cls, status: Status) -> "Gravity":
        """What the status alone says."""
        by_status = {
            Status.MISMATCH: cls.WRONG_RESULT,
            Status.CRASH: cls.CRASH,
            Status.UNSUPPORTED: cls.UNSUPPORTED,
        }
        return by_status.get(status, cls.ERROR)

    @property
    def rank(self) -> int:
        return list(Gravity).index(self)


BaselineVerdict = Literal["new", "known", "changed", "fixed"]
#: How far a failing case was searched for faults: to the first, past some, or to the end.
Searched = Literal["first", "some", "all"]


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
    """A rewrite, frozen dims or both, as tried on the whole model."""

    name: str
    helps: bool
    #: Python that applies it, where that needs none of the plugin's own rewrites.
    lines: str = ""
    #: The option that applies it, and the dims that it freezes.
    how: str = ""
    #: The `pytest-tvm adapt` command that saves such a model.
    command: str = ""
    #: Why it could not be tried.
    obstacle: str = ""
    #: Whether it comes from the baseline, and was not tried in this run.
    recorded: bool = False


def obstacles_of(remedies: list[Remedy]) -> list[str]:
    """Each reason once, with the first remedy that it stood in the way of."""
    names = {each.obstacle: each.name for each in reversed(remedies) if each.obstacle}
    return [f"{name}: {obstacle}" for obstacle, name in reversed(names.items())]


class PassCount(Struct, frozen=True):
    """How often a pass ran, and how often it changed the module."""

    ran: int = 0
    changed: int = 0


PassCounts = dict[str, PassCount]


def added_counts(parts: Iterable[PassCounts]) -> PassCounts:
    total: PassCounts = {}
    for name, more in (pair for part in parts for pair in part.items()):
        so_far = total.get(name, PassCount())
        total[name] = PassCount(so_far.ran + more.ran, so_far.changed + more.changed)
    return total


class Reduction(Struct, frozen=True):
    nodes_before: int
    nodes_after: int
    verified: Literal["verified", "flaky", "not verified"]
    holds_weights: bool = False


class OtherBuild(Struct, frozen=True):
    """How a case ends on the TVM that --tvm-against names."""

    status: Status
    message: str = ""
    #: The operator in which it fails there.
    op: str | None = None

    @property
    def outcome(self) -> str:
        """Such as `mismatch in Resize`."""
        return " in ".join(filter(None, [self.status, self.op]))


class Way(Struct, frozen=True, omit_defaults=True):
    """How an exception comes about, in terms that outlast TVM's renaming and rewording."""

    #: The exception's class.
    error: str
    #: Of the statement that raised, and its condition. Empty where only the class was recorded.
    digest: str = ""

    def admits(self, now: "Way | None") -> bool:
        return bool(now and now.error == self.error and self.digest in ("", now.digest))


class Fault(Struct, frozen=True, kw_only=True):
    """One entry of a case's `findings`. The fields mean what they do in `Result`."""

    status: Status
    message: str = ""
    notes: list[str] = []
    stage: str | None = None
    gravity: Gravity | None = None
    cause: str | None = None
    former_causes: list[str] = []
    #: None unless TVM raised an exception.
    way: Way | None = None
    culprit: Culprit | None = None
    #: Where in TVM to look for it.
    source: list[Place] = []
    differences: list[Difference] = []
    #: How many nodes fail with this cause.
    count: int = 1
    reproducer: str | None = None
    reduction: Reduction | None = None
    baseline: BaselineVerdict | None = None


class Result(Struct, frozen=True, kw_only=True):
    id: str
    model: str
    opset: int | None = None
    shape_mode: str = "static"
    shapes: dict[str, list[int]] = {}
    target: str = "llvm"
    pipeline: str = "default"
    rewrite: str = "none"
    device: str = "local"
    status: Status
    message: str = ""
    notes: list[str] = []
    #: How far TVM had come at its fault: "import", "compile", "run", "compare" or "measure".
    stage: str | None = None
    gravity: Gravity | None = None
    cause: str | None = None
    #: Patterns for the ids under which an earlier release of the plugin may have recorded it.
    former_causes: list[str] = []
    culprit: Culprit | None = None
    #: A folder, relative to the results folder.
    reproducer: str | None = None
    #: The folder that --tvm-dump-ir has filled, likewise.
    ir: str | None = None
    #: "changed" on a skipped case means that it passed in the baseline: lost coverage.
    baseline: BaselineVerdict | None = None
    other_build: OtherBuild | None = None
    #: Whether a skip is meant: the user asked for it, or the baseline records it.
    excused: bool = False
    cached: bool = False
    seconds: dict[str, float] = {}
    #: Whether the compile and run of another opset served, the imported modules being equal.
    shared_build: bool = False
    #: Whether a user's pipeline changed the module. None if none ran.
    pipeline_changed: bool | None = None
    #: The passes of a stock or user's pipeline, in the order in which they first ran.
    passes: PassCounts = {}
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
    #: The line of `moved` that says what this case gave in the baseline.
    was: str = ""
    rerun: str = ""
    #: Every fault of TVM's, the first included.
    findings: list[Fault] = []
    searched: Searched = "first"
    #: The share of the model's nodes whose results in TVM were compared.
    checked: float = 0.0
    #: Whether only a check that pytest-tvm 0.1 lacked, such as of an inner value, gives the status.
    closer_look: bool = False
    #: The causes that the baseline has for this case and that are gone, while others remain.
    mended: list[str] = []
    #: Whether something outside the check decided: pytest, a kill, or a swap of the model's file.
    provisional: bool = False
    #: How each earlier attempt failed, where pytest-rerunfailures ran the test again.
    failed_attempts: list[str] = []
    latency: Latency | None = None
    #: Why a case that should have been timed was not.
    untimed: str = ""
    #: The operators that the model holds.
    operators: list[str] = []

    @property
    def workaround(self) -> Remedy | None:
        return next((each for each in self.remedies if each.helps), None)

    @property
    def is_recordable(self) -> bool:
        """Whether a baseline may accept it."""
        if is_generated(self.model) and self.status.is_red and not self.cause:
            return False
        if self.status is Status.UNCHANGED or (self.other_build and self.baseline == "known"):
            return False  # nothing was run, or nothing was located
        return not self.provisional and self.status is not Status.PLUGIN_ERROR


class BaselineUsed(Struct, frozen=True):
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
    baseline: BaselineUsed | None = None
    #: The environment of the TVM that --tvm-against names.
    against: dict[str, str] | None = None
    #: In a merged report: this run's part of the report's own count.
    generated: "GeneratedGraphs | None" = None


class GeneratedGraphs(Struct, frozen=True, kw_only=True):
    """What --tvm-generate ran. The cases that passed are counted here, and listed nowhere."""

    graphs: int = 0
    passed: int = 0
    compiled: int = 0
    unchanged: int = 0
    #: The cases for which --tvm-generate-seconds left no time.
    left_out: int = 0
    #: In how many graphs each operator stood.
    operators: dict[str, int] = {}
    #: For each of the user's pipelines: in how many passing cases it changed the module, or not.
    changed_by: dict[str, int] = {}
    unchanged_by: dict[str, int] = {}
    #: Over those passing cases.
    passes: PassCounts = {}


class Report(Struct, frozen=True, kw_only=True):
    format: int = 1
    #: Library versions. Where merged runs disagree, the values are joined by ", ".
    environment: dict[str, str]
    runs: list[Run] = []
    #: Ids that passed in the baseline and exist no more.
    gone: list[str] = []
    #: The models of those ids whose files are gone.
    deleted: list[str] = []
    #: Folders that a merge was given, and that held no results.
    missing: list[str] = []
    generated: GeneratedGraphs | None = None
    #: Over all cases, and by name.
    passes: PassCounts = {}
    cases: list[Result]

    def with_passes_counted(self) -> "Report":
        parts = [each.passes for each in (*self.cases, self.generated) if each]
        return structs.replace(self, passes=dict(sorted(added_counts(parts).items())))

    @property
    def against(self) -> str | None:
        """The version of the other build, if the cases were compared with one."""
        return next((run.against.get("tvm", "") for run in self.runs if run.against), None)
