"""Which elements a nearest Resize reads, by the specification's formula in exact fractions."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from pytest_tvm.models.compare import Array
from pytest_tvm.models.operators.operator import NodeView

_HALF = Fraction(1, 2)
#: How near a coordinate may come to a tie, as a share of the axis, before float32 can tip it.
_LAST_DIGITS = Fraction(1, 2**21)
_ROUNDERS: dict[bytes, Callable[[Fraction], int]] = {
    b"floor": math.floor,
    b"ceil": math.ceil,
    b"round_prefer_floor": lambda x: math.ceil(x - _HALF),
    b"round_prefer_ceil": lambda x: math.floor(x + _HALF),
}


def nearest_with_ties(view: NodeView, output: list[int]) -> tuple[Array, Array] | None:
    """The result, and where a coordinate's last digit would pick a neighbour."""
    attributes, x = view.attributes, view.value(0)
    mode = attributes.get("coordinate_transformation_mode", b"half_pixel")
    rounder = _ROUNDERS.get(attributes.get("nearest_mode", b"round_prefer_floor"))
    is_plain = attributes.get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    is_nearest = attributes.get("mode", b"nearest") == b"nearest" and (view.opset or 0) > 10
    if x is None or not (rounder and is_plain and is_nearest and x.size and all(output)):
        return None
    given, axes = view.value(2), [axis % x.ndim for axis in attributes.get("axes", range(x.ndim))]
    scales = {} if given is None else dict(zip(axes, given.tolist(), strict=False))
    is_tie = np.zeros(output, bool)
    for axis, (old, new) in enumerate(zip(x.shape, output, strict=True)):
        scale = Fraction(scales[axis]) if axis in scales else Fraction(new, old)
        if scale == 1:
            continue
        if (coordinates := _coordinates(mode, old, new, scale)) is None:
            return None
        below, exact, above = (
            np.clip([rounder(each + side * old * _LAST_DIGITS) for each in coordinates], 0, old - 1)
            for side in (-1, 0, 1)
        )
        x = x.take(exact, axis)
        np.moveaxis(is_tie, axis, 0)[below != above] = True
    return x, is_tie


def _coordinates(mode: bytes, old: int, new: int, scale: Fraction) -> list[Fraction] | None:
    if new == 1 and mode in (b"pytorch_half_pixel", b"align_corners"):
        return [Fraction(0)]
    centred = _HALF / scale - _HALF
    first_and_step = {
        b"asymmetric": (Fraction(0), 1 / scale),
        b"half_pixel": (centred, 1 / scale),
        b"pytorch_half_pixel": (centred, 1 / scale),
        b"half_pixel_symmetric": (centred + (old - new / scale) / 2, 1 / scale),
        b"tf_half_pixel_for_nn": (_HALF / scale, 1 / scale),
        b"align_corners": (Fraction(0), Fraction(old - 1, max(new - 1, 1))),
    }
    if mode not in first_and_step:
        return None
    first, step = first_and_step[mode]
    return [first + index * step for index in range(new)]
