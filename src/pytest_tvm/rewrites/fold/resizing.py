"""Resize to symbolic sizes, which TVM refuses, as one Gather or two for each axis."""

import numpy as np
from onnx import TensorProto

from pytest_tvm.rewrites.fold.algebra import NotKnownError, Size, is_fixed, plain
from pytest_tvm.rewrites.fold.step import Step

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
    """Places are worked out in float32 like onnxruntime's, whose rounding picks the neighbour."""
    write, data, op = step.write, step.tensor(0), step.write.op
    transform = step.attribute("coordinate_transformation_mode", b"half_pixel")
    zero, half, one = np.array([0, 0.5, 1], np.float32)
    index, before, after = (
        op("Cast", each, to=TensorProto.FLOAT)
        for each in (write.positions(new), write.number(old), write.number(new))
    )
    scale, last = op("Div", after, before), op("Sub", before, one)
    if transform == b"asymmetric":
        place = op("Div", index, scale)
    elif transform == b"align_corners":
        place = op("Div", op("Mul", index, last), write.greatest(op("Sub", after, one), one))
    else:
        place = op("Sub", op("Div", op("Add", index, half), scale), half)
    if transform == b"pytorch_half_pixel":  # a single element comes from the start
        place = op("Where", op("Greater", after, one), place, zero)
    place = write.greatest(place, zero)

    def taken(places: str) -> str:
        inside = op("Cast", write.least(places, last), to=TensorProto.INT64)
        return op("Gather", name, inside, axis=axis)

    if step.attribute("mode", b"nearest") == b"nearest":
        mode = step.attribute("nearest_mode", b"round_prefer_floor")
        shift = {b"round_prefer_floor": -half, b"round_prefer_ceil": half}.get(mode, zero)
        rounding = "Ceil" if mode in (b"ceil", b"round_prefer_floor") else "Floor"
        return taken(op(rounding, op("Add", place, shift)))
    below = op("Floor", place)
    share = write.along(op("Cast", op("Sub", place, below), to=data.element), axis, len(data.shape))
    low = op("Mul", taken(below), op("Sub", np.ones((), data.dtype), share))
    return op("Add", low, op("Mul", taken(op("Add", below, one)), share))
