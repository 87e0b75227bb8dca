"""What pytest's process can ask of a worker. `Job[T]` is answered with a T, by `worker.serve`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, TypeVar

from pytest_tvm.core.case import Case, Limits, Values
from pytest_tvm.core.chain import Chain, Joined, Split
from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.imported import RelaxTypes
from pytest_tvm.core.inside import Inside
from pytest_tvm.core.latency import Latency
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.rewrites import RewriteStep
from pytest_tvm.core.rival import Stage, Whereabouts
from pytest_tvm.core.source import Source
from pytest_tvm.core.toolchain import Installation, Toolchain
from pytest_tvm.core.trial import Sample, Trial
from pytest_tvm.core.verdict import Verdict

if TYPE_CHECKING:
    from onnx import ModelProto

#: Marks a dim that follows from the inputs' dims, as a strided Conv's length does.
DERIVED_DIM = "derived "

T = TypeVar("T")


class Job(Generic[T]):
    """A request, with what the client must know to keep its workers trustworthy."""

    #: Whether it runs TVM or a user's pipeline, after which a worker is no longer fresh.
    uses_tvm: ClassVar[bool] = False
    #: Whether all other jobs on the machine must wait while it runs.
    needs_quiet: ClassVar[bool] = False
    #: Whether it must have a fresh worker.
    alone: bool = False
    #: Whether TVM must make all machine code in its usual way, and take none from other builds.
    builds_anew: bool = False

    @property
    def subject(self) -> Case | Trial | None:
        """What gives the job its limits, its model and its toolchain."""
        return None

    @property
    def limits(self) -> Limits:
        return self.subject.limits if self.subject else Limits(seconds=300)

    @property
    def tvm(self) -> Installation:
        """Whose worker takes it."""
        return self.subject.toolchain.tvm if self.subject else Installation()

    @property
    def slow_imports(self) -> list[str]:
        """The modules that are worth importing once, for this worker and all later ones."""
        return []

    def spends_worker(self, answer: T) -> bool:
        """Whether the job may have left something behind that would affect the next."""
        return self.uses_tvm


@dataclass(frozen=True)
class CheckToolchain(Job[str | None]):
    """Why this machine cannot run it, if it cannot. A mistyped one raises a UsageError."""

    uses_tvm = True
    toolchain: Toolchain


@dataclass(frozen=True)
class Prepare(Job[Trial]):
    """Load a case's model, find its samples, and store both in `folder`."""

    case: Case
    folder: Path
    #: Leave out stored data that overrides an initializer, where the model must keep its own.
    keeps_defaults: bool = False
    #: Make no trial without expected outputs, even of a model that TVM has no converter for.
    needs_reference: bool = False

    @property
    def subject(self) -> Case:
        return self.case


@dataclass(frozen=True)
class TrialJob(Job[T]):
    """A job on one trial. What it stores goes in `folder`."""

    trial: Trial
    folder: Path

    @property
    def subject(self) -> Trial:
        return self.trial


@dataclass(frozen=True)
class Vary(TrialJob[Trial]):
    """The trial with another model and inputs, and their own expected outputs."""

    model: "ModelProto"
    feed: Values
    #: Refuse a model that works at these sizes only, unless the trial's own does too.
    must_scale: bool = False


@dataclass(frozen=True)
class Rewrite(TrialJob[Trial]):
    """The trial with its model rewritten, if the reference then gives the same outputs."""

    step: RewriteStep

    @property
    def slow_imports(self) -> list[str]:
        return self.step.rewriter.slow_imports


@dataclass(frozen=True)
class Resample(TrialJob[Trial]):
    """The trial with further samples, made by the case's settings, at the edges of its sizes."""

    case: Case
    #: The dims that keep their size.
    frozen: tuple[str, ...] = ()
    #: Whether to add fresh inputs and long sizes, and to keep inputs that the reference refuses.
    is_thorough: bool = False
    #: No smaller sizes are tried: of a batch, and of any other dim.
    least: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Weigh(TrialJob[list[int]]):
    """The work in each top-level node, in multiply-adds."""


