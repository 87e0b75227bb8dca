"""Operators that take sizes as inputs, in the forms that TVM takes."""

import math
from collections.abc import Sequence

import numpy as np
import sympy
from onnx import helper, numpy_helper

from pytest_tvm.rewrites.fold.algebra import (
    ENDLESS,
    Algebra,
    NotKnownError,
    Size,
    is_fixed,
    is_whole,
    plain,
)
from pytest_tvm.rewrites.fold.step import Step

#: From here on, Reshape can be asked for a dim of 0.
OPSET_WITH_ZEROS = 14


def reshape(step: Step) -> None:
    asked, algebra = step.sizes(1), step.algebra
    if 0 in asked and not step.attribute("allowzero"):
        asked = [size or step.tensor(0).shape[axis] for axis, size in enumerate(asked)]
    dims = list(asked)
    if -1 in asked:
        axis, own = asked.index(-1), step.known[step.node.input[0]].dims
        rest = math.prod(asked[:axis] + asked[axis + 1 :])
        ratio = None if own is None or rest == 0 else sympy.sympify(math.prod(own)) / rest
        exact = _if_whole(ratio)
        # Dims that usually cancel are taken to do so. A Slice that clamps may be of any length.
        is_tied = ratio is not None and not sympy.denom(sympy.cancel(ratio)).is_number
        usual = _if_whole(algebra.usual(_with_dims_tied(algebra, ratio))) if is_tied else None
        if exact is not None or is_fixed(usual):
            dims[axis] = asked[axis] = usual if exact is None else exact
        else:
            dims[axis] = algebra.unknown(usual)
    step.gives(dims)
    if not all(map(is_fixed, dims)) or not step.tensor(1).is_constant:
        _become_reshape(step, asked)


def _become_reshape(step: Step, dims: Sequence[Size]) -> None:
    step.become("Reshape", step.node.input[0], step.write.shape(dims))
    if step.opset >= OPSET_WITH_ZEROS and -1 not in dims:  # a cache may be empty
        step.node.attribute.append(helper.make_attribute("allowzero", 1))


def flatten(step: Step) -> None:
    dims, axis = step.tensor(0).shape, step.attribute("axis", 1)
    step.gives([math.prod(dims[:axis]), math.prod(dims[axis:])])
    if not all(map(is_fixed, dims)):
        _become_reshape(step, step.outputs[0].shape)


def constant_of_shape(step: Step) -> None:
    dims, value = step.sizes(0), step.attribute("value")
    fill = np.float32(0) if value is None else numpy_helper.to_array(value).reshape(())
    step.gives(dims)
    step.become("Expand", step.write.constant(fill), step.write.shape(dims))


def counting(step: Step) -> None:
    """Range."""
    (start,), (limit,), (delta,) = step.sizes(0), step.sizes(1), step.numbers(2)
    if delta == 0 or (is_fixed(start) and is_fixed(limit)):
        return
    write, algebra = step.write, step.algebra
    span = algebra.maximum(plain((limit - start) * (1 if delta > 0 else -1)), 0)
    length = algebra.quotient(plain(span + abs(delta) - 1), abs(delta))
    values = write.positions(length)
    values = values if delta == 1 else write.op("Mul", values, delta)
    values = values if start == 0 else write.op("Add", values, write.number(start))
    step.gives([length])
    step.become("Cast", values)
    step.node.attribute.append(helper.make_attribute("to", step.outputs[0].element))


def tile(step: Step) -> None:
    data, repeats = step.tensor(0), step.sizes(1)
    step.gives([size * times for size, times in zip(data.shape, repeats, strict=True)])
    if all(map(is_fixed, repeats)):
        return
    name, dims = data.name, step.outputs[0].shape
    for axis, (own, wanted) in enumerate(zip(data.shape, dims, strict=True)):
        if own not in (1, wanted):
            name = step.write.cycled(name, axis, own, wanted)
    step.become("Expand", name, step.write.shape(dims))


def slicing(step: Step) -> None:
    """Slice."""
    data, starts, ends = step.tensor(0), step.sizes(1), step.sizes(2)
    axes, strides = step.numbers(3, range(len(starts))), step.numbers(4, [1] * len(starts))
    if all(map(is_fixed, (*starts, *ends, *(data.shape[axis] for axis in axes)))):
        return
    name, dims = data.name, list(data.shape)
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        name, dims[axis] = _sliced(step, name, axis, dims[axis], (start, end, stride))
    step.gives(dims)
    step.become("Identity", name)


def split(step: Step) -> None:
    data, lengths = step.tensor(0), step.sizes(1)
    axis, start, write = step.attribute("axis", 0) % len(data.shape), 0, step.write
    if all(map(is_fixed, (*lengths, data.shape[axis]))):
        return
    parts = []
    for index, length in enumerate(lengths):
        end = plain(start + length)
        parts.append(write.op("Slice", data.name, write.shape([start]), write.shape([end]), [axis]))
        step.gives([*data.shape[:axis], length, *data.shape[axis + 1 :]], index)
        # TVM may spell the length otherwise.
        parts[-1] = write.op("Reshape", parts[-1], write.shape(step.outputs[index].shape))
        start = end
    for part, output in zip(parts[1:], step.node.output[1:], strict=True):
        write.nodes.append(helper.make_node("Identity", [part], [output]))
    del step.node.output[1:]
    step.become("Identity", parts[0])


