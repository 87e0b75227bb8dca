"""The steps that follow `locate`. Each takes a value and gives one."""

import contextlib
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from pytest_tvm.core.case import Wants
from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.jobs import IsDecomposed
from pytest_tvm.core.pipelines import ADDED_PASS
from pytest_tvm.diagnosis import evidence, rules
from pytest_tvm.diagnosis.ids import other_ids, own_cause
from pytest_tvm.diagnosis.locate import cut_down
from pytest_tvm.diagnosis.location import Location, Method
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.reduce.reducer import Budget, Reducer
from pytest_tvm.reduce.steps import make_plain


def name(judge: Judge, location: Location, wants: Wants) -> Location:
    """Gives the fault its cause."""
    if wants.shared_causes:
        shared = rules.cause_by(rules.SHARED, evidence.gather(judge, location))
    else:
        shared = rules.cause_by(rules.ALWAYS, evidence.at_hand(location))
    cause = shared or own_cause(location)
    others = tuple(each for each in other_ids(location) if each != cause)
    diagnosis = replace(location.diagnosis, cause=cause, former_causes=others)
    return replace(location, diagnosis=diagnosis)


def try_without_added_pass(judge: Judge, diagnosis: Diagnosis) -> Diagnosis:
    """Finds out whether the fault comes from the pass that the plugin adds to every pipeline."""
    finding, toolchain = diagnosis.finding, diagnosis.finding.trial.toolchain
    is_later = finding.position.stage != "import" and diagnosis.part is Part.NODE
    if not is_later or toolchain.is_slow_to_repeat:
        return diagnosis
    with contextlib.suppress(WorkerDiedError):
        if not judge.ask(IsDecomposed(finding)):
            return diagnosis
    bare = replace(finding.trial, toolchain=replace(toolchain, is_bare=True))
    if not judge.probe(bare).status.is_green:
        return diagnosis
    pass_name = diagnosis.culprit.pass_name or ADDED_PASS
    culprit = structs.replace(diagnosis.culprit, pass_name=pass_name)
    return replace(diagnosis, culprit=culprit, is_from_added_pass=True)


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
