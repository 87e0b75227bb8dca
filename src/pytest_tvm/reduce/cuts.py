"""Removing nodes: from both ends, from side branches and from the middle."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorShapeProto, helper

from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.jobs import DERIVED_DIM
from pytest_tvm.core.symptom import DECLARED_SHAPE
from pytest_tvm.models.cutting import Cutter, ancestors, data_dependent, declare
from pytest_tvm.models.graph import copy_of, forget_inner_shapes, holds, reads, rename_reads, writes
from pytest_tvm.models.signature import Signature, signature_of
from pytest_tvm.reduce.reducer import Candidate, Reducer

#: Shape, Gather and a Cast or Squeeze.
_SHORT_WAY = 3
_MOST_SHORTCUTS = 4
Dimension = TensorShapeProto.Dimension
K = TypeVar("K")


def isolate(reducer: Reducer) -> None:
    """Cut the graph down to nodes that are each needed."""
    if reducer.best.trial.shape_mode == "dynamic":
        static = Candidate(reducer.model, reducer.feed, "static", must_shrink=False)
        reducer.first_of([(True, static)])
    if reducer.best.symptom.how == DECLARED_SHAPE:
        reducer.first_of(_with_a_shape_alone(reducer))
    seen_at = reducer.best.output
    cut_after_the_error(reducer)
    if not (seen_at and _grow_back_from(reducer, seen_at)):
        _halve(reducer)
        _shortest_prefix(reducer)
        _grow_back_from(reducer, *writes(reducer.model.graph.node[-1]))
    drop_nodes(reducer)


def _with_a_shape_alone(reducer: Reducer) -> Iterator[tuple[bool, Candidate]]:
    """The node that declares a wrong shape, and a Shape in place of all that hands that on."""
    graph, culprit = reducer.model.graph, reducer.best.seen_in
    index = [at for at, node in enumerate(graph.node) if holds(node, culprit.op, culprit.node)]
    for model, feed in parts_with(reducer, index[:1]) if index else ():
        result = model.graph.output[0].name
        model.graph.node.append(helper.make_node("Shape", [result], [f"{result}_shape"]))
        del model.graph.output[:]
        model.graph.output.add(name=f"{result}_shape")
        yield True, Candidate(model, feed)


def drop_nodes(reducer: Reducer) -> None:
    _freeze_branches(reducer)
    _drop_runs(reducer)
    _drop_outputs(reducer)


def bypass_nodes(reducer: Reducer) -> None:
    """Wire a consumer to an earlier value, for a fault whose producer is far away."""
    for name in [name for node in reducer.model.graph.node[:-1] for name in writes(node)][::-1]:
        rewired = (_reading(reducer.model, name, each) for each in _stand_ins(reducer, name))
        keep_needed(reducer, *rewired)


def shorten_the_way(reducer: Reducer) -> None:
    """Hand the last node an early value of any shape, and give its fed inputs that shape too.

    A lost size may pass through Expand and Reshape before a Sub trips on it. Sub alone trips too.
    """
    graph, feed = reducer.model.graph, reducer.feed
    if len(graph.node) <= _SHORT_WAY + 2:
        return
    last = graph.node[-1]
    made = [name for node in graph.node[:-1] for name in writes(node)]
    fed = [name for name in last.input if isinstance(feed.get(name), np.ndarray)]
    computed = [name for name in last.input if name in made]
    if not fed or len(computed) != 1:
        return

    def candidates(values: Mapping[str, Value]) -> Iterator[tuple[bool, Candidate]]:
        dtype = getattr(values.get(computed[0]), "dtype", None)
        for name in made:
            early = values.get(name)
            if isinstance(early, np.ndarray) and early.ndim and early.dtype == dtype:
                model = _reading(reducer.model, computed[0], name)
                fitted = {each: np.resize(feed[each], early.shape) for each in fed}
                for value in (each for each in model.graph.input if each.name in fitted):
                    value.CopyFrom(declare(value.name, fitted[value.name]))
                for output in model.graph.output:
                    output.ClearField("type")
                nodes = [model.graph.node[at] for at in ancestors(model.graph, writes(last))]
                if part := Cutter(model).cut(nodes, feed | fitted):
                    yield True, Candidate(*part)

    reducer.first_of(itertools.islice(candidates(reducer.values), _MOST_SHORTCUTS))


def _reading(model: ModelProto, name: str, stand_in: str) -> ModelProto:
    model = copy_of(model)
    rename_reads(model.graph, name, stand_in)
    return model


def drop_attributes(reducer: Reducer) -> None:
    """Leave each attribute at its default, unless the fault needs it."""
    for index in range(len(reducer.model.graph.node)):
        for position in reversed(range(len(reducer.model.graph.node[index].attribute))):
            model = copy_of(reducer.model)
            del model.graph.node[index].attribute[position]
            forget_inner_shapes(model)
            for output in model.graph.output:
                output.ClearField("type")
            reducer.attempt(model, reducer.feed, must_shrink=False)


def keep_needed(reducer: Reducer, *models: ModelProto) -> bool:
    """Try each rewired model, without what its outputs no longer need, until one will do."""

    def needed(model: ModelProto) -> tuple[ModelProto, Values] | None:
        graph = model.graph
        nodes = [graph.node[index] for index in ancestors(graph, (o.name for o in graph.output))]
        return Cutter(model).cut(nodes, reducer.feed) if nodes else None

    parts = filter(None, map(needed, models))
    return bool(reducer.first_of((True, Candidate(*part)) for part in parts))


def _keep(reducer: Reducer, *choices: Sequence[int]) -> bool:
    """Try each of these sets of nodes alone, until one shows the fault."""
    return bool(reducer.first_of(cut for each in choices for cut in _cuts(reducer, True, each)))


def _cuts(
    reducer: Reducer, tag: K, indices: Sequence[int], *, as_inputs: bool = False
) -> Iterator[tuple[K, Candidate]]:
    if 0 < len(indices) < len(reducer.model.graph.node):
        for model, feed in parts_with(reducer, indices, as_inputs=as_inputs):
            yield tag, Candidate(model, feed, keeps_values=True)


def parts_with(
    reducer: Reducer, indices: Sequence[int], *, as_inputs: bool = False
) -> Iterator[tuple[ModelProto, Values]]:
    """Models of these nodes alone. What TVM could have folded stays a constant, as it was."""
    cutter, nodes = reducer.cutter, [reducer.model.graph.node[index] for index in indices]
    constants = set() if as_inputs else {n for node in nodes for n in reads(node)} - cutter.variable
    dims = reducer.dims if reducer.best.trial.shape_mode == "dynamic" else None
    part = cutter.cut(nodes, reducer.values, as_constants=constants, dims=dims)
    # TVM has other code for a sequence that is an input than for one that it saw being made.
    if part and all(n in reducer.feed for n, v in part[1].items() if isinstance(v, list)):
        for each in _without_derived_dims(*part, signature_of(reducer.start.model)):
            yield each, part[1]


def _without_derived_dims(part: ModelProto, feed: Values, whole: Signature) -> Iterator[ModelProto]:
    """A cut must not make up a dim, since TVM would not know how it relates to the others.

    So where an input would need a derived one, such as a strided Conv's length, all dims but the
    batch are frozen. If it is the only such dim, it may also stand in for the model's own length.
    """
    used = {dim.dim_param for each in part.graph.input for dim in each.type.tensor_type.shape.dim}
    if not any(name.startswith(DERIVED_DIM) for name in used):
        yield part
        return
    batches = {each.dims[0] for each in whole.inputs.values() if each.dims and each.dims[1:]}
    lengths = [name for name in whole.dims if name not in batches]
    for length in [None, *lengths[:1]] if len(used - {"", *batches}) == 1 else [None]:
        model = copy_of(part)
        for value in model.graph.input:
            sizes = getattr(feed[value.name], "shape", ())
            for dim, size in zip(value.type.tensor_type.shape.dim, sizes, strict=False):
                if dim.dim_param and dim.dim_param not in batches:
                    dim.CopyFrom(
                        Dimension(dim_param=length) if length else Dimension(dim_value=size)
                    )
        yield model


def cut_after_the_error(reducer: Reducer) -> None:
    """This needs no inner values, and spares computing those of all the later nodes."""
    if reducer.best.output and reducer.best.position.stage == "import":
        model = copy_of(reducer.model)
        del model.graph.output[:]
        model.graph.output.add(name=reducer.best.output)
        keep_needed(reducer, model)


def _grow_back_from(reducer: Reducer, *values: str) -> bool:
    """Most faults are local: try the node alone, then with ever more of what feeds it."""
    graph = reducer.model.graph

    def growing() -> Iterator[tuple[bool, Candidate]]:
        depth, previous = 1, list[int]()
        while (indices := ancestors(graph, values, depth)) != previous:
            yield from _cuts(reducer, True, indices)
            depth, previous = depth * 2, indices

    return bool(reducer.first_of(growing())) or len(ancestors(graph, values)) == len(graph.node)


def _halve(reducer: Reducer) -> None:
    while (count := len(reducer.model.graph.node)) > 1:
        half = (count + 1) // 2
        starts = dict.fromkeys([count - half, 0, count // 4])
        if not _keep(reducer, *(range(start, start + half) for start in starts)):
            return


def _shortest_prefix(reducer: Reducer) -> None:
    passing = 0
    while (count := len(reducer.model.graph.node)) - passing > 1:
        middle = (passing + count) // 2
        if not _keep(reducer, range(middle)):
            passing = middle


def _freeze_branches(reducer: Reducer) -> None:
    """From the last node backwards, replace a node and all that only it needs by its value."""
    settled: set[str] = set()

    def without_each(graph: GraphProto) -> Iterator[tuple[int, Candidate]]:
        for index in reversed(range(len(graph.node) - 1)):
            if settled.isdisjoint(writes(graph.node[index])):
                rest = needed_without(graph, {index})
                yield from _cuts(reducer, index, rest)
                if not _reads_a_dim(graph, index):
                    yield from _cuts(reducer, index, rest, as_inputs=True)

    while (index := reducer.first_of(without_each(graph := reducer.model.graph))) is not None:
        settled.update(name for node in graph.node[index:-1] for name in writes(node))


def _reads_a_dim(graph: GraphProto, index: int) -> bool:
    """Whether the node ends a short way from a Shape.

    TVM has other code for a dim than for a number in a tensor. An input in its place may fail
    alike today, yet make a model that no release ever ran, which would hide a regression.
    """
    variable = data_dependent(graph, through_shapes=False)
    nearby = ancestors(graph, writes(graph.node[index]), _SHORT_WAY)
    is_known = variable.isdisjoint(writes(graph.node[index]))
    return is_known and any(graph.node[each].op_type == "Shape" for each in nearby)


def needed_without(graph: GraphProto, removed: Collection[int]) -> list[int]:
    """What the last node still needs, once values stand in for these nodes."""
    last = len(graph.node) - 1
    kept, needed = [last], set(reads(graph.node[last]))
    for index in range(last - 1, -1, -1):
        if index not in removed and not needed.isdisjoint(writes(graph.node[index])):
            kept.append(index)
            needed.update(reads(graph.node[index]))
    return kept[::-1]


def _drop_runs(reducer: Reducer) -> None:
    """Delta debugging, for faults that need nodes that are not connected."""

    def without_each(first: int, length: int) -> Iterator[tuple[int, Candidate]]:
        count = len(reducer.model.graph.node)
        for start in range(first, count, length):
            yield from _cuts(reducer, start, [*range(start), *range(start + length, count)])

    length = len(reducer.model.graph.node) // 2
    while length:
        start: int | None = 0
        while start is not None:
            start = reducer.first_of(without_each(start, length))
        length //= 2


def _drop_outputs(reducer: Reducer) -> None:
    for name in [output.name for output in reducer.model.graph.output]:
        model = copy_of(reducer.model)
        others = [output for output in reducer.model.graph.output if output.name != name]
        del model.graph.output[:]
        model.graph.output.extend(others)
        if others:
            reducer.first_of([(True, Candidate(model, reducer.feed, keeps_values=True))])


def _stand_ins(reducer: Reducer, name: str) -> Iterator[str]:
    graph = reducer.model.graph
    earlier: list[NodeProto] = [graph.node[index] for index in ancestors(graph, [name])]
    if not earlier:
        return
    values = reducer.values

    def kind(value: str) -> tuple[object, object]:
        array = values.get(value)
        return getattr(array, "dtype", None), getattr(array, "shape", None)

    wanted = kind(name)
    alike = [each for node in earlier[:-1] for each in writes(node) if kind(each) == wanted]
    # Another dtype will do where a Cast or a Shape comes next.
    direct = sorted(reads(earlier[-1]), key=lambda each: kind(each)[0] != wanted[0])
    yield from dict.fromkeys([*alike[:1], *alike[len(alike) // 2 :][:1], *direct[:2]])
