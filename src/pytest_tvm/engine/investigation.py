"""One failure, from its symptom to its cause and its smallest form. Each step runs when needed."""

import hashlib
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto

from pytest_tvm.core.case import Case, Outcome, Subject
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.text import slug
from pytest_tvm.engine.reduce.reducer import Bench, Progress, Specimen
from pytest_tvm.engine.reduce.steps import Reduced, locate, needs_no_operator, reduce, whole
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
    def __init__(
        self, checker: Checker, case: Case, outcome: Outcome, scratch: Path, progress: Progress
    ) -> None:
        assert outcome.symptom
        self._checker = checker
        self._case = case
        self._outcome = outcome
        self._symptom = outcome.symptom
        self._scratch = scratch
        self._progress = progress
        self._seconds_locating: float | None = None
        #: The operator that names the cause.
        self._origin = outcome.symptom.op
        self.culprit = outcome.culprit or Culprit()
        self.notes: list[str] = []

    @cached_property
    def subject(self) -> Subject:
        subject: Subject = self._checker.call("subject", self._case, self._outcome.position)
        return subject

    def find_cause(self, recorded: str | None, seconds: float) -> str:
        """Operator, status and a digest of the symptom. `recorded` is the baseline's cause."""
        symptom, wrong_pass = self._symptom, None
        if symptom.status is Status.MISMATCH and self._case.pipeline != "default":
            wrong_pass = self._first_wrong_pass()
            self.culprit = Culprit(self.culprit.op, self.culprit.node, wrong_pass)
        facts = repr((symptom.detail, symptom.op, symptom.traits, wrong_pass))
        ending = f"{symptom.status}-{hashlib.sha256(facts.encode()).hexdigest()[:6]}"
        # Any other error may surface far from the node that set it up.
        if symptom.op is None or symptom.status is Status.IMPORT_ERROR:
            is_large = len(self._bench.start.model.graph.node) > _QUICKLY_LOCATED_NODES
            if recorded and recorded.endswith(ending) and is_large:
                return recorded
            self._locate(seconds)
        return f"{slug(self._origin).lower()}-{ending}".lstrip("-") if self._origin else ending

    def reduce(self, seconds: float) -> list[Reduced]:
        if not seconds or not self._is_reducible:
            return [whole(self._bench)]
        if self._seconds_locating is None:
            self._locate(seconds * 0.75)
        return reduce(self._bench, max(seconds - (self._seconds_locating or 0), seconds / 4))

    def _locate(self, seconds: float) -> None:
        began = time.monotonic()
        is_minimal = self._is_reducible and locate(self._bench, seconds)
        nodes = self._bench.best.model.graph.node
        if nodes and (is_minimal or len(nodes) == 1):
            self._name_culprit()
        self._seconds_locating = time.monotonic() - began

    def _name_culprit(self) -> None:
        """From a model in which every node is needed."""
        best, pass_name = self._bench.best, self.culprit.pass_name
        nodes = list(best.model.graph.node)
        origin = _first_working_node(best.model.graph)
        named = Culprit(origin.op_type, label_of(origin))
        self._origin = named.op
        if self.culprit.op is None or self.culprit.op in _PLUMBING:
            judged = best.outcome.culprit
            is_judged = judged and judged.op and best.outcome.status is Status.MISMATCH
            named = judged if judged and is_judged else named
        else:
            named = self.culprit
        if 1 < len(nodes) <= 12:
            chain = ", ".join(node.op_type for node in nodes)
            self.notes.append(f"the fault needs these together: {chain}")
            if producer := self._wrong_producer():
                named, self._origin = producer, producer.op
                self.notes.append(
                    f"{producer.op} is wrong even alone; {nodes[-1].op_type} trips on it"
                )
        elif self._symptom.op is None and self._is_reducible and needs_no_operator(self._bench):
            named, self._origin = Culprit(), None
            self.notes.append("no operator is needed: Identity fails alike on these inputs")
        self.culprit = Culprit(named.op, named.node, pass_name)

    def _wrong_producer(self) -> Culprit | None:
        """A node that gives a wrong result without complaint, so that a later one raises."""
        best = self._bench.best
        part = Cutter(best.model).cut(best.model.graph.node[:-1], best.feed)
        if part is None or self._symptom.status not in _RAISED:
            return None
        outcome = self._checker.probe(
            replace(best, model=part[0], feed=part[1]).as_case(self._case)
        )
        culprit = outcome.culprit if outcome.status is Status.MISMATCH else None
        return culprit if culprit and culprit.op else None

    @property
    def _is_reducible(self) -> bool:
        """Every candidate must run in onnxruntime."""
        return self.subject.sample.computed is not None

    @cached_property
    def _bench(self) -> Bench:
        model = ModelProto.FromString(self.subject.model)
        start = Specimen(model, self.subject.sample.feed, self._case.shape_mode, self._outcome)
        return Bench(self._checker, self._case, start, self._scratch, self._progress)

    def _first_wrong_pass(self) -> str | None:
        self._progress(f"looking for the first wrong pass for {self._case.model}")
        try:
            name: str | None = self._checker.call(
                "first_wrong_pass", self._case, self._outcome.position, None
            )
        except WorkerDiedError:
            return None
        self._checker.worker.retire()
        return name


def _first_working_node(graph: GraphProto) -> NodeProto:
    """A Slice or a Gather is plumbing only as long as it carries shapes and not data."""
    variable = data_dependent(graph, through_shapes=False)
    for node in graph.node:
        carries_data = node.op_type != "Identity" and not variable.isdisjoint(writes(node))
        if node.op_type not in _PLUMBING or carries_data:
            return node
    return graph.node[-1]