@dataclass(frozen=True)
class CutChain(TrialJob[Chain | frozenset[int]]):
    """The trial in parts. If a value cannot enter or leave TVM's, the nodes that it is due to."""

    split: Split


@dataclass(frozen=True)
class JoinChain(Job[Joined]):
    """Run onnxruntime's parts round TVM's outputs, and compare the result with the original's."""

    chain: Chain
    #: Samples of TVM's part, each with what TVM gave.
    runs: tuple[tuple[Sample, Values], ...]

    @property
    def subject(self) -> Trial:
        return self.chain.whole


@dataclass(frozen=True)
class RunTrial(Job[Verdict]):
    """Import, compile, run and compare."""

    uses_tvm = True
    trial: Trial
    #: The sample to begin with. It stops after one that does not pass.
    first: int = 0
    alone: bool = False
    builds_anew: bool = False
    #: A probe is one of many, so its worker is kept unless a kernel may have damaged it.
    is_probe: bool = False
    until: Literal["import", "compile", "compare"] = "compare"
    watch_kernels: bool = False
    keep_runs: bool = False
    #: Whether `LookInside` follows a pass.
    looks_inside: bool = False

    @property
    def subject(self) -> Trial:
        return self.trial

    def spends_worker(self, answer: Verdict) -> bool:
        # `JudgeNodes` follows a mismatch and uses the same build, unless this run only confirms it.
        if answer.finding is None or (answer.status is Status.MISMATCH and not self.alone):
            return False
        return not self.is_probe or answer.finding.position.stage == "run"


@dataclass(frozen=True)
class LookInside(TrialJob[Inside]):
    """Find the wrong nodes that the outputs of a trial, which has just run, do not show."""

    uses_tvm = True

    def spends_worker(self, answer: Inside) -> bool:
        return False


@dataclass(frozen=True)
class Measure(Job[Latency | Finding | str]):
    """Time a trial that has passed, for about `seconds`. A string says why that cannot be done."""

    uses_tvm = needs_quiet = True
    trial: Trial
    threads: int
    seconds: float
    alone: bool = False

    @property
    def subject(self) -> Trial:
        return self.trial

    def spends_worker(self, answer: Latency | Finding | str) -> bool:
        return not isinstance(answer, Latency)


@dataclass(frozen=True)
class FindingJob(Job[T]):
    """A job on the model and the sample in which a fault shows."""

    finding: Finding

    @property
    def subject(self) -> Trial:
        return self.finding.trial


@dataclass(frozen=True)
class StepPast(FindingJob[Trial]):
    """The trial without these top-level nodes, and with their reference values in their place."""

    folder: Path
    nodes: frozenset[int]


@dataclass(frozen=True)
class JudgeNodes(FindingJob[Verdict]):
    """Tell a mismatch from rounding, and find the node behind it."""

    uses_tvm = True

    def spends_worker(self, answer: Verdict) -> bool:
        return answer.status.is_fault


@dataclass(frozen=True)
class SymbolicShapes(FindingJob[dict[str, list[int | str]]]):
    """Each value's dims: sizes, the inputs' dims, or labels that begin with `DERIVED_DIM`."""


@dataclass(frozen=True)
class ImportedTypes(FindingJob[RelaxTypes]):
    """The type that TVM gives each top-level node's results, as far as the import comes."""

    uses_tvm = True

    def spends_worker(self, answer: RelaxTypes) -> bool:
        return False


@dataclass(frozen=True)
class FindSource(FindingJob[Source]):
    """The places in TVM that the fault goes through."""

    uses_tvm = True
    culprit: Culprit
    part: Part
    #: The fault in its smallest model so far.
    small: Finding

    def spends_worker(self, answer: Source) -> bool:
        return False


