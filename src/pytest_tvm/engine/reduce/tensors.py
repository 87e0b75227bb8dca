"""Making tensors small, and replacing the user's weights and data by plain numbers."""

import functools
import math
from collections.abc import Callable, Collection, Iterable

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from pytest_tvm.core.case import Values
from pytest_tvm.engine.reduce.reducer import Reducer, elements_in
from pytest_tvm.models.compare import Array, is_float, widen
from pytest_tvm.models.graph import (
    all_graphs,
    all_nodes,
    constants_of,
    copy_of,
    fed_inputs,
    forget_inner_shapes,
    label_of,
    small_array,
)
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.weights import array_of

#: A tensor with no more elements than this is a parameter, not a weight.
PARAMETER_ELEMENTS = 16
#: A model with no more elements than this is easy to read already.
_READABLE_ELEMENTS = 48


def shrink_tensors(reducer: Reducer) -> None:
    """Equal sizes usually belong together, so they shrink together first."""
    for size in sorted({s for shape in _shapes(reducer).values() for s in shape}, reverse=True):
        _shrink(reducer, size, None)
    for name, shape in _shapes(reducer).items():
        for axis, size in enumerate(shape):
            _shrink(reducer, size, (name, axis))


def weight_names(model: ModelProto) -> set[str]:
    """The tensors and attributes that may hold what the user's model has learned."""
    bodies = [GraphProto(node=function.node) for function in model.functions]
    graphs = [graph for root in (model.graph, *bodies) for graph in all_graphs(root)]
    tensors = constants_of(graphs)
    tensors |= {each.values.name: each.values for g in graphs for each in g.sparse_initializer}
    names = {
        name
        for name, tensor in tensors.items()
        if math.prod(tensor.dims) > PARAMETER_ELEMENTS
        and tensor.data_type not in (TensorProto.INT64, TensorProto.BOOL)
    }
    return names | _fitted_attributes(node for graph in graphs for node in graph.node).keys()


def replace_attributes(reducer: Reducer) -> set[str]:
    """Put plain values in the attributes that hold weights. Gives those that are gone."""
    replaced: set[str] = set()
    for kind in ("floats", "strings", "t"):
        model = copy_of(reducer.model)
        fitted = _fitted_attributes(all_nodes(model.graph)).items()
        chosen = {
            name: each for name, each in fitted if kind in (f.name for f, _ in each.ListFields())
        }
        for name, attribute in list(chosen.items()):
            if kind == "floats":
                attribute.floats[:] = _made_up(np.array(attribute.floats, "f")).tolist()
            elif kind == "t":
                array = array_of(attribute.t)
                plain = (
                    np.arange(array.size).reshape(array.shape).astype(str)
                    if array.dtype == object
                    else _made_up(array)
                )
                attribute.t.CopyFrom(numpy_helper.from_array(plain.astype(array.dtype)))
            elif "mode" not in attribute.name:  # a tree's comparisons are keywords
                attribute.strings[:] = [b"s%d" % i for i in range(len(attribute.strings))]
            else:
                del chosen[name]
        if chosen and reducer.attempt(model, reducer.feed, must_shrink=False):
            replaced |= chosen.keys()
    return replaced


def _fitted_attributes(nodes: Iterable[NodeProto]) -> dict[str, AttributeProto]:
    found = {}
    for node in nodes:
        is_fitted = operator_of(node).has_fitted_attributes
        for each in node.attribute:
            is_long = max(len(each.floats), len(each.ints) * is_fitted) > PARAMETER_ELEMENTS
            if is_long or (is_fitted and (each.floats or each.strings or each.HasField("t"))):
                found[f"{label_of(node)} {each.name}"] = each
    return found


def replace_values(reducer: Reducer, weights: Collection[str]) -> set[str]:
    """Gives the names of the weights that are gone."""
    present = [tensor.name for tensor in reducer.model.graph.initializer if tensor.name in weights]
    floats = [n for n, v in reducer.feed.items() if isinstance(v, np.ndarray) and is_float(v.dtype)]
    if not (present or floats) or _try_values(reducer, [*present, *floats], _made_up):
        return set(present)
    replaced = {name for name in present if _try_values(reducer, [name], _made_up)}
    if floats and not _try_values(reducer, floats, _made_up):
        _try_values(reducer, floats, lambda array: np.round(widen(array), 2))
    return replaced


