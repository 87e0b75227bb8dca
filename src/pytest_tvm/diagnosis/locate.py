"""One failure, from its symptom to its cause and its smallest form. Each step runs when needed."""

import contextlib
import math
import time
from dataclasses import replace
from pathlib import Path

import msgspec
from onnx import ModelProto

from pytest_tvm.core.finding import LOCAL_FUNCTION, Finding, Symptom
from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.jobs import FirstWrongPass, IsDecomposed
from pytest_tvm.core.pipelines import ADDED_PASS
from pytest_tvm.core.result import Status
from pytest_tvm.diagnosis import rules as roots
from pytest_tvm.diagnosis.culprit import (
    declaration_fault,
    first_working_node,
    with_culprit,
    wrong_producer,
)
from pytest_tvm.diagnosis.ids import cause_id, ending_for, under_any_operator
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.runs import Checker
from pytest_tvm.models.graph import holds, small_array
from pytest_tvm.reduce.cuts import parts_with
from pytest_tvm.reduce.reducer import OutOfTimeError, Progress, Reducer
from pytest_tvm.reduce.steps import (
    drop_every_node_possible,
    isolate_fault,
    reduce,
)

#: In a larger model, a known failure with the same symptom may keep its recorded cause.
_QUICKLY_LOCATED_NODES = 30