@dataclass(frozen=True)
class ContribInputs(Job[list[str]]):
    """What onnxruntime calls the inputs of one of its own operators. Empty if it has no such."""

    domain: str
    op: str


@dataclass(frozen=True)
class IsDecomposed(FindingJob[bool]):
    """Whether the pass that the plugin adds to every pipeline changes this model."""

    uses_tvm = True

    def spends_worker(self, answer: bool) -> bool:
        return False


@dataclass(frozen=True)
class MissingCpuFeatures(FindingJob[list[str]]):
    """The instruction sets that the target uses and this CPU lacks."""


@dataclass(frozen=True)
class PrintIr(Job[dict[str, str]]):
    """The Relax module after the import and after the pipeline, as far as TVM comes."""

    uses_tvm = True
    trial: Trial
    until: Literal["import", "pipeline"]

    @property
    def subject(self) -> Trial:
        return self.trial

    def spends_worker(self, answer: dict[str, str]) -> bool:
        return False


@dataclass(frozen=True)
class Lower(Job[tuple[int, ...] | None]):
    """Digests of the modules that the trial lowers to, short of machine code.

    None if TVM fails on the way, or if a module calls a function that may be written in Python.
    """

    uses_tvm = True
    trial: Trial

    @property
    def subject(self) -> Trial:
        return self.trial

    def spends_worker(self, answer: tuple[int, ...] | None) -> bool:
        return False


@dataclass(frozen=True)
class Stages(FindingJob[list[Stage]]):
    """The module after the import and after each pass that changes it, as far as TVM comes."""

    uses_tvm = True


@dataclass(frozen=True)
class FindPackage(Job[Whereabouts]):
    """Where that build's files are."""

    installation: Installation

    @property
    def tvm(self) -> Installation:
        return self.installation


@dataclass(frozen=True)
class SaveValues(FindingJob[None]):
    """Put every value in the graph on a shelf."""

    path: Path


@dataclass(frozen=True)
class DumpIr(TrialJob[None]):
    """Import and compile once more, writing the IR. It stops short of a node or pass that fails."""

    uses_tvm = True
    #: How the trial fails, if it does.
    finding: Finding | None = None

    def spends_worker(self, answer: None) -> bool:
        return self.finding is not None


@dataclass(frozen=True)
class FirstWrongPass(FindingJob[str | None]):
    """The pass after which the outputs are wrong. None if they are wrong before any."""

    uses_tvm = True
    #: Where to write the IR before and after it.
    folder: Path | None = None


@dataclass(frozen=True)
class RunScript(Job[int]):
    """Run a repro.py as the worker's child, so that it ends with it. Gives its exit status."""

    script: Path
    #: Where pytest runs. A user's pipeline is found from there.
    folder: Path
    seconds: float
    #: What it may keep busy meanwhile, as in --tvm-device.
    device: str = "local"
    #: Run it in a fresh worker instead, which has imported TVM already.
    alone: bool = False

    @property
    def limits(self) -> Limits:
        return Limits(self.seconds)

    def spends_worker(self, answer: int) -> bool:
        return self.alone


@dataclass(frozen=True)
class FindLinker(Job[str]):
    """The compiler that links a module for the toolchain's device."""

    toolchain: Toolchain


@dataclass(frozen=True)
class ConvertedOperators(Job[frozenset[str]]):
    """Those of ONNX's operators, and of `others`, for which TVM's frontend has a converter."""

    others: frozenset[str] = frozenset()


@dataclass(frozen=True)
class IgnoredAttributes(FindingJob[frozenset[str]]):
    """Those of `names` that the operator's converter never reads. Empty if that is not known."""

    op: str
    names: frozenset[str]

    uses_tvm = True


class CheckInternals(Job[list[str]]):
    """What does not work because this TVM's private code is not understood."""


class LoadedFiles(Job[list[str]]):
    """The code that the worker has loaded, outside Python's own library."""