def pad(step: Step) -> None:
    data, pads, write = step.tensor(0), step.sizes(1), step.write
    name, dims, mode = data.name, list(data.shape), step.attribute("mode", b"constant")
    axes = [axis % len(dims) for axis in step.numbers(3, range(len(dims)))]
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        own, dims[axis] = dims[axis], plain(dims[axis] + before + after)
        if all(map(is_fixed, pads)) or before == after == 0:
            continue
        places = write.op("Sub", write.positions(dims[axis]), write.number(before))
        last = write.number(plain(own - 1))
        if mode == b"reflect":
            beyond = write.op("Abs", write.op("Sub", last, write.op("Abs", places)))
            sources = write.op("Sub", last, beyond)
        elif mode == b"wrap":
            sources = write.op("Mod", places, write.number(own))
        elif mode == b"edge":
            sources = write.least(write.greatest(places, 0), last)
        else:  # with one more element, even an empty axis has something to gather
            ends = [int(each == len(dims) + axis) for each in range(2 * len(dims))]
            name = write.op("Pad", name, ends)
            sources = write.least(write.greatest(places, 0), write.number(own))
        name = write.op("Gather", name, sources, axis=axis)
        if mode == b"constant":
            is_inside = write.op("Less", places, write.number(own))
            is_inside = write.op("And", is_inside, write.op("Equal", places, sources))
            is_inside = write.along(is_inside, axis, len(dims))
            fill = step.node.input[2] if step.has(2) else np.zeros((), data.dtype)
            name = write.op("Where", is_inside, name, fill)
    step.gives(dims)
    if name != data.name:
        step.become("Identity", name)


def sliding(step: Step) -> None:
    """Conv, ConvTranspose and the pools stay as they are, but their results' dims are needed."""
    sides, inferred = step.tensor(0).shape[2:], step.outputs[0].dims
    kernel = step.attribute("kernel_shape") or step.tensor(1).shape[2:]
    if inferred is None or step.attribute("ceil_mode") or step.attribute("output_shape"):
        return
    ones, is_transposed = [1] * len(sides), step.node.op_type == "ConvTranspose"
    strides, dilations = step.attribute("strides", ones), step.attribute("dilations", ones)
    pads = step.attribute("pads", [0] * 2 * len(sides))
    is_same = step.attribute("auto_pad", b"").startswith(b"SAME")
    dims = list(inferred[:2])
    for axis, (side, stride) in enumerate(zip(sides, strides, strict=True)):
        lost = (kernel[axis] - 1) * dilations[axis] - sum(pads[axis :: len(sides)])
        if is_transposed:
            extra = step.attribute("output_padding", [0] * len(sides))[axis]
            dims.append(side * stride if is_same else (side - 1) * stride + 1 + lost + extra)
        else:
            top = plain(side - (0 if is_same else lost) + stride - 1)
            dims.append(step.algebra.quotient(top, stride, is_natural=True))
    if not all(map(is_fixed, sides)):
        step.gives(dims)


def _sliced(
    step: Step, name: str, axis: int, length: Size, bounds: tuple[Size, Size, int]
) -> tuple[str, Size]:
    """TVM clamps plain numbers, and then spells the length its own way. It never clamps sizes."""
    algebra, write, (start, end, stride) = step.algebra, step.write, bounds

    def cut(first: Size, last: Size) -> str:
        return write.op("Slice", name, write.shape([first]), write.shape([last]), [axis], [stride])

    if all(map(is_fixed, (start, end, length))):
        return cut(start, end), len(range(length)[start:end:stride])
    if stride <= 0:
        is_flip = (start, stride) == (-1, -1) and algebra.at_most(end, -ENDLESS)
        if not (is_fixed(start) and is_fixed(end)):
            raise NotKnownError
        return cut(start, end), algebra.unknown(length if is_flip else None)
    (first, is_inside), (last, is_within) = (_place(algebra, b, length) for b in (start, end))
    span = plain(last - first)
    size = algebra.quotient(plain(span + stride - 1), stride, is_natural=True)
    if not (is_inside and is_within and algebra.at_most(0, span)):
        if not (is_fixed(start) and is_fixed(end)):
            start = first if is_inside else _clamped(algebra, start, length)
            end = algebra.maximum(start, last if is_within else _clamped(algebra, end, length))
        return cut(start, end), algebra.unknown(size)
    if span == length and stride == 1:
        return name, length
    # An end that is a plain number would be clamped, so this takes the place of x[:, :1].
    if is_fixed(first) and is_fixed(last):
        return write.op("Gather", name, list(range(first, last, stride)), axis=axis), size
    return cut(first, last), size


def _place(algebra: Algebra, bound: Size, length: Size) -> tuple[Size, bool]:
    """Where a Slice's bound usually lies on the axis, and whether it does so at all sizes."""
    if algebra.at_most(length, bound):
        return length, True
    if is_fixed(bound) and algebra.at_most(bound, plain(-length)) and bound < 0:
        return 0, True
    if bound != 0 and algebra.at_most(bound, 0):  # x[-n:] is all of x if n is 0
        place = plain(bound + length)
        return place, algebra.at_most(bound, -1) and algebra.at_most(0, place)
    return bound, algebra.at_most(0, bound) and algebra.at_most(bound, length)


def _clamped(algebra: Algebra, bound: Size, length: Size) -> Size:
    """Where a Slice's bound lies on the axis, whatever the sizes are."""
    if algebra.at_most(0, bound):
        return algebra.minimum(bound, length)
    is_negative = algebra.minimum(algebra.maximum(plain(-bound), 0), 1)
    return algebra.minimum(algebra.maximum(plain(bound + length * is_negative), 0), length)


def _if_whole(ratio: Size) -> Size:
    return plain(exact) if ratio is not None and is_whole(exact := sympy.cancel(ratio)) else None


def _with_dims_tied(algebra: Algebra, size: Size) -> Size:
    """Dims that broadcast against each other count as one, to tell the heads in [b, n, -1, 64]."""
    for recipe in algebra.recipes.values():
        if recipe.op == "Broadcast":
            size = size.xreplace({algebra.symbol(recipe): recipe.left})
    return size
