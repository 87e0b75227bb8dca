"""The order in which the cuts are tried."""

import contextlib
from dataclasses import dataclass

from onnx import helper

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status
from pytest_tvm.engine.reduce import bodies, cuts, tensors
from pytest_tvm.engine.reduce.reducer import OutOfTimeError, Reducer, size_of
from pytest_tvm.models.graph import copy_of, fed_inputs

#: The share of the budget that is kept for tensors, so that weights go even if nodes remain.
_TENSOR_SHARE = 0.25


@dataclass(frozen=True)
class Reduced:
    """A form of the failing model that could go into a reproducer."""

    finding: Finding
    holds_weights: bool


def locate(reducer: Reducer, seconds: float) -> bool:
    """True if every node that is left is needed."""
    reducer.allow(seconds)
    try:
        cuts.isolate(reducer)
        while bodies.lift_bodies(reducer):
            cuts.drop_nodes(reducer)
    except OutOfTimeError:
        return False
    return True


def needs_no_operator(reducer: Reducer) -> bool:
    """Some faults lie in how the inputs are declared, whatever is done with them."""
    graph = reducer.model.graph
    model = copy_of(reducer.model)
    for part in (model.graph.node, model.graph.output, model.graph.initializer):
        del part[:]
    for value in fed_inputs(graph):
        model.graph.node.append(helper.make_node("Identity", [value.name], [f"{value.name}_out"]))
        model.graph.output.add(name=f"{value.name}_out")
    try:
        return bool(model.graph.node) and reducer.attempt(model, reducer.feed)
    except OutOfTimeError:
        return False


def reduce(reducer: Reducer, seconds: float) -> list[Reduced]:
    """The smallest model, then larger ones to fall back on, ending with the whole model."""
    reducer.allow(seconds * (1 - _TENSOR_SHARE))
    with contextlib.suppress(OutOfTimeError):
        size = None
        while size != (size := size_of(reducer.model, reducer.feed)):
            bodies.lift_bodies(reducer)
            cuts.drop_nodes(reducer)
            cuts.bypass_nodes(reducer)
            bodies.empty_bodies(reducer)
    stages = [as_is(reducer.best), as_is(reducer.start)]
    # A smaller tensor would only edge towards the limit.
    if reducer.best.status not in (Status.TIMEOUT, Status.OUT_OF_MEMORY):
        stages.insert(0, _with_plain_tensors(reducer, seconds * _TENSOR_SHARE))
    return list({id(each.finding): each for each in stages}.values())


def as_is(finding: Finding) -> Reduced:
    return Reduced(finding, bool(tensors.weight_names(finding.model)))


def _with_plain_tensors(reducer: Reducer, seconds: float) -> Reduced:
    weights = tensors.weight_names(reducer.model)
    total = reducer.seconds_left + seconds
    reducer.allow(total * 0.8)
    with contextlib.suppress(OutOfTimeError):
        tensors.shrink_tensors(reducer)
    reducer.allow(reducer.seconds_left + total * 0.2)
    with contextlib.suppress(OutOfTimeError):
        weights -= tensors.replace_values(reducer, weights)
    return Reduced(reducer.best, bool(weights))
