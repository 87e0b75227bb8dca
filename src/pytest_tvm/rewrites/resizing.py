"""Resize as a weighted sum of neighbours, one axis at a time."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pytest_tvm.rewrites.lowering import Builder, NoFormError, Outputs

#: For each axis that changes: its old size, its new size, and the scale between them.
_Changes = dict[int, tuple[int, int, float]]


def resize(build: Builder) -> Outputs | None:
    rounding = build.attribute("mode", "nearest"), build.attribute("nearest_mode")
    if (_coordinates(build), *rounding) == ("tf_half_pixel_for_nn", "nearest", "floor"):
        # Opset 13 withdrew this mode. Rounding (x - 0.5) half up is rounding x down.
        same = {"coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}
        return [build.op("Resize", *build.inputs(), **build.settings() | same)]
    x, *given = build.inputs(4)
    if build.opset < 11:
        given = [None, given[0], None]
    roi, scales, sizes = (v if v and build.inferred(v).shape != [0] else None for v in given)
    # TVM takes empty scales for given ones.
    has_both = sizes is not None and given[1] is not None
    if has_both and build.opset >= 13:
        return [build.op("Resize", x, roi, None, sizes, **build.settings())]
    is_unread = (
        build.opset < 11
        or has_both
        or build.attribute("axes")
        or build.attribute("antialias")
        or _coordinates(build) in ("half_pixel_symmetric", "tf_half_pixel_for_nn")
    )
    try:
        changes = _changes(build, x, scales, sizes)
    except NoFormError:
        if is_unread:
            raise
        return None
    # TVM keeps the first two axes, needs fixed sizes, and works out the scales from them.
    is_misread = (
        not 3 <= len(build.dims(x)) <= 5
        or not {0, 1}.isdisjoint(changes)
        or (sizes and build.known(sizes) is None and build.inferred(x).shape is None)
        or any(not math.isclose(old * by, new, rel_tol=1e-6) for old, new, by in changes.values())
    )
    return [_resized(build, x, changes)] if is_unread or is_misread else None


def upsample(build: Builder) -> Outputs | None:
    x, scales = build.inputs(2)
    # TVM reads only the attribute that held the scales before opset 9.
    return scales and [_resized(build, x, _changes(build, x, scales, None))]


def _changes(
    build: Builder, x: ir.Value, scales: ir.Value | None, sizes: ir.Value | None
) -> _Changes:
    dims = build.dims(x)
    axes = [axis % len(dims) for axis in build.attribute("axes") or range(len(dims))]

    def old(axis: int) -> int:
        return build.size(x, axis, f"the size of axis {axis}")

    if scales is not None:
        factors = zip(axes, build.fixed(scales, "its scales input"), strict=True)
        return {a: (old(a), int(np.float32(old(a)) * by), by) for a, by in factors if by != 1}
    policy = build.attribute("keep_aspect_ratio_policy", "stretch")
    if (wanted := build.known(sizes)) is None:
        result = build.dims(build.node.outputs[0])
        is_fixed = all(isinstance(n, int) or n == dims[a] != "" for a, n in enumerate(result))
        if not is_fixed or policy != "stretch":  # then the result does not show the sizes
            raise NoFormError("its sizes are not fixed")
        wanted = np.array([result[axis] for axis in axes], object)
    new = dict(zip(axes, wanted.tolist(), strict=True))
    if policy == "stretch":
        return {a: (old(a), n, n / old(a)) for a, n in new.items() if n != dims[a]}
    by = (min if policy == "not_larger" else max)(n / old(a) for a, n in new.items())
    return {a: (old(a), int(old(a) * by + 0.5), by) for a in axes}


def _coordinates(build: Builder) -> str:
    default = "asymmetric" if build.opset < 11 else "half_pixel"
    return str(build.attribute("coordinate_transformation_mode", default))


def _resized(build: Builder, x: ir.Value, changes: _Changes) -> ir.Value:
    rank, is_nearest = len(build.dims(x)), build.attribute("mode", "nearest") == "nearest"
    # Each matters in some modes only, and none does where no axis changes.
    build.ignore("antialias", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside")
    build.ignore("extrapolation_value", "keep_aspect_ratio_policy", "nearest_mode")
    element = wide = build.element(x)
    if not is_nearest and not element.is_floating_point():
        raise NoFormError("it interpolates integers")
    if not is_nearest and element.bitwidth < 32:
        x = build.cast(x, wide := ir.DataType.FLOAT)
    for axis, (old, new, scale) in changes.items():
        sources = _sources(build, old, new, np.float32(scale))
        if is_nearest:
            nearest = _nearest(build, sources, scale).clip(0, old - 1)
            x = build.op("Gather", x, nearest.astype(np.int64), axis=axis)
            continue
        indices, weights = _neighbours(build, sources, old, scale)
        weights = weights.reshape(new, -1, *[1] * (rank - axis - 1))
        taken = build.op("Gather", x, indices, axis=axis)
        weighted = build.op("Mul", taken, weights.astype(wide.numpy()))
        x = build.op("ReduceSum", weighted, axes=[axis + 1], keepdims=0)
    return x if wide == element else build.op("Cast", x, to=element)


def _sources(build: Builder, old: int, new: int, scale: np.float32) -> NDArray[Any]:
    """Where each new element lies among the old ones."""
    at = np.arange(new, dtype=np.float32)
    centred = (at + 0.5) / scale - 0.5
    match mode := _coordinates(build):
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return np.asarray(centred + old / 2 * (1 - new / (scale * old)))
        case "pytorch_half_pixel":
            return centred if new > 1 else at
        case "align_corners":
            return at * (old - 1) / max(new - 1, 1)
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
    raise NoFormError(f"the coordinate transformation {mode} has no plain form")


def _nearest(build: Builder, sources: NDArray[Any], scale: float) -> NDArray[Any]:
    before_11 = "ceil" if scale < 1 else "floor"
    mode = build.attribute("nearest_mode", before_11 if build.opset < 11 else "round_prefer_floor")
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(mode, 0)
    return np.asarray(
        (np.ceil if mode in ("ceil", "round_prefer_floor") else np.floor)(sources + shift)
    )


def _neighbours(
    build: Builder, sources: NDArray[Any], old: int, scale: float
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The old elements that make each new one, and their weights."""
    is_cubic = build.attribute("mode") == "cubic"
    stretch = min(scale, 1) if build.attribute("antialias") else 1
    reach = math.ceil((2 if is_cubic else 1) / stretch)
    indices = np.floor(sources).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    gaps = np.abs(indices - sources[:, None]) * stretch
    if is_cubic:
        a = build.attribute("cubic_coeff_a", -0.75)
        near, far = np.polyval([a + 2, -a - 3, 0, 1], gaps), a * np.polyval([1, -5, 8, -4], gaps)
        weights = np.select([gaps <= 1, gaps < 2], [near, far])
    else:
        weights = np.maximum(1 - gaps, 0)
    inside = indices.clip(0, old - 1)
    if build.attribute("exclude_outside"):
        weights = weights * (inside == indices)
    return inside, weights / weights.sum(1, keepdims=True)
