"""Letting the user's comparison overrule the built-in one."""

from collections.abc import Callable
from dataclasses import replace

from pytest_tvm.core.case import Outcome, Symptom, Values
from pytest_tvm.core.result import Status

#: True if the outputs agree, False or a reason if not, and None for no opinion.
#: A comparison that skipped or broke gives the case's status and message.
Opinion = bool | str | tuple[Status, str] | None
#: Takes the expected and the actual outputs.
OwnComparison = Callable[[Values, Values], Opinion]

REJECTED = Symptom(Status.MISMATCH, "pytest_tvm_compare")
_COMPARED = (Status.PASSED, Status.MISMATCH, Status.INCONCLUSIVE)


def overruled(outcome: Outcome, own: OwnComparison | None) -> Outcome:
    runs = [(sample, actual) for sample, actual in outcome.runs if actual]
    if own is None or outcome.status not in _COMPARED or not runs:
        return outcome
    opinions = [own(sample.expected, actual) for sample, actual in runs]
    for opinion in opinions:
        if isinstance(opinion, tuple):
            return Outcome(*opinion, shapes=outcome.shapes, seconds=outcome.seconds)
    objections = [opinion for opinion in opinions if opinion not in (None, True)]
    if objections and outcome.status is not Status.MISMATCH:
        reason = f": {objections[0]}" if objections[0] else ""
        message = f"pytest_tvm_compare rejects the outputs{reason}"
        return replace(outcome, status=Status.MISMATCH, message=message, symptom=REJECTED)
    if all(opinion is True for opinion in opinions) and outcome.status is not Status.PASSED:
        note = f"pytest_tvm_compare accepts this: {outcome.message}"
        kept = replace(outcome, symptom=None, culprit=None, differences=(), log="")
        return replace(kept, status=Status.PASSED, message="", notes=(note,))
    return outcome
