"""The specification's formula for one element of each operator that adds values up.

Every sum goes through `Element.add`, so that a caller can see what an error in it does.
"""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from pytest_tvm.models.compare import Array, widen
from pytest_tvm.models.operators.operator import Element, Formula, NodeView

#: From the terms of one result, as an array.
_Reducer = Callable[[Element, Array], float]


def stash_type(view: NodeView) -> np.dtype[np.generic] | None:
    """The type in which a norm must keep its statistics, if ONNX names one."""
    since = {"LayerNormalization": 0, "RMSNormalization": 0, "GroupNormalization": 21}
    if (view.opset or 0) < since.get(view.node.op_type, math.inf):
        return None
    return helper.tensor_dtype_to_np_dtype(view.attributes.get("stash_type", TensorProto.FLOAT))


def total(at: Element, x: Array) -> float:
    return at.add(x)


def mean(at: Element, x: Array) -> float:
    return at.add(x) / np.float64(x.size)


def sum_of_sizes(at: Element, x: Array) -> float:
    return at.add(np.abs(x))


def sum_of_squares(at: Element, x: Array) -> float:
    return at.add(x * x)


def p_norm(at: Element, x: Array) -> float:
    p = at.view.attributes.get("p", 2)
    return float(np.power(at.add(np.abs(x) ** p), 1 / p))


def log_sum(at: Element, x: Array) -> float:
    return float(np.log(at.add(x)))


def log_sum_exp(at: Element, x: Array) -> float:
    top = x.max(initial=-np.inf)
    return at.add(np.array([top, log_sum(at, np.exp(x - top))]))


def reduction(reducer: _Reducer) -> Formula:
    def formula(at: Element) -> float:
        x, given = at.input(0), at.view.value(1)
        axes = at.view.attributes.get("axes", []) if given is None else given.ravel().tolist()
        if not axes and not at.view.attributes.get("noop_with_empty_axes"):
            axes = range(x.ndim)
        axes, place = {axis % max(x.ndim, 1) for axis in axes}, list(at.place)
        for axis in sorted(axes) if len(place) < x.ndim else ():
            place.insert(axis, 0)
        return reducer(at, _along(x, tuple(place), axes))

    return formula


def global_pool(reducer: _Reducer) -> Formula:
    return lambda at: reducer(at, widen(at.input(0)[at.place[:2]]))


def across_inputs(reducer: _Reducer) -> Formula:
    return lambda at: reducer(
        at, np.array([_broadcast(at, i) for i in range(len(at.view.node.input))])
    )


def cumulative_sum(at: Element) -> float:
    axis, attributes = int(at.input(1).item()) % len(at.shape), at.view.attributes
    row, count = _along(at.input(0), at.place, {axis}), at.place[axis]
    if attributes.get("reverse"):
        row, count = row[::-1], row.size - 1 - count
    return at.add(row[: count + (not attributes.get("exclusive"))])


def matmul(at: Element) -> float:
    a, b, place = at.input(0), at.input(1), at.place
    b, place = (b[:, None], (*place, 0)) if b.ndim == 1 else (b, place)
    a, place = (a[None], (*place[:-1], 0, place[-1])) if a.ndim == 1 else (a, place)
    return at.add(_along(a, place, {a.ndim - 1}) * _along(b, place, {b.ndim - 2}))


def gemm(at: Element) -> float:
    attributes, (row, column) = at.view.attributes, at.place
    a = at.input(0).T if attributes.get("transA") else at.input(0)
    b = at.input(1).T if attributes.get("transB") else at.input(1)
    alpha, bias = attributes.get("alpha", 1.0), attributes.get("beta", 1.0) * _broadcast(at, 2)
    return at.add(alpha * widen(a[row]) * widen(b[:, column]), bias)