class Investigation:
    """Adds to a finding what experiments on smaller models show."""

    def __init__(
        self, checker: Checker, finding: Finding, scratch: Path, progress: Progress
    ) -> None:
        #: As it showed in the whole model.
        self.original = finding
        self.finding = finding
        self.scratch = scratch
        self._checker = checker
        self._reducer = Reducer(checker, finding, scratch, progress)
        self._progress = progress
        #: None until every node that is left is needed, or the time for that is up.
        self._seconds_locating: float | None = None
        self._isolated_op: str | None = None
        self._is_drawn = is_generated(finding.trial.label)

    def note(self, note: str) -> None:
        self.finding = self.finding.noting(note)

    def find_cause(self, recorded: str | None, seconds: float) -> str:
        """`recorded` is the baseline's cause, if it may stand in for locating a large model."""
        symptom, wrong_pass = self.finding.symptom, None
        if symptom.status is Status.MISMATCH and self.finding.trial.toolchain.pipeline != "default":
            wrong_pass = self._first_wrong_pass()
            self._name(self.finding, pass_name=wrong_pass)
        ending = ending_for(symptom, wrong_pass)
        former = [
            under_any_operator(ending_for(each, wrong_pass))
            for each in self.finding.former_symptoms
        ]
        # An import error may surface far from the node that set it up.
        may_lie_elsewhere = symptom.op is None or symptom.status is Status.IMPORT_ERROR
        if self.finding.subject:
            former.append(under_any_operator(ending))
            if self.finding.subject == LOCAL_FUNCTION:
                ending = cause_id("function", ending_for(Symptom(symptom.status, LOCAL_FUNCTION)))
            self._name(self.finding, op=None, node=None)
        elif may_lie_elsewhere and not self._adopt(recorded, ending):
            former += self._locate_culprit(ending, seconds)
            ending = ending_for(self.finding.symptom, wrong_pass)
        former.append(own := cause_id(self.finding.culprit.op, ending))
        cause = self._shared_cause() or own
        self.finding = replace(
            self.finding, cause=cause, former_causes=tuple(each for each in former if each != cause)
        )
        return cause

    def check_added_pass(self) -> None:
        """Whether the fault comes from the pass that the plugin adds to every pipeline."""
        finding = self.finding
        trial = finding.trial
        if finding.position.stage == "import" or finding.subject or trial.toolchain.steps.tunes:
            return
        bare = replace(trial, toolchain=replace(trial.toolchain, is_bare=True))
        with contextlib.suppress(WorkerDiedError):
            if not self._checker.worker.run(IsDecomposed(finding)):
                return
        if self._checker.probe(bare).status.is_green:
            note = f"bare tvm.compile is right: the plugin's {ADDED_PASS} brings the fault"
            self._name(finding.noting(note), pass_name=finding.culprit.pass_name or ADDED_PASS)

    def shares_root_with(self, earlier: Finding) -> bool:
        """Whether it fails as that one did, and needs that one's culprit to do so."""
        needed = {node.op_type for node in self._reducer.model.graph.node}
        is_located = self._seconds_locating is not None
        return (
            is_located and earlier.symptom == self.finding.symptom and earlier.culprit.op in needed
        )

    def nodes_at_fault(self) -> list[int]:
        """The culprit's index among the top-level nodes, and those of its kind that fail alike."""
        whole, culprit = self.original, self.finding.culprit
        nodes = whole.model.graph.node
        found = [
            index for index, node in enumerate(nodes) if holds(node, culprit.op, culprit.node)
        ][:1]
        others = [i for i, n in enumerate(nodes) if n.op_type == culprit.op and i not in found]
        # A fault that needs several nodes, or the whole time limit, is found again in its turn.
        is_local = whole.symptom.op == culprit.op or len(self._reducer.model.graph.node) == 1
        if (
            not (found and others and is_local and self._is_reducible)
            or whole.status is Status.TIMEOUT
        ):
            return found
        reducer = Reducer(self._checker, whole, self.scratch / "alike", self._progress)
        reducer.allow(math.inf)
        seen: dict[object, bool] = {}
        for index in others:
            for model, feed in parts_with(reducer, [index]):
                if (key := _without_names(model)) not in seen:
                    seen[key] = whole.symptom.shows_in(reducer.probe(model, feed, whole.status))
                if seen[key]:
                    found.append(index)
                    break
        return found

    def reduce(self, seconds: float) -> list[Finding]:
        if not seconds or not self._is_reducible:
            return [self._reducer.start]
        self._reducer.kept_op = self.finding.culprit.op
        if self._seconds_locating is None:
            self._locate(seconds * 0.75)
        return reduce(self._reducer, max(seconds - (self._seconds_locating or 0), seconds / 4))

    def _name(self, finding: Finding, **parts: str | None) -> None:
        self.finding = replace(finding, culprit=msgspec.structs.replace(finding.culprit, **parts))

    def _shared_cause(self) -> str | None:
        """A hunt reports each mistake once. A model's owner hears of each blocked operator."""
        if (cause := roots.refused_shape(self.finding)) or not self._is_drawn:
            return cause
        smallest = self._reducer.best if self._seconds_locating is not None else None
        return roots.root_cause(self.finding, smallest, self._checker)

    def _adopt(self, recorded: str | None, ending: str) -> bool:
        """Take a large model's culprit from its recorded cause, if that has this ending."""
        nodes = self.finding.model.graph.node
        ops = {cause_id(op, ending): op for op in (None, *(node.op_type for node in nodes))}
        if len(nodes) <= _QUICKLY_LOCATED_NODES or recorded not in ops:
            return False
        if ops[recorded] != self.finding.culprit.op:
            self._name(self.finding, op=ops[recorded], node=None)
        return True

    def _locate_culprit(self, ending: str, seconds: float) -> list[str]:
        """Gives the causes that this fault may have in a baseline from an earlier release."""
        reducer = self._reducer
        is_minimal = self._locate(seconds)
        if not reducer.model.graph.node or not (is_minimal or len(reducer.model.graph.node) == 1):
            return [under_any_operator(ending)]
        reducer.allow(max(reducer.seconds_left, seconds / 4))
        if self._is_reducible and (plainer := declaration_fault(reducer)):
            if not self.finding.symptom.shows_in(plainer):
                plainer = plainer.noting(
                    f"in this model it shows as {self.finding.status}: {self.finding.message}"
                )
            self._turn_to(plainer)
            return [under_any_operator(ending)]
        producer = wrong_producer(reducer)
        if producer and self._is_drawn:  # the error is only its consequence
            self._turn_to(producer)
            return []
        self.finding = with_culprit(self.finding, reducer, self._checker, producer)
        # They named it after an earlier stage of reduction, or none, and could make up dims.
        if self.finding.symptom.op or reducer.best.trial.shape_mode == "dynamic":
            return [under_any_operator(ending)]
        return [ending, cause_id(self._isolated_op, ending)]

    def _turn_to(self, finding: Finding) -> None:
        self.finding = finding
        self._reducer = Reducer(self._checker, finding, self.scratch / "root", self._progress)

    def _locate(self, seconds: float) -> bool:
        began = time.monotonic()
        is_minimal = False
        self._reducer.allow(seconds)
        with contextlib.suppress(OutOfTimeError):
            if self._is_reducible:
                isolate_fault(self._reducer)
                nodes = self._reducer.model.graph.node
                self._isolated_op = (
                    first_working_node(self._reducer.model.graph).op_type if nodes else None
                )
                drop_every_node_possible(self._reducer)
                is_minimal = True
        self._seconds_locating = time.monotonic() - began
        return is_minimal

    @property
    def _is_reducible(self) -> bool:
        """Every candidate needs a reference."""
        return self.finding.sample.computed is not None

    def _first_wrong_pass(self) -> str | None:
        self._progress(f"looking for the first wrong pass for {self.finding.trial.label}")
        try:
            return self._checker.worker.run(FirstWrongPass(self.finding))
        except WorkerDiedError:
            return None


def _without_names(single: ModelProto) -> object:
    """Equal for the same node in each layer of a network."""
    graph = single.graph
    kinds = {value.name: value.type.SerializeToString() for value in graph.input}
    for tensor in graph.initializer:
        value = small_array(tensor)
        kinds[tensor.name] = repr((tensor.data_type, list(tensor.dims), value)).encode()
    attributes = (each.SerializeToString() for each in graph.node[0].attribute)
    return *map(kinds.get, graph.node[0].input), *attributes, len(graph.output)
