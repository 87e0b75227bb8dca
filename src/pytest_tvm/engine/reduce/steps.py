"""The order in which the cuts are tried."""

import contextlib
from dataclasses import dataclass

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.result import Status
from pytest_tvm.engine.reduce import bodies, cuts, tensors
from pytest_tvm.engine.reduce.reducer import OutOfTimeError, Reducer, size_of
from pytest_tvm.models.graph import constants_of


@dataclass(frozen=True)
class Reduced:
    """A form of the failing model that could go into a reproducer."""

    finding: Finding
    holds_weights: bool


def isolate_fault(reducer: Reducer) -> None:
    """The cuts that remove many nodes at once."""
    cuts.isolate(reducer)
    while bodies.lift_bodies(reducer):
        cuts.drop_nodes(reducer)


def drop_every_node_possible(reducer: Reducer) -> None:
    size = None
    while size != (size := size_of(reducer.model, reducer.feed)):
        bodies.lift_bodies(reducer)
        cuts.drop_nodes(reducer)
        cuts.bypass_nodes(reducer)
        bodies.empty_bodies(reducer)


def reduce(reducer: Reducer, seconds: float) -> list[Reduced]:
    """The smallest model, then larger ones to fall back on, ending with the whole model."""
    stages = [as_is(reducer.best), as_is(reducer.start)]
    # A smaller tensor would only edge towards the limit.
    if reducer.best.status not in (Status.TIMEOUT, Status.OUT_OF_MEMORY):
        stages.insert(0, _with_plain_tensors(reducer, seconds))
    return list({id(each.finding): each for each in stages}.values())


def as_is(finding: Finding) -> Reduced:
    return Reduced(finding, bool(tensors.weight_names(finding.model)))


def _with_plain_tensors(reducer: Reducer, seconds: float) -> Reduced:
    weights = tensors.weight_names(reducer.model)
    reducer.allow(seconds * 0.8)
    with contextlib.suppress(OutOfTimeError):
        if is_generated(reducer.start.trial.label):  # most of its attributes were set at random
            cuts.drop_attributes(reducer)
        tensors.shrink_tensors(reducer)
        cuts.bypass_nodes(reducer)  # sizes that are equal now let more nodes go
        weights &= tensors.weight_names(reducer.model) | set(constants_of([reducer.model.graph]))
    reducer.allow(reducer.seconds_left + seconds * 0.2)
    with contextlib.suppress(OutOfTimeError):
        weights -= tensors.replace_values(reducer, weights)
        weights -= tensors.replace_attributes(reducer)
    return Reduced(reducer.best, bool(weights))