def einsum(at: Element) -> float:
    equation = at.view.attributes["equation"].decode().replace(" ", "")
    left, arrow, right = equation.partition("->")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    fixed = dict(zip(_labels(right, len(at.shape)), at.place, strict=True))
    summed: dict[str | int, int] = {}
    operands: list[object] = []
    for position, letters in enumerate(left.split(",")):
        x = at.input(position)
        labels = _labels(letters, x.ndim)
        index = [
            min(fixed[label], size - 1) if label in fixed else slice(None)
            for label, size in zip(labels, x.shape, strict=True)
        ]
        rest = [summed.setdefault(label, len(summed)) for label in labels if label not in fixed]
        operands += [widen(np.asarray(x[tuple(index)])), rest]
    return at.add(np.asarray(np.einsum(*operands, list(summed.values()))))  # type: ignore[call-overload]


def conv(at: Element) -> float:
    x, w, (image, channel, *_) = at.input(0), at.input(1), at.place
    first = channel // (w.shape[0] // at.view.attributes.get("group", 1)) * w.shape[1]
    places, taps, _ = _window(at, w.shape[2:])
    every = np.arange(w.shape[1])
    products = widen(x[image][np.ix_(first + every, *places)]) * widen(
        w[channel][np.ix_(every, *taps)]
    )
    return at.add(products, _of_channel(at, 2, channel))


def conv_transpose(at: Element) -> float:
    x, w, (image, channel, *spot) = at.input(0), at.input(1), at.place
    attributes, places, taps = at.view.attributes, [], []
    for axis, (size, width) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        stride, dilation, before = _geometry(at.view, axis)
        mode = attributes.get("auto_pad", b"")
        if "output_shape" in attributes or mode.startswith(b"SAME"):
            extra = attributes.get("output_padding", [0] * len(spot))[axis]
            full = stride * (size - 1) + extra + (width - 1) * dilation + 1
            before = (max(full - at.shape[2 + axis], 0) + (mode != b"SAME_UPPER")) // 2
        source, rest = np.divmod(spot[axis] + before - dilation * np.arange(width), stride)
        taps.append(np.flatnonzero((rest == 0) & (source >= 0) & (source < size))[::-1])
        places.append(source[taps[-1]])
    group, column = divmod(channel, w.shape[1])
    count = w.shape[0] // attributes.get("group", 1)
    every = group * count + np.arange(count)
    products = widen(x[image][np.ix_(every, *places)]) * widen(w[:, column][np.ix_(every, *taps)])
    return at.add(products, _of_channel(at, 2, channel))


def average_pool(at: Element) -> float:
    places, _, padded = _window(at, at.view.attributes["kernel_shape"])
    x = widen(at.input(0)[at.place[:2]][np.ix_(*places)])
    return at.add(x) / np.float64(padded if at.view.attributes.get("count_include_pad") else x.size)


def lp_pool(at: Element) -> float:
    places, _, _ = _window(at, at.view.attributes["kernel_shape"])
    return p_norm(at, widen(at.input(0)[at.place[:2]][np.ix_(*places)]))


def log_softmax(at: Element) -> float:
    rank, is_old = len(at.shape), (at.view.opset or 13) < 13
    axis = at.view.attributes.get("axis", 1 if is_old else -1) % rank
    # Until opset 13 it flattened every axis from `axis` on.
    row = _along(at.input(0), at.place, set(range(axis, rank if is_old else axis + 1)))
    top = row.max()
    return at.add(np.array([_broadcast(at, 0) - top, -log_sum(at, np.exp(row - top))]))


def softmax(at: Element) -> float:
    return float(np.exp(log_softmax(at)))


def layer_norm(at: Element) -> float:
    normal = _standardized(at, _from_axis(at), at.view.attributes.get("epsilon", 1e-5))
    return at.add(np.array(normal * _broadcast(at, 1)), _broadcast(at, 2))


def rms_norm(at: Element) -> float:
    x = _from_axis(at)
    square = at.add(x * x, dtype=stash_type(at.view)) / x.size
    root = np.sqrt(square + at.view.attributes.get("epsilon", 1e-5))
    return float(_broadcast(at, 0) / root * _broadcast(at, 1))


