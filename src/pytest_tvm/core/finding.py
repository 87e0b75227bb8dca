"""One fault of TVM, from the moment it shows until it has a reproducer."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pytest_tvm.core.marker import Position
from pytest_tvm.core.result import Culprit, Difference, Reduction, Remedy, Status
from pytest_tvm.core.trial import Sample, Trial

if TYPE_CHECKING:
    from onnx import ModelProto


#: The `subject` of a fault in how TVM handles the functions that a model defines itself.
LOCAL_FUNCTION = "A call to a local function"


@dataclass(frozen=True)
class Symptom:
    """How a trial fails, free of paths, addresses, node names, sizes and seeds."""

    status: Status
    detail: str = ""
    op: str | None = None
    #: What sets this use of the operator apart from other uses, such as "mode=cubic".
    traits: tuple[str, ...] = ()
    #: The Relax operator at which an error surfaced. One bug can surface at several, so this
    #: is no part of its cause, but it keeps a reduction from drifting to another bug.
    site: str | None = None

    def shows_in(self, finding: "Finding | None") -> bool:
        """Whether that is the same fault. It may know the operator where this does not."""
        if finding is None:
            return False
        other = finding.symptom
        if (self.status, self.detail, self.site) != (other.status, other.detail, other.site):
            return False
        return self.op is None or (self.op, self.traits) == (other.op, other.traits)


@dataclass(frozen=True)
class Finding:
    """A fault, the trial in which it shows, and all that has been learned about it."""

    symptom: Symptom
    message: str
    trial: Trial
    position: Position
    culprit: Culprit = field(default_factory=Culprit)
    #: An output of the top-level node at fault. Nodes need not have names; outputs do.
    suspect: str | None = None
    unsupported_ops: tuple[str, ...] = ()
    differences: tuple[Difference, ...] = ()
    log: str = ""
    #: The class of the exception, if one was raised.
    error_type: str | None = None
    notes: tuple[str, ...] = ()
    #: Whether a witness contradicts the reference, so that the fault may be the reference's.
    is_disputed: bool = False
    #: What earlier releases of the plugin may have taken the fault for.
    former_symptoms: tuple[Symptom, ...] = ()
    #: What is at fault where no operator is, such as "An input declared as int4[2]".
    subject: str | None = None
    #: The operator that raises, where the culprit only sets the fault up.
    raiser: str | None = None
    #: If what raised serves several converters: a name for that code, and its statement.
    shared_code: tuple[str, str] | None = None
    # The engine adds the rest. See `Result` for their meaning.
    cause: str | None = None
    former_causes: tuple[str, ...] = ()
    #: How many nodes fail with this cause.
    nodes: int = 1
    reproducer: str | None = None
    reduction: Reduction | None = None
    remedies: tuple[Remedy, ...] = ()

    @property
    def status(self) -> Status:
        return self.symptom.status

    @property
    def model(self) -> "ModelProto":
        return self.trial.model.value

    @property
    def sample(self) -> Sample:
        return self.trial.samples[self.position.sample]

    def noting(self, *notes: str) -> "Finding":
        return replace(self, notes=(*self.notes, *notes))
