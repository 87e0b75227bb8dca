"""Making tensors small, and their numbers easy to read."""

import functools
from collections.abc import Callable, Collection

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from pytest_tvm.core.case import Values
from pytest_tvm.models.compare import Array, is_float, widen
from pytest_tvm.models.graph import (
    copy_of,
    fed_inputs,
    forget_inner_shapes,
    small_array,
)
from pytest_tvm.models.weights import array_of
from pytest_tvm.reduce.made_up import made_up
from pytest_tvm.reduce.reducer import Reducer, elements_in

#: A model with no more elements than this is easy to read already.
_READABLE_ELEMENTS = 48


def shrink_tensors(reducer: Reducer) -> None:
    """Equal sizes usually belong together, so they shrink together first."""
    for size in sorted({s for shape in _shapes(reducer).values() for s in shape}, reverse=True):
        _shrink(reducer, size, None)
    for name, shape in _shapes(reducer).items():
        for axis, size in enumerate(shape):
            _shrink(reducer, size, (name, axis))


def simplify_inputs(reducer: Reducer, *, only_drawn: bool) -> None:
    """Drawn floats have many digits, which few faults need."""
    drawn = reducer.best.sample.origins.public
    names = [
        name
        for name, value in reducer.feed.items()
        if isinstance(value, np.ndarray)
        and is_float(value.dtype)
        and (name in drawn or not only_drawn)
    ]
    random = np.random.default_rng(0)
    if names and not _try_values(reducer, names, lambda array: made_up(array, "plain", random)):
        _try_values(reducer, names, lambda array: np.round(widen(array), 2))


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
