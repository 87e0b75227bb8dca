"""What running a trial shows."""

from dataclasses import dataclass, field, replace

from pytest_tvm.core.case import ShapeMode, Shapes, Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import PassCounts, Status
from pytest_tvm.core.rival import OnRival
from pytest_tvm.core.trial import Sample, Trial


@dataclass(frozen=True)
class Verdict:
    """A status with its reasons. It has a finding exactly if the status is TVM's fault."""

    status: Status
    message: str = ""
    notes: tuple[str, ...] = ()
    #: Notes that count only if the case passes.
    caveats: tuple[str, ...] = ()
    #: Each reason why outputs that differ are no fault, with the difference that it excuses.
    excuses: dict[str, str] = field(default_factory=dict)
    #: Whether it is inconclusive because the outputs differ, though no node is at fault and no
    #: output is further off than rounding excuses.
    is_rounding: bool = False
    #: Whether it is inconclusive, and would pass if rounding excused a difference of any size.
    is_past_bound: bool = False
    #: Whether the user's comparison has accepted every sample.
    is_approved: bool = False
    #: The share of the nodes in which a fault would have shown, if the outputs were compared.
    checked: float = 1.0
    shapes: Shapes = field(default_factory=dict)
    #: The time spent in each stage.
    seconds: dict[str, float] = field(default_factory=dict)
    finding: Finding | None = None
    #: For a failure that is not TVM's: a traceback, or what was written to stderr.
    log: str = ""
    #: Set where it may differ from the case's, as when exploring falls back to frozen dims.
    shape_mode: ShapeMode | None = None
    cached: bool = False
    #: Whether another opset's build served, because the imported modules were equal.
    shared_build: bool = False
    #: Whether a user's pipeline changed the module. None if none ran.
    pipeline_changed: bool | None = None
    passes: PassCounts = field(default_factory=dict)
    #: The sample at which the run stopped, because it did not pass.
    stopped_at: int | None = None
    #: The samples at edges that did not pass, and were only noted.
    unproven: tuple[int, ...] = ()
    #: Each sample with TVM's outputs for it, if they were asked for. A failing one comes first.
    runs: tuple[tuple[Sample, Values], ...] = ()
    on_rival: OnRival | None = None
    #: What was examined. None if nothing ran, or many trials did.
    trial: Trial | None = None
    #: The model's, if it was loaded.
    operators: tuple[str, ...] = ()

    def charging(self, finding: Finding) -> "Verdict":
        status, message = finding.status, finding.message
        return replace(self.decided(status), message=message, finding=finding)

    def decided(self, status: Status) -> "Verdict":
        """With another status, and without the reasons for its present one."""
        return replace(self, status=status, finding=None, is_rounding=False, is_past_bound=False)

    @property
    def weight(self) -> tuple[bool, ...]:
        """Of the verdicts on several outputs or samples, the heaviest stands for all."""
        is_open = self.status.is_skip and not self.is_rounding
        return self.status.is_red, self.status.is_skip, is_open, not self.is_past_bound

    def noting(self, *notes: str) -> "Verdict":
        return replace(self, notes=(*self.notes, *notes))


def verdict_of(finding: Finding) -> Verdict:
    return Verdict(finding.status, finding.message, shapes=finding.sample.shapes, finding=finding)


class NoVerdictError(Exception):
    """The case cannot say anything about TVM."""

    def __init__(self, status: Status, message: str, log: str = "") -> None:
        super().__init__(status, message, log)
        self.verdict = Verdict(status, message, log=log)
