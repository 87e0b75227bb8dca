"""What has been learned about a finding."""

from dataclasses import dataclass, field, replace

from msgspec import structs

from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.result import Culprit, Fault, Gravity, Reduction, Remedy, Way
from pytest_tvm.core.source import Source
from pytest_tvm.core.stock.table import ADDED_PASS

MOST_DIFFERENCES = 10


@dataclass(frozen=True)
class Diagnosis:
    """One fault of TVM's. Each step of `diagnosis/` takes one, and gives one that says more."""

    finding: Finding
    #: The node that goes wrong first, and the pass.
    culprit: Culprit
    part: Part = Part.NODE
    #: For a declaration: the inputs' types, such as "int4[2]".
    declared: str = ""
    #: The operator that raises, where the culprit only sets the fault up.
    raiser: str | None = None
    #: Whether the trial passes without the pass that the plugin adds to every pipeline.
    is_from_added_pass: bool = False
    remarks: tuple[str, ...] = ()
    source: Source = field(default_factory=Source)
    # `Result` says what the rest mean.
    cause: str | None = None
    former_causes: tuple[str, ...] = ()
    count: int = 1
    reproducer: str | None = None
    reduction: Reduction | None = None
    remedies: tuple[Remedy, ...] = ()

    @classmethod
    def as_seen(cls, finding: Finding) -> "Diagnosis":
        """What the finding alone says."""
        culprit = finding.seen_in if finding.part is Part.NODE else Culprit()
        pass_name = finding.stock_pass or finding.seen_in.pass_name
        return cls(finding, structs.replace(culprit, pass_name=pass_name), finding.part)

    @property
    def gravity(self) -> Gravity:
        """A limit that a node meets only through an earlier node's fault is that one's error."""
        gravity = self.finding.gravity
        return Gravity.ERROR if gravity is Gravity.STATED_LIMIT and self.raiser else gravity

    @property
    def notes(self) -> tuple[str, ...]:
        added = f"bare tvm.compile is right: the plugin's {ADDED_PASS} brings the fault"
        return (*self.finding.notes, *self.remarks, *[added] * self.is_from_added_pass)

    def noting(self, *remarks: str) -> "Diagnosis":
        return replace(self, remarks=(*self.remarks, *remarks))

    def charged_to_added_pass(self) -> "Diagnosis":
        culprit = structs.replace(self.culprit, pass_name=self.culprit.pass_name or ADDED_PASS)
        return replace(self, culprit=culprit, is_from_added_pass=True)

    def as_fault(self) -> Fault:
        """Its entry in report.json."""
        finding, raised = self.finding, self.finding.symptom.raised
        return Fault(
            status=finding.status,
            message=finding.message,
            notes=list(self.notes),
            stage=finding.position.stage,
            gravity=self.gravity,
            cause=self.cause,
            former_causes=list(self.former_causes),
            way=Way(raised.error, raised.way) if raised else None,
            culprit=self.culprit if self.culprit != Culprit() else None,
            source=self.source.places,
            differences=list(finding.differences[:MOST_DIFFERENCES]),
            count=self.count,
            reproducer=self.reproducer,
            reduction=self.reduction,
            baseline=finding.standing,
        )
