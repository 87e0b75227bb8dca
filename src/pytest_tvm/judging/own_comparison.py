"""Letting the user's comparison overrule the built-in one."""

from collections.abc import Callable
from dataclasses import replace

from pytest_tvm.core.case import Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.marker import Position
from pytest_tvm.core.result import Status
from pytest_tvm.core.symptom import OBJECTION, Symptom
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import Verdict

#: True if the outputs agree, False or a reason if not, and None for no opinion.
#: A comparison that skipped or broke gives the case's status and message.
Opinion = bool | str | tuple[Status, str] | None
#: Takes the expected and the actual outputs.
OwnComparison = Callable[[Values, Values], Opinion]

_COMPARED = (Status.PASSED, Status.MISMATCH, Status.INCONCLUSIVE)


def overruled(verdict: Verdict, trial: Trial, own: OwnComparison) -> Verdict:
    """The user has the last word on the samples that a verdict is about."""
    runs = [(sample, actual) for sample, actual in verdict.runs if actual]
    if verdict.status not in _COMPARED or not runs:
        return verdict
    opinions = [own(sample.expected, actual) for sample, actual in runs]
    for opinion in opinions:
        if isinstance(opinion, tuple):
            return Verdict(*opinion, shapes=verdict.shapes, seconds=verdict.seconds)
    objections = [opinion for opinion in opinions if opinion not in (None, True)]
    if objections and verdict.status is not Status.MISMATCH:
        reason = f": {objections[0]}" if objections[0] else ""
        symptom = Symptom(Status.MISMATCH, OBJECTION)
        message = f"pytest_tvm_compare rejects the outputs{reason}"
        return verdict.charging(Finding(symptom, message, trial, Position("compare")))
    verdict = replace(verdict, is_approved=all(opinion is True for opinion in opinions))
    # The first of the runs is the one that did not pass.
    if opinions[0] is True and not objections and verdict.status is not Status.PASSED:
        note = f"pytest_tvm_compare accepts this: {verdict.message}"
        accepted = verdict.decided(Status.PASSED)
        return replace(accepted, message="").noting(note)
    return verdict
