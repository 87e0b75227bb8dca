"""Resize to symbolic sizes, which TVM refuses, as one Gather or two for each axis."""

import numpy as np
import sympy
from onnx import TensorProto

from pytest_tvm.rewrites.fold.algebra import Size, is_fixed, plain
from pytest_tvm.rewrites.fold.step import NotKnownError, Step

_TRANSFORMS = (b"half_pixel", b"pytorch_half_pixel", b"align_corners", b"asymmetric")


def resize(step: Step) -> None:
    data = step.tensor(0)
    if (
        step.attribute("axes")
        or step.attribute("keep_aspect_ratio_policy", b"stretch") != b"stretch"
    ):
        raise NotKnownError
    is_scaled = not step.has(3)
    if is_scaled:
        repeats = step.numbers(2)
        dims = [plain(size * times) for size, times in zip(data.shape, repeats, strict=True)]
    else:
        dims = step.sizes(3)
    step.gives(dims)
    mode = step.attribute("mode", b"nearest")
    transform = step.attribute("coordinate_transformation_mode", b"half_pixel")
    is_plain = transform in _TRANSFORMS and not step.attribute("antialias")
    can_blend = mode == b"linear" and data.dtype.kind == "f"
    # With scales, TVM finds the sizes itself, but in floats, and so loses track of them.
    is_symbolic = not all(map(is_fixed, dims[2 * is_scaled :]))
    if is_symbolic and is_plain and (mode == b"nearest" or can_blend):
        name = data.name
        for axis, (old, new) in enumerate(zip(data.shape, dims, strict=True)):
            if old != new:
                name = _resampled(step, name, axis, old, new)
        step.become("Identity", name)


def _resampled(step: Step, name: str, axis: int, old: Size, new: Size) -> str:
    """Each element's place in the input is a fraction, which whole numbers give exactly."""
    write, data = step.write, step.tensor(0)
    transform = step.attribute("coordinate_transformation_mode", b"half_pixel")
    index = write.positions(new)
    if transform == b"asymmetric":
        slope, offset, bottom = old, 0, write.number(new)
    elif transform == b"align_corners":
        slope, offset = old - 1, 0
        bottom = write.greatest(write.number(plain(new - 1)), 1)
    else:
        slope, offset, bottom = 2 * old, old - new, write.number(plain(2 * new))
    top = write.op("Mul", index, write.number(plain(sympy.sympify(slope))))
    top = write.greatest(write.op("Add", top, write.number(plain(offset))), 0)
    if transform == b"pytorch_half_pixel":  # a single element comes from the start
        top = write.op("Mul", top, write.least(write.number(plain(new - 1)), 1))

    def taken(indices: str) -> str:
        inside = write.least(indices, write.number(plain(old - 1)))
        return write.op("Gather", name, inside, axis=axis)

    below, rest = write.op("Div", top, bottom), write.op("Mod", top, bottom)
    if step.attribute("mode", b"nearest") == b"nearest":
        twice = write.op("Mul", rest, 2)
        rounds_up = {
            b"floor": lambda: write.op("Less", rest, 0),
            b"ceil": lambda: write.op("Greater", rest, 0),
            b"round_prefer_floor": lambda: write.op("Greater", twice, bottom),
            b"round_prefer_ceil": lambda: write.op("GreaterOrEqual", twice, bottom),
        }[step.attribute("nearest_mode", b"round_prefer_floor")]()
        return taken(write.op("Add", below, write.op("Cast", rounds_up, to=TensorProto.INT64)))
    share = write.op("Div", *(write.op("Cast", x, to=TensorProto.FLOAT) for x in (rest, bottom)))
    share = write.along(write.op("Cast", share, to=data.element), axis, len(data.shape))
    low = write.op("Mul", taken(below), write.op("Sub", np.ones((), data.dtype), share))
    return write.op("Add", low, write.op("Mul", taken(write.op("Add", below, 1)), share))
