"""Finding a wrong node whose error one sample does not carry to the outputs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from pytest_tvm.backends.builds import Builds
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.inside import Cover
from pytest_tvm.core.trial import Trial
from pytest_tvm.judging.in_worker.nodes import Ruling, Rulings, Standing, judge_nodes
from pytest_tvm.judging.in_worker.reach import Reach
from pytest_tvm.judging.in_worker.sighting import Watchlist
from pytest_tvm.models.compare import (
    TOLERANCES,
    Array,
    compare_value,
    distance,
    is_float,
    name_outputs,
    scale_of,
    widen,
)
from pytest_tvm.models.cutting import exposing
from pytest_tvm.models.graph import copy_of, reads, writes
from pytest_tvm.models.operators import operator_of

#: For one sample of a model whose inner values do not fit in memory together.
_MOST_BUILDS = 3
#: No node vouches for a part of an output, so it gets this many times the tolerance.
_PART_MARGIN = 10


@dataclass(frozen=True)
class Uncovered:
    """What a closer look at the values that no kernel gave has found."""

    #: Those that still could not be judged.
    unjudged: set[str]
    #: The model with one more output, which shows a fault.
    showing: tuple[Cover, ModelProto] | None = None


def uncover(
    trial: Trial,
    index: int,
    outputs: list[str],
    watchlist: Watchlist,
    unseen: list[str],
    builds: Builds,
) -> Uncovered:
    """Builds the model again with those values exposed, and judges each node by itself."""
    model, sample, unjudged = trial.model.value, trial.samples[index], set(unseen)
    batches: list[list[str] | None] = [None]  # which exposes them all
    if len(list(watchlist.batches(watchlist.names))) > 1:
        batches = list(
            itertools.islice(watchlist.batches(watchlist.with_inputs(unseen)), _MOST_BUILDS)
        )
    for among in [] if trial.toolchain.is_slow_to_repeat else batches:
        judged = judge_nodes(
            trial, model, sample, outputs, None, builds.exposing, among=among, is_lenient=True
        )
        if judged is None:
            break
        reach = Reach(model, sample.feed | judged.expected)
        for ruling in judged.having(Standing.WRONG, Standing.DISPUTED):
            if name := _reaching(ruling, judged, reach, outputs):
                return Uncovered(set(), (Cover.GATE, exposing(model, [name])))
        doubts = judged.having(Standing.UNCHECKED, Standing.UNDEFINED)
        unjudged -= judged.values.keys() - {name for each in doubts for name in writes(each.node)}
    showing = _wrong_part(trial, index, outputs, builds) if unjudged else None
    return Uncovered(unjudged, (Cover.SCALE, showing) if showing else None)


def _reaching(ruling: Ruling, judged: Rulings, reach: Reach, outputs: list[str]) -> str | None:
    """The wrong value's name, unless no input could bring what is wrong in it to an output."""
    assert ruling.difference
    name = ruling.difference.output
    expected, actual = judged.expected[name], judged.values[name]
    is_array = isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)
    if not is_array or expected.shape != actual.shape:
        return name
    wrong = distance(expected, actual) > 0
    if is_float(expected.dtype):
        allowed = TOLERANCES.get(expected.dtype.name, 0.0) * scale_of(expected)
        # A model that makes a NaN and shows none has a mask for it.
        wrong = (distance(expected, actual) > allowed) & ~np.isnan(widen(expected))
    return None if reach.spread(name, np.asarray(wrong)).keys().isdisjoint(outputs) else name


def _wrong_part(trial: Trial, index: int, outputs: list[str], builds: Builds) -> ModelProto | None:
    """Without inner values, each part that a Concat gave an output is held to its own scale."""
    model, sample = trial.model.value, trial.samples[index]
    actual = name_outputs(model, builds.get(trial, sample).run(trial, index))
    for output in outputs if isinstance(actual, dict) else ():
        assert isinstance(actual, dict)
        expected: Value = sample.expected[output]
        if not isinstance(expected, np.ndarray) or not is_float(expected.dtype):
            continue
        allowed = _PART_MARGIN * TOLERANCES.get(expected.dtype.name, 0.0)
        for places in _parts_of(model, output, sample.feed):
            right, got = (each.ravel()[places] for each in (expected, actual[output]))
            if compare_value(output, right, got, allowed):
                return _with_part(model, output, places)
    return None


def _parts_of(model: ModelProto, output: str, feed: Values) -> Iterator[Array]:
    """The flat places in the output of each value that was only moved and joined to get there."""
    makers = {name: node for node in model.graph.node for name in writes(node)}
    waiting, parts, read = [output], [], []
    for name in waiting:
        node = makers.get(name)
        if node is None or (hands_on := operator_of(node).hands_on) == "none":
            parts.append(name)
        else:
            waiting += node.input if hands_on == "all" else node.input[:1]
            read += [each for each in reads(node) if each in makers]
    if len(set(parts)) < 2:
        return
    values = feed | Reference(exposing(model, dict.fromkeys(read))).run(feed)
    reach = Reach(model, values)
    for name in dict.fromkeys(each for each in parts if each in makers):
        if (marks := reach.spread(name, np.array(True)).get(output)) is not None:
            yield np.flatnonzero(np.broadcast_to(marks, values[output].shape))


def _with_part(model: ModelProto, output: str, places: Array) -> ModelProto:
    model, part = copy_of(model), f"part of {output}"
    flat, shape, index = (f"{part}: {each}" for each in ("flat", "shape", "places"))
    model.graph.node.extend(
        [
            helper.make_node(
                "Constant", [], [shape], value=numpy_helper.from_array(np.array([-1]))
            ),
            helper.make_node("Constant", [], [index], value=numpy_helper.from_array(places)),
            helper.make_node("Reshape", [output, shape], [flat]),
            helper.make_node("Gather", [flat, index], [part]),
        ]
    )
    return exposing(model, [part])
