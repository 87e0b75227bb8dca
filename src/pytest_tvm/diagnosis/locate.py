"""The first step: from a finding to its culprit, by cutting the model where that is needed."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from pytest_tvm.core.case import Wants
from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.jobs import FirstWrongPass
from pytest_tvm.core.result import Status
from pytest_tvm.diagnosis.culprit import (
    declaration_fault,
    first_working_node,
    with_culprit,
    wrong_producer,
)
from pytest_tvm.diagnosis.ids import cause_id, ending_for
from pytest_tvm.diagnosis.location import Location, Method
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.reduce.reducer import Budget, Reducer
from pytest_tvm.reduce.steps import drop_every_node_possible, isolate_fault

#: In a larger model, a known failure with the same symptom may keep its recorded cause.
_QUICKLY_LOCATED_NODES = 30


def locate(
    judge: Judge,
    finding: Finding,
    wants: Wants,
    scratch: Path,
    budget: Budget,
    recorded: str | None = None,
) -> Location:
    """`recorded` is the baseline's cause, if it may stand in for cutting a large model."""
    location, symptom = Location(finding, Diagnosis.as_seen(finding), finding), finding.symptom
    if finding.is_objection:
        return location
    is_own_pipeline = finding.trial.toolchain.pipeline != "default" and not finding.stock_pass
    if symptom.status is Status.MISMATCH and is_own_pipeline:
        wrong_pass = _first_wrong_pass(judge, finding)
        location = replace(_naming(location, pass_name=wrong_pass), wrong_pass=wrong_pass)
    # An import error may surface far from the node that set it up.
    may_lie_elsewhere = symptom.op is None or symptom.status is Status.IMPORT_ERROR
    if finding.part is not Part.NODE or not (may_lie_elsewhere or finding.stock_pass):
        return location
    if not finding.stock_pass and (adopted := _as_recorded(location, recorded)):
        return adopted
    reducer = Reducer(judge, finding, scratch / "locate")
    location = cut_down(location, reducer, budget)
    if location.method is Method.UNFINISHED:
        return location
    with reducer.within(budget.share(1 / 4)):
        return _with_culprit(judge, location, reducer, wants)
    return location


def cut_down(location: Location, reducer: Reducer, budget: Budget) -> Location:
    """Removes every node that the fault does not need, as far as the budget allows."""
    began, coarse_op, is_minimal = time.monotonic(), None, False
    with reducer.within(budget):
        while reducer.start.is_reducible and not is_minimal:
            isolate_fault(reducer)
            graph = reducer.model.graph
            coarse_op = first_working_node(graph).op_type if graph.node else None
            drop_every_node_possible(reducer)
            is_minimal = reducer.confirm()
    reducer.confirm()
    nodes = len(reducer.model.graph.node)
    return replace(
        location,
        smallest=reducer.best,
        method=Method.CUT if nodes == 1 or (nodes and is_minimal) else Method.UNFINISHED,
        seconds=time.monotonic() - began,
        coarse_op=coarse_op,
    )


def _with_culprit(judge: Judge, location: Location, reducer: Reducer, wants: Wants) -> Location:
    seen = location.seen
    if seen.is_reducible and (plainer := declaration_fault(reducer)):
        if not seen.shows_in(plainer.finding):
            plainer = plainer.noting(f"in this model it shows as {seen.status}: {seen.message}")
        return replace(location, diagnosis=plainer, smallest=plainer.finding)
    producer = wrong_producer(reducer)
    if producer and wants.shared_causes:  # the error is only its consequence
        return replace(location, diagnosis=Diagnosis.as_seen(producer), smallest=producer)
    return with_culprit(location, reducer, judge, producer)


def _as_recorded(location: Location, recorded: str | None) -> Location | None:
    """Takes a large model's culprit from its recorded cause, if that has this symptom."""
    nodes = location.seen.model.graph.node
    ending = ending_for(location.seen.symptom, location.wrong_pass)
    ops = {cause_id(op, ending): op for op in (None, *(node.op_type for node in nodes))}
    if len(nodes) <= _QUICKLY_LOCATED_NODES or recorded not in ops:
        return None
    is_as_seen = ops[recorded] == location.diagnosis.culprit.op
    return location if is_as_seen else _naming(location, op=ops[recorded], node=None)


def _naming(location: Location, **parts: str | None) -> Location:
    culprit = structs.replace(location.diagnosis.culprit, **parts)
    return replace(location, diagnosis=replace(location.diagnosis, culprit=culprit))


def _first_wrong_pass(judge: Judge, finding: Finding) -> str | None:
    judge.tell(f"looking for the first wrong pass for {finding.trial.label}")
    with contextlib.suppress(WorkerDiedError):
        return judge.ask(FirstWrongPass(finding))
    return None