def group_norm(at: Element) -> float:
    """InstanceNormalization has a group for each channel."""
    x, (image, channel, *_) = at.input(0), at.place
    width = x.shape[1] // at.view.attributes.get("num_groups", x.shape[1])
    group = widen(x[image, channel // width * width :][:width])
    normal = _standardized(at, group, at.view.attributes.get("epsilon", 1e-5))
    scale, bias = (_of_channel(at, position, channel) for position in (1, 2))
    return at.add(np.array(normal * scale), bias)


def mean_variance_norm(at: Element) -> float:
    rank = len(at.shape)
    axes = {axis % rank for axis in at.view.attributes.get("axes", (0, 2, 3)) or range(rank)}
    return _standardized(at, _along(at.input(0), at.place, axes), 0.0)


def lp_norm(at: Element) -> float:
    row = _along(at.input(0), at.place, {at.view.attributes.get("axis", -1) % len(at.shape)})
    return _broadcast(at, 0) / (p_norm(at, row) or 1.0)


def _standardized(at: Element, x: Array, epsilon: float) -> float:
    """ONNX's own bodies take the variance as E[x²] - E[x]², which loses more than two passes."""
    centre, square = (at.add(each, dtype=stash_type(at.view)) / x.size for each in (x, x * x))
    return float((_broadcast(at, 0) - centre) / np.sqrt(square - centre * centre + epsilon))


def _from_axis(at: Element) -> Array:
    axis = at.view.attributes.get("axis", -1) % len(at.shape)
    return widen(at.input(0)[at.place[:axis]])


def _along(x: Array, place: tuple[int, ...], axes: set[int]) -> Array:
    """All of `x` along these axes. The others broadcast to `place`."""
    index = [
        slice(None) if axis in axes else min(place[axis - x.ndim], size - 1)
        for axis, size in enumerate(x.shape)
    ]
    return widen(np.asarray(x[tuple(index)]))


def _broadcast(at: Element, position: int) -> float:
    """The input's value at the element's place. Zero if it is left out."""
    x = at.view.value(position)
    return 0.0 if x is None else float(_along(x, at.place, set()))


def _of_channel(at: Element, position: int, channel: int) -> float:
    """Until opset 21, GroupNormalization had one value for each group of channels."""
    x = at.view.value(position)
    return 0.0 if x is None else float(x.flat[channel * x.size // at.shape[1]])


def _labels(letters: str, rank: int) -> list[str | int]:
    """An ellipsis's axes are numbered from the right, as they broadcast."""
    before, _, after = letters.partition("...")
    return [*before, *range(len(before + after) - rank, 0), *after]


def _geometry(view: NodeView, axis: int) -> tuple[int, int, int]:
    """The stride, the dilation and the padding in front."""
    stride, dilation, before = (
        (view.attributes.get(name) or [default] * (axis + 1))[axis]
        for name, default in (("strides", 1), ("dilations", 1), ("pads", 0))
    )
    return stride, dilation, before


def _window(at: Element, kernel: tuple[int, ...]) -> tuple[list[Array], list[Array], int]:
    """Along each axis, the places that a window covers and its taps there; and its padded size."""
    attributes, places, taps, padded = at.view.attributes, [], [], 1
    for axis, (size, width) in enumerate(zip(at.input(0).shape[2:], kernel, strict=True)):
        stride, dilation, before = _geometry(at.view, axis)
        after = (attributes.get("pads") or [0] * 2 * len(kernel))[len(kernel) + axis]
        if (mode := attributes.get("auto_pad", b"")).startswith(b"SAME"):
            both = max((at.shape[2 + axis] - 1) * stride + (width - 1) * dilation + 1 - size, 0)
            before = (both + (mode == b"SAME_LOWER")) // 2
            after = both - before
        covered = at.place[2 + axis] * stride - before + dilation * np.arange(width)
        taps.append(np.flatnonzero((covered >= 0) & (covered < size)))
        places.append(covered[taps[-1]])
        padded *= int((covered < size + after).sum())
    return places, taps, padded
