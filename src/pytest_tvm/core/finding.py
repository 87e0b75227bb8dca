"""What one failing trial shows."""

import enum
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pytest_tvm.core.inside import Cover, Hidden
from pytest_tvm.core.marker import Position
from pytest_tvm.core.result import BaselineVerdict, Culprit, Difference, Gravity, Status
from pytest_tvm.core.rival import OnRival
from pytest_tvm.core.symptom import OBJECTION, ONLY_NAN, Symptom
from pytest_tvm.core.trial import Edge, Sample, Trial

if TYPE_CHECKING:
    from onnx import ModelProto

_FAST_MATH = (
    "TVM compiles CUDA with --use_fast_math by default, so Div, Pow, Tanh, Sin and the like are "
    "approximate there, and Pow of a negative base may be NaN"
)


class Part(enum.Enum):
    """What kind of thing TVM fails on."""

    NODE = enum.auto()
    #: A call to a function that the model defines itself.
    LOCAL_FUNCTION = enum.auto()
    #: An input's type or dims, whatever reads it.
    DECLARATION = enum.auto()
    #: Any model at all.
    TOOLCHAIN = enum.auto()


@dataclass(frozen=True)
class OnHost:
    """How a trial that fails on another target or device goes on this machine's CPU."""

    status: Status
    symptom: Symptom | None


@dataclass(frozen=True)
class Finding:
    """One way in which one trial fails. `diagnosis/` works out the rest."""

    symptom: Symptom
    message: str
    trial: Trial
    position: Position
    #: Where it shows: the node that raised or was judged wrong, and the pass.
    seen_in: Culprit = field(default_factory=Culprit)
    #: An output of the top-level node that holds that one. Nodes need not have names; outputs do.
    output: str | None = None
    part: Part = Part.NODE
    unsupported_ops: tuple[str, ...] = ()
    differences: tuple[Difference, ...] = ()
    log: str = ""
    #: The class of the exception, if one was raised.
    error: str | None = None
    #: What the judge has to say of it. They may hold figures that come of the user's values.
    remarks: tuple[str, ...] = ()
    #: Whether a witness contradicts the reference, so that the fault may be the reference's.
    is_disputed: bool = False
    #: Whether it shows in some fresh workers only.
    is_flaky: bool = False
    #: Whether the result changes with what the memory held before the run.
    is_stale: bool = False
    #: The stock pass that is at fault. It is the last of the trial's, which is right without it.
    stock_pass: str | None = None
    hidden: Hidden | None = None
    on_host: OnHost | None = None
    on_rival: OnRival | None = None
    #: The nodes that earlier releases of the plugin, with their other rules, took for wrong.
    former_symptoms: tuple[Symptom, ...] = ()

    @property
    def status(self) -> Status:
        return self.symptom.status

    @property
    def model(self) -> "ModelProto":
        return self.trial.model.value

    @property
    def sample(self) -> Sample:
        return self.trial.samples[self.position.sample]

    @property
    def whole(self) -> Trial:
        """The trial that was asked about, where this one was made from it to show the fault."""
        return self.hidden.whole if self.hidden else self.trial

    @property
    def whole_index(self) -> int:
        """Of the sample of `whole` on which it shows."""
        return self.hidden.sample if self.hidden else self.position.sample

    @property
    def whole_sample(self) -> Sample:
        return self.whole.samples[self.whole_index]

    @property
    def among_all_nodes(self) -> "Finding":
        """The same in the model that was asked about, where this one may be only a part of that."""
        if not self.hidden or self.hidden.cover is not Cover.GATE:
            return self
        position = replace(self.position, sample=self.hidden.sample)
        return replace(self, trial=self.hidden.whole, position=position)

    @property
    def standing(self) -> BaselineVerdict | None:
        """How it compares with the other build, if there is one."""
        return self.on_rival.standing_of(self.symptom) if self.on_rival else None

    @property
    def is_objection(self) -> bool:
        """Whether only the user's comparison sees it, so that no script could show it."""
        return self.symptom.how == OBJECTION

    @property
    def is_reducible(self) -> bool:
        """Every part of a model needs a reference."""
        return self.sample.computed is not None and not self.is_objection

    @property
    def gravity(self) -> Gravity:
        symptom = self.symptom
        if symptom.how == ONLY_NAN and symptom.op:
            return Gravity.NAN_ONLY
        if symptom.raised and symptom.raised.is_stated_limit:
            return Gravity.STATED_LIMIT
        return Gravity.of(self.status)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = ["only the handling of NaN differs"] * (self.gravity is Gravity.NAN_ONLY)
        notes += ["TVM reads memory that it never wrote, so the result is chance"] * self.is_stale
        notes += self.remarks
        notes += [self.hidden.cover.value] if self.hidden else []
        notes += ["the fault is flaky: it does not show in every run"] * self.is_flaky
        if host := self.on_host:
            usual = {Status.PASSED: "passes", self.status: "fails with the same status"}
            outcome = usual.get(host.status, f"gives {host.status} instead")
            notes.append(f"on the host's own CPU (target llvm), the whole model {outcome}")
            is_only_there = self.status is Status.MISMATCH and host.status is not self.status
            notes += [_FAST_MATH] * (is_only_there and self.trial.toolchain.is_cuda)
        return tuple(notes)

    def is_excused_at(self, edge: Edge) -> bool:
        """Whether it is only a note, where it shows on a sample at that edge."""
        is_open = (self.seen_in.op, self.output) in edge.excused
        return edge.is_only_noted or is_open or (edge.needs_proof and self.is_disputed)

    def shows_in(self, other: "Finding | None") -> bool:
        """Whether another trial's finding is the same fault."""
        return other is not None and self.symptom.covers(other.symptom)

    def noting(self, *remarks: str) -> "Finding":
        return replace(self, remarks=(*self.remarks, *remarks))
