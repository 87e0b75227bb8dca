"""What crosses from the first part to TVM's, and which of its sizes can change.

A size that is the same on all drawn inputs may still depend on the data, as the number of boxes
does where noise holds no object. So other values are tried too, and other selections imposed.
"""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.core.case import Shapes, Value, Values
from pytest_tvm.core.text import listed
from pytest_tvm.core.trial import Edge, Sample, shapes_of
from pytest_tvm.models.compare import Array, is_float
from pytest_tvm.models.graph import attributes_of
from pytest_tvm.models.splitting import draws_random_numbers
from pytest_tvm.worker.inner_values import observed_dims
from pytest_tvm.worker.split.imposed import Imposed

Dims = dict[str, list[int | str]]

_FLOAT_FACTORS, _INTEGER_FACTORS = (-1, 0.5, 2), (0.5, 2)
#: The operators that select by value, with the axis that counts what they have selected.
_SELECTING = {"NonZero": 1, "NonMaxSuppression": 0, "Compress": 0}


@dataclass(frozen=True)
class Crossing:
    """All that is known once the first part has run."""

    #: The samples that it accepts, each with its values.
    carried: list[tuple[Sample, Values]]
    #: For each of those, the random numbers that it drew.
    draws: list[Values]
    #: Further values, with sizes at the cut that the first sample does not give.
    further: list[tuple[Edge, Values]]
    dims: Dims


def is_numeric(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"


def crossing(whole: ModelProto, before: ModelProto, samples: list[Sample]) -> Crossing:
    drawing = Imposed(before, draws_random_numbers)
    carried = [(samples[0], drawing.run_freely(samples[0].feed))]
    for sample in samples[1:]:
        with contextlib.suppress(RefusalError):  # it ran once, but with other random numbers
            carried.append((sample, drawing.run_freely(sample.feed)))
    feed, usual = samples[0].feed, shapes_of(carried[0][1])
    further = [*_other_selections(before, feed), *_other_sizes(whole, drawing, feed, usual)]
    # A second run like the first shows that a size which inference has lost is fixed.
    runs = [usual, *(shapes_of(values) for _, values in (*carried, *further))]
    own = {*feed, *(each.name for each in before.graph.output)}
    dims = observed_dims(whole, [{n: s for n, s in run.items() if n in own} for run in runs])
    draws = [drawing.results_in(values) for _, values in carried]
    return Crossing(carried, draws, further, _named(dims, whole))


def _other_selections(before: ModelProto, feed: Values) -> Iterator[tuple[Edge, Values]]:
    """With none, one and several things selected, and with another number for each node."""
    selecting = Imposed(before, lambda node: node.op_type in _SELECTING)
    if not (nodes := selecting.nodes):
        return
    found = selecting.run_freely(feed)
    operators = " and ".join(dict.fromkeys(node.op_type for node in nodes))
    for least, step in ((0, 0), (1, 0), (3, 0), (4, 1)):
        counts = zip(nodes, itertools.count(least, step))
        given = {node.output[0]: _selection(node, found[node.output[0]], n) for node, n in counts}
        with contextlib.suppress(RefusalError):
            yield Edge(f"{least} selected by {operators}"), selecting.run(feed | given)


def _selection(node: NodeProto, found: Array, count: int) -> Array:
    """What the node has selected, repeated or cut to that number. Zeros are valid indices too."""
    axis = attributes_of(node).get("axis", _SELECTING[node.op_type])
    assert isinstance(axis, int)
    if found.shape[axis]:
        return np.take(found, np.arange(count), axis, mode="wrap")
    shape = list(found.shape)
    shape[axis] = count
    return np.zeros(shape, found.dtype)


def _other_sizes(
    whole: ModelProto, before: Imposed, feed: Values, usual: Shapes
) -> Iterator[tuple[Edge, Values]]:
    """Where other values of the inputs give other sizes, and the whole model accepts them."""
    original = Imposed(whole, lambda _: False)
    for edge, other in scaled_feeds(feed):
        with contextlib.suppress(RefusalError):
            if shapes_of(values := before.run_freely(other)) != usual:
                original.run_freely(other)
                yield edge, values


def scaled_feeds(feed: Values) -> Iterator[tuple[Edge, Values]]:
    """The inputs with other values: first the floats, and then the rest."""
    arrays = {name: value for name, value in feed.items() if is_numeric(value)}
    floats = {name: value for name, value in arrays.items() if is_float(value.dtype)}
    others = {name: value for name, value in arrays.items() if name not in floats}
    for values, factors in ((floats, _FLOAT_FACTORS), (others, _INTEGER_FACTORS)):
        for factor in factors if values else ():
            scaled = {name: _times(factor, value) for name, value in values.items()}
            yield Edge(f"{listed(values)} times {factor}"), feed | scaled


def _times(factor: float, value: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(~value if value.dtype == bool else value * factor).astype(value.dtype)


def _named(dims: Dims, whole: ModelProto) -> Dims:
    """A dim that the inputs have no name for becomes cut0, cut1 and so on."""
    shapes = (each.type.tensor_type.shape for each in whole.graph.input)
    taken = {dim.dim_param for shape in shapes for dim in shape.dim}
    fresh = (name for number in itertools.count() if (name := f"cut{number}") not in taken)
    labels = (d for each in dims.values() for d in each if isinstance(d, str) and d not in taken)
    names = dict[int | str, str](zip(dict.fromkeys(labels), fresh, strict=False))
    return {name: [names.get(dim, dim) for dim in each] for name, each in dims.items()}
