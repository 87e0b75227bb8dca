"""The order in which the cuts are tried."""

import contextlib
from dataclasses import dataclass, replace

from onnx import helper

from pytest_tvm.core.result import Status
from pytest_tvm.engine.reduce import bodies, cuts, tensors
from pytest_tvm.engine.reduce.reducer import Bench, OutOfTimeError, Specimen
from pytest_tvm.models.graph import copy_of, fed_inputs

#: The share of the budget that is kept for tensors, so that weights go even if nodes remain.
_TENSOR_SHARE = 0.25


@dataclass(frozen=True)
class Reduced:
    specimen: Specimen
    holds_weights: bool
    is_whole: bool = False


def locate(bench: Bench, seconds: float) -> bool:
    """True if every node that is left is needed."""
    bench.allow(seconds)
    try:
        cuts.isolate(bench)
        while bodies.lift_bodies(bench):
            cuts.drop_nodes(bench)
    except OutOfTimeError:
        return False
    return True


def needs_no_operator(bench: Bench) -> bool:
    """Some faults lie in how the inputs are declared, whatever is done with them."""
    graph = bench.best.model.graph
    model = copy_of(bench.best.model)
    for part in (model.graph.node, model.graph.output, model.graph.initializer):
        del part[:]
    for value in fed_inputs(graph):
        model.graph.node.append(helper.make_node("Identity", [value.name], [f"{value.name}_out"]))
        model.graph.output.add(name=f"{value.name}_out")
    try:
        return bool(model.graph.node) and bench.attempt(model, bench.best.feed)
    except OutOfTimeError:
        return False


def reduce(bench: Bench, seconds: float) -> list[Reduced]:
    """The smallest specimen, then larger ones to fall back on, ending with the whole model."""
    bench.allow(seconds * (1 - _TENSOR_SHARE))
    with contextlib.suppress(OutOfTimeError):
        size = None
        while size != bench.best.size:
            size = bench.best.size
            bodies.lift_bodies(bench)
            cuts.drop_nodes(bench)
            cuts.bypass_nodes(bench)
            bodies.empty_bodies(bench)
    stages = [_as_is(bench.best), whole(bench)]
    # A smaller tensor would only edge towards the limit.
    if bench.best.outcome.status not in (Status.TIMEOUT, Status.OUT_OF_MEMORY):
        stages.insert(0, _with_plain_tensors(bench, seconds * _TENSOR_SHARE))
    return list({id(each.specimen): each for each in stages}.values())


def whole(bench: Bench) -> Reduced:
    return replace(_as_is(bench.start), is_whole=True)


def _as_is(specimen: Specimen) -> Reduced:
    return Reduced(specimen, bool(tensors.weight_names(specimen.model)))


def _with_plain_tensors(bench: Bench, seconds: float) -> Reduced:
    weights = tensors.weight_names(bench.best.model)
    total = bench.seconds_left + seconds
    bench.allow(total * 0.8)
    with contextlib.suppress(OutOfTimeError):
        tensors.shrink_tensors(bench)
    bench.allow(bench.seconds_left + total * 0.2)
    with contextlib.suppress(OutOfTimeError):
        weights -= tensors.replace_values(bench, weights)
    return Reduced(bench.best, bool(weights))
