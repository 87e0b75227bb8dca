"""The steps that follow `locate`. Each takes a value and gives one."""

import contextlib
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from pytest_tvm.core.case import Wants
from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import FindSource
from pytest_tvm.diagnosis import evidence, rules
from pytest_tvm.diagnosis.ids import other_ids, own_cause
from pytest_tvm.diagnosis.locate import cut_down
from pytest_tvm.diagnosis.location import Location, Method
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.reduce.reducer import Budget, Reducer
from pytest_tvm.reduce.steps import make_plain
from pytest_tvm.reproducer.experiments import without_added_pass


def name(judge: Judge, location: Location, wants: Wants) -> Location:
    """Gives the fault its cause."""
    table = rules.SHARED if wants.shared_causes else rules.ALWAYS
    facts = evidence.gather(judge, location) if wants.shared_causes else evidence.at_hand(location)
    cause = rules.cause_by(table, facts) or own_cause(location)
    ids = [] if facts.stock_pass else other_ids(location)  # no earlier release ran those
    if ids and location.former_op not in (None, facts.culprit.op):
        culprit = structs.replace(facts.culprit, op=location.former_op)
        former = replace(location, diagnosis=replace(location.diagnosis, culprit=culprit))
        shared = rules.cause_by(table, replace(facts, culprit=culprit, makes_up_a_shape=False))
        ids += filter(None, [shared, own_cause(former)])
    others = tuple(each for each in dict.fromkeys(ids) if each != cause)
    diagnosis = replace(location.diagnosis, cause=cause, former_causes=others)
    return replace(location, diagnosis=diagnosis)


def place_in_tvm(judge: Judge, location: Location) -> Location:
    """Gives the fault its places in TVM's source."""
    diagnosis = location.diagnosis
    if diagnosis.finding.is_objection:
        return location
    job = FindSource(diagnosis.finding, diagnosis.culprit, diagnosis.part, location.smallest)
    with contextlib.suppress(WorkerDiedError):
        diagnosis = replace(diagnosis, source=judge.ask(job).or_lowered_as(diagnosis.source))
    return replace(location, diagnosis=diagnosis)


def try_without_added_pass(judge: Judge, diagnosis: Diagnosis) -> Diagnosis:
    """Finds out whether the fault comes from the pass that the plugin adds to every pipeline."""
    bare = without_added_pass(judge, diagnosis)
    return diagnosis.charged_to_added_pass() if bare and bare.status.is_green else diagnosis


def reduce(
    judge: Judge, location: Location, wants: Wants, scratch: Path, seconds: float
) -> list[Finding]:
    """The smallest model that shows the fault, then larger ones to fall back on."""
    whole, op = location.diagnosis.finding, location.diagnosis.culprit.op
    if not seconds or not whole.is_reducible:
        return [whole]
    reducer = Reducer(judge, location.smallest, scratch / "reduce", kept_op=op)
    if location.method is Method.AS_SEEN:
        location = cut_down(location, reducer, Budget(seconds * 0.75))
    make_plain(reducer, max(seconds - location.seconds, seconds / 4), wants)
    forms = reducer.best, location.smallest, whole
    return list({id(each): each for each in forms}.values())