def _shapes(reducer: Reducer) -> dict[str, tuple[int, ...]]:
    fed = {name: v.shape for name, v in reducer.feed.items() if isinstance(v, np.ndarray)}
    return fed | {tensor.name: tuple(tensor.dims) for tensor in reducer.model.graph.initializer}


def _shrink(reducer: Reducer, size: int, only: tuple[str, int] | None) -> None:
    """Cut every axis of this size, or only one tensor's axis."""

    def cut(smaller: int, name: str, array: Array) -> Array:
        axes = [n == size and only in (None, (name, axis)) for axis, n in enumerate(array.shape)]
        return array[tuple(slice(smaller if is_cut else None) for is_cut in axes)]

    for smaller in dict.fromkeys([1, 2, 3, 4, 5, 8, size // 8, size // 2]):
        if elements_in(reducer.model, reducer.feed) <= _READABLE_ELEMENTS or not 0 < smaller < size:
            continue
        names = [
            n
            for n, shape in _shapes(reducer).items()
            if size in shape and not _is_index(reducer, n)
        ]
        model, feed = _with_values(reducer, names, functools.partial(cut, smaller))
        if reducer.attempt(model, feed) or reducer.attempt(
            *_renumbered(model, feed, size, smaller)
        ):
            return


def _is_index(reducer: Reducer, name: str) -> bool:
    """The length of a shape or an axis list is a rank, not a size."""
    tensor = next((t for t in reducer.model.graph.initializer if t.name == name), None)
    is_vector = tensor is not None and len(tensor.dims) == 1 and tensor.dims[0] <= 8
    return is_vector and tensor is not None and tensor.data_type == TensorProto.INT64


def _renumbered(
    model: ModelProto, feed: Values, size: int, smaller: int
) -> tuple[ModelProto, Values]:
    """With the old size also replaced in shapes and attributes, and indices brought in range."""
    model = copy_of(model)
    for tensor in model.graph.initializer:
        array = small_array(tensor, 8) if tensor.data_type == TensorProto.INT64 else None
        if array is not None:
            tensor.CopyFrom(
                numpy_helper.from_array(np.where(array == size, smaller, array), tensor.name)
            )
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name in ("group", "hidden_size") and attribute.i == size:
            attribute.i = smaller
        elif attribute.name == "group" and attribute.i * smaller == size:
            attribute.i = 1
        elif attribute.name == "kernel_shape":
            attribute.ints[:] = [smaller if each == size else each for each in attribute.ints]
    is_index = {n for n, v in feed.items() if getattr(v, "dtype", None) in (np.int64, np.int32)}
    return model, {n: np.asarray(v % smaller) if n in is_index else v for n, v in feed.items()}


def _try_values(reducer: Reducer, names: list[str], make: Callable[[Array], Array]) -> bool:
    def change(_: str, array: Array) -> Array:
        return np.asarray(make(array)).astype(array.dtype)

    return reducer.attempt(*_with_values(reducer, names, change), must_shrink=False)


def _made_up(array: Array) -> Array:
    random = np.random.default_rng(array.size)
    is_signed = array.dtype.kind != "u" and not (widen(array) > 0).all()
    if not is_float(array.dtype):
        return random.integers(-7 if is_signed else 1, 8, array.shape)
    values = random.integers(1, 17, array.shape) / 8
    values = values * (random.choice([-1, 1], array.shape) if is_signed else 1)
    return np.where(np.isfinite(widen(array)), values, widen(array))


def _with_values(
    reducer: Reducer, names: Collection[str], change: Callable[[str, Array], Array]
) -> tuple[ModelProto, Values]:
    model = copy_of(reducer.model)
    feed = {n: np.array(change(n, v)) if n in names else v for n, v in reducer.feed.items()}
    for tensor in model.graph.initializer:
        if tensor.name in names:
            array = change(tensor.name, array_of(tensor))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    inputs = fed_inputs(copy_of(model).graph)
    for value in inputs:
        shape = getattr(feed[value.name], "shape", ())
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
            if dim.dim_value > 0:
                dim.dim_value = size
    # What was declared of the old sizes no longer holds.
    del model.graph.input[:]
    del model.graph.value_info[:]
    forget_inner_shapes(model)
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    for output in model.graph.output:
        output.ClearField("type")
    return model, feed
