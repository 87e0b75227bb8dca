"""One failure, from its symptom to its cause and its smallest form. Each step runs when needed."""

import hashlib
import time
from dataclasses import replace
from pathlib import Path

import msgspec
from onnx import GraphProto, NodeProto

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import FirstWrongPass
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.text import slug
from pytest_tvm.engine.reduce.reducer import Progress, Reducer
from pytest_tvm.engine.reduce.steps import Reduced, as_is, locate, needs_no_operator, reduce
from pytest_tvm.isolation.checker import Checker
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.models.cutting import Cutter, data_dependent
from pytest_tvm.models.graph import label_of, writes

#: In a larger model, a known failure keeps its recorded cause as long as its symptom is the same.
_QUICKLY_LOCATED_NODES = 30
#: Operators that only carry shapes and values to the one that matters.
_PLUMBING = frozenset(
    "Shape Size Gather Cast Unsqueeze Squeeze Concat Slice Constant Identity".split()
)
_RAISED = (Status.IMPORT_ERROR, Status.COMPILE_ERROR, Status.RUNTIME_ERROR)


class Investigation:
    """Adds to a finding what experiments on smaller models show."""

    def __init__(
        self, checker: Checker, finding: Finding, scratch: Path, progress: Progress
    ) -> None:
        self.finding = finding
        self.scratch = scratch
        self._checker = checker
        self._reducer = Reducer(checker, finding, scratch, progress)
        self._progress = progress
        self._seconds_locating: float | None = None
        #: The operator that names the cause.
        self._origin = finding.symptom.op

    def note(self, note: str) -> None:
        self.finding = self.finding.noting(note)

    def find_cause(self, recorded: str | None, seconds: float) -> str:
        """Operator, status and a digest of the symptom. `recorded` is the baseline's cause."""
        symptom, wrong_pass = self.finding.symptom, None
        if symptom.status is Status.MISMATCH and self.finding.trial.toolchain.pipeline != "default":
            wrong_pass = self._first_wrong_pass()
            culprit = msgspec.structs.replace(self.finding.culprit, pass_name=wrong_pass)
            self.finding = replace(self.finding, culprit=culprit)
        facts = repr((symptom.detail, symptom.op, symptom.traits, wrong_pass))
        ending = f"{symptom.status}-{hashlib.sha256(facts.encode()).hexdigest()[:6]}"
        is_large = len(self.finding.model.graph.node) > _QUICKLY_LOCATED_NODES
        # Such an error may surface far from the node that set it up.
        needs_locating = symptom.op is None or symptom.status is Status.IMPORT_ERROR
        if needs_locating and is_large and recorded and recorded.endswith(ending):
            cause = recorded
        else:
            if needs_locating:
                self._locate(seconds)
            cause = f"{slug(self._origin or '').lower()}-{ending}".lstrip("-")
        self.finding = replace(self.finding, cause=cause)
        return cause

    def reduce(self, seconds: float) -> list[Reduced]:
        if not seconds or not self._is_reducible:
            return [as_is(self._reducer.start)]
        if self._seconds_locating is None:
            self._locate(seconds * 0.75)
        return reduce(self._reducer, max(seconds - (self._seconds_locating or 0), seconds / 4))

    def _locate(self, seconds: float) -> None:
        began = time.monotonic()
        is_minimal = self._is_reducible and locate(self._reducer, seconds)
        nodes = self._reducer.best.model.graph.node
        if nodes and (is_minimal or len(nodes) == 1):
            self._name_culprit()
        self._seconds_locating = time.monotonic() - began

    def _name_culprit(self) -> None:
        """From a model in which every node is needed."""
        best, named = self._reducer.best, self.finding.culprit
        nodes, pass_name = list(best.model.graph.node), named.pass_name
        origin = _first_working_node(best.model.graph)
        self._origin = origin.op_type
        if named.op is None or named.op in _PLUMBING:
            is_judged = best.culprit.op and best.status is Status.MISMATCH
            named = best.culprit if is_judged else Culprit(origin.op_type, label_of(origin))
        if 1 < len(nodes) <= 12:
            chain = ", ".join(node.op_type for node in nodes)
            self.note(f"the fault needs these together: {chain}")
            if producer := self._wrong_producer():
                named, self._origin = producer, producer.op
                self.note(f"{producer.op} is wrong even alone; {nodes[-1].op_type} trips on it")
        elif (
            self.finding.symptom.op is None
            and self._is_reducible
            and needs_no_operator(self._reducer)
        ):
            named, self._origin = Culprit(), None
            self.note("no operator is needed: Identity fails alike on these inputs")
        self.finding = replace(self.finding, culprit=Culprit(named.op, named.node, pass_name))

    def _wrong_producer(self) -> Culprit | None:
        """A node that gives a wrong result without complaint, so that a later one raises."""
        model = self._reducer.model
        part = Cutter(model).cut(model.graph.node[:-1], self._reducer.feed)
        if part is None or self.finding.status not in _RAISED:
            return None
        found = self._reducer.probe(*part, self.scratch)
        is_named = found and found.status is Status.MISMATCH and found.culprit.op
        return found.culprit if found and is_named else None

    @property
    def _is_reducible(self) -> bool:
        """Every candidate must run in onnxruntime."""
        return self.finding.sample.computed is not None

    def _first_wrong_pass(self) -> str | None:
        self._progress(f"looking for the first wrong pass for {self.finding.trial.label}")
        try:
            return self._checker.worker.run(FirstWrongPass(self.finding))
        except WorkerDiedError:
            return None


def _first_working_node(graph: GraphProto) -> NodeProto:
    """A Slice or a Gather is plumbing only as long as it carries shapes and not data."""
    variable = data_dependent(graph, through_shapes=False)
    for node in graph.node:
        carries_data = node.op_type != "Identity" and not variable.isdisjoint(writes(node))
        if node.op_type not in _PLUMBING or carries_data:
            return node
    return graph.node[-1]
