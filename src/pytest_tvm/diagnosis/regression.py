"""Whether a fault is one that the other build of TVM lacks."""

from dataclasses import replace
from pathlib import Path

from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding
from pytest_tvm.diagnosis.ids import own_cause
from pytest_tvm.diagnosis.locate import cut_down
from pytest_tvm.diagnosis.location import Location, Method
from pytest_tvm.judging.judge import Judge
from pytest_tvm.reduce.reducer import Budget, Reducer


def on_both(finding: Finding) -> Location:
    """A fault that both builds have is no news, so it is named where it shows and not cut."""
    location = Location(finding, Diagnosis.as_seen(finding), finding)
    return replace(location, diagnosis=replace(location.diagnosis, cause=own_cause(location)))


def with_standing(judge: Judge, location: Location, scratch: Path, budget: Budget) -> Location:
    """Where the other build fails the whole trial in another way, the fault alone must tell."""
    there, smallest = location.seen.on_rival, location.smallest
    if there is None:
        return location
    if location.seen.standing == "changed":
        if location.method is Method.AS_SEEN:
            smallest = cut_down(location, Reducer(judge, smallest, scratch), budget).smallest
        there = judge.on_rival(smallest.trial, smallest)
    finding = replace(location.diagnosis.finding, on_rival=there)
    diagnosis = replace(location.diagnosis, finding=finding)
    return replace(location, diagnosis=diagnosis, smallest=replace(smallest, on_rival=there))
