"""All that ISSUE.md says, as values. Each holds of the reproducer as it was written."""

from dataclasses import dataclass
from functools import cached_property

from onnx import NodeProto

from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.imported import RelaxType
from pytest_tvm.core.result import Culprit, Gravity
from pytest_tvm.models.cutting import ancestors
from pytest_tvm.models.graph import reads, writes
from pytest_tvm.models.oddities import mistyped_result, odd_result
from pytest_tvm.reproducer.experiments import Experiments
from pytest_tvm.reproducer.record import Record
from pytest_tvm.reproducer.suspect import Suspect


@dataclass(frozen=True)
class Files:
    """What the reproducer's folder holds."""

    #: The text of repro.py. Empty if it is too long to paste.
    script: str
    #: What that needs beside it.
    attachments: list[str]
    #: Those as one file, if they may be posted and GitHub would take it.
    zip_name: str | None
    regression_test: str | None
    #: The texts in ir/ that are short and may be posted, by file name.
    ir: dict[str, str]
    #: The names of all files there.
    dumped: frozenset[str]
    #: Whether the script names the folder of the user's pipeline by its absolute path.
    names_local_path: bool


@dataclass(frozen=True)
class Facts:
    """One reproducer's."""

    #: Without local paths, and without TVM's words if they may quote the user's values.
    diagnosis: Diagnosis
    record: Record
    tried: Experiments
    files: Files

    @property
    def finding(self) -> Finding:
        return self.diagnosis.finding

    @property
    def is_private(self) -> bool:
        return self.record.reduction.holds_weights

    @property
    def is_regression(self) -> bool:
        """Whether the reproducer was seen to pass on the other build."""
        return self.tried.parting is not None and self.tried.parting.status.is_green

    @property
    def is_request(self) -> bool:
        """Whether it asks for a feature, and reports no bug."""
        is_missing = self.diagnosis.gravity in (Gravity.UNSUPPORTED, Gravity.STATED_LIMIT)
        return is_missing and not self.is_regression

    @cached_property
    def suspect(self) -> Suspect | None:
        return Suspect.of(self.finding, self.diagnosis.culprit)

    @cached_property
    def victim(self) -> NodeProto | None:
        """The later node that raises on what comes from the culprit, or else ends the model."""
        graph, raiser = self.finding.model.graph, self.diagnosis.raiser
        found = Suspect.of(self.finding, Culprit(raiser, self.finding.seen_in.node))
        node = found.node if found else graph.node[-1] if graph.node else None
        if not (node and self.suspect) or (self.finding.position.stage == "import" and not found):
            return None
        made = {
            name for index in ancestors(graph, reads(node)) for name in graph.node[index].output
        }
        return node if made.intersection(writes(self.suspect.node)) else None

    @cached_property
    def odd(self) -> str | None:
        """A result of the culprit's that has lost its shape or a size, or that is no tensor."""
        graph, types = self.finding.model.graph, self.tried.types
        return odd_result(graph, self.suspect.node, types) if self.suspect else None

    @property
    def odd_type(self) -> RelaxType | None:
        return self.tried.types[self.odd] if self.odd else None

    @cached_property
    def mistyped(self) -> str | None:
        """A result of the culprit's that has a wrong type in the imported module already."""
        it, expected = self.suspect, self.finding.sample.expected
        return mistyped_result(it.node, self.tried.types, expected) if it else None

    @property
    def input_types(self) -> dict[int, RelaxType]:
        """Of what the culprit reads from other nodes, by position."""
        it, types = self.suspect, self.tried.types
        return {at: types[n] for at, n in it.inputs if n in types} if it else {}
