"""The order in which the cuts are tried."""

import contextlib

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.result import Status
from pytest_tvm.reduce import bodies, cuts, tensors
from pytest_tvm.reduce.reducer import OutOfTimeError, Reducer, size_of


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


def reduce(reducer: Reducer, seconds: float) -> list[Finding]:
    """The smallest model, then larger ones to fall back on, ending with the whole model."""
    stages = [reducer.best, reducer.start]
    # A smaller tensor would only edge towards the limit.
    if reducer.best.status not in (Status.TIMEOUT, Status.OUT_OF_MEMORY):
        _make_tensors_plain(reducer, seconds)
    return list({id(each): each for each in (reducer.best, *stages)}.values())


def _make_tensors_plain(reducer: Reducer, seconds: float) -> None:
    reducer.allow(seconds * 0.8)
    with contextlib.suppress(OutOfTimeError):
        if is_generated(reducer.start.trial.label):  # most of its attributes were set at random
            cuts.drop_attributes(reducer)
        tensors.shrink_tensors(reducer)
        cuts.bypass_nodes(reducer)  # sizes that are equal now let more nodes go
    reducer.allow(reducer.seconds_left + seconds * 0.2)
    with contextlib.suppress(OutOfTimeError):
        tensors.simplify_inputs(reducer)
