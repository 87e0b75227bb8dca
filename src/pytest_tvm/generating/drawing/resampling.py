"""Drawing the operators that resample images, or work on boxes in them."""

from typing import Any

import numpy as np
from onnx import TensorProto

from pytest_tvm.generating.drawing.draft import computed, in_run, is_fixed, require
from pytest_tvm.generating.drawing.inputs import FLOATS
from pytest_tvm.generating.drawing.layers import image
from pytest_tvm.generating.drawing.node import Node, drawers
from pytest_tvm.models.operators.operator import Role

_COORDINATES = (
    "half_pixel asymmetric align_corners pytorch_half_pixel half_pixel_symmetric "
    "tf_half_pixel_for_nn tf_crop_and_resize"
).split()
#: The references run few other dtypes.
_RESIZED = (*FLOATS[:3], TensorProto.INT32, TensorProto.INT8, TensorProto.UINT8)


def _interpolation(node: Node, *modes: str) -> str:
    """Only "nearest" is drawn for integers: ONNX does not say how to round the others."""
    return str(node.choose("mode", *(modes if node.is_float() else ["nearest"])))


def _resize(node: Node) -> None:
    dice = node.dice
    node.element(0, _RESIZED)
    shape = image(node, 2 if node.odd(20) else 3)
    rank, mode = len(shape), _interpolation(node, "nearest", "linear", "cubic")
    coordinates = node.choose("coordinate_transformation_mode", *_COORDINATES)
    node.choose("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    node.choose("cubic_coeff_a", -0.75, -0.5)
    node.choose("exclude_outside", 0, int(mode == "cubic"))
    node.choose("antialias", 0, int(mode != "nearest" and node.odd(50)))
    changed = range(0 if rank == 2 or (mode == "nearest" and node.odd(10)) else 2, rank)
    axes = node.axes(rank, changed) if node.takes("axes") and node.odd(20) else range(rank)
    if coordinates == "tf_crop_and_resize":
        starts = [dice.pick((0.0, 0.25, -0.25)) if a in changed else 0.0 for a in axes]
        ends = [dice.pick((1.0, 0.75, 1.25)) if a in changed else 1.0 for a in axes]
        node.set("roi", starts + ends)
    elif node.wants("roi", 15):
        node.set("roi", [])
    # With a region, the specification and its own reference disagree on what a scale means.
    if node.takes("sizes") and (coordinates == "tf_crop_and_resize" or dice.chance(45)):
        if node.version == 11:  # it requires the input, and an empty one stands for none
            node.put(2, node.draft.constant([], np.float32))

        def new_size(size: int) -> int:
            return dice.number(1, 8) if is_fixed(size) else computed(sum, [size, size])

        node.set("sizes", [new_size(shape[a]) if a in changed else shape[a] for a in axes])
        if set(axes) <= set(changed):
            node.choose("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    else:
        # Version 10 does not say how to shrink.
        scales = (2.0, 3.0, 1.0, 1.5, *((0.5, 0.75, 1.25) if node.version > 10 else ()))
        node.set("scales", [dice.pick(scales) if axis in changed else 1.0 for axis in axes])


def _upsample(node: Node) -> None:
    node.element(0, [TensorProto.FLOAT, TensorProto.INT32, TensorProto.UINT8])
    rank = len(image(node, 3 if node.odd(20) else 4, 4))
    _interpolation(node, "nearest", "linear")
    node.set("scales", [1.0, 1.0, *(node.dice.pick((2.0, 1.0, 3.0)) for _ in range(rank - 2))])


def _grid_sample(node: Node) -> None:
    node.element(0, FLOATS)
    batch, _, *sides = image(node, 4, 5 if node.version >= 20 else 4)
    modes = (
        ("linear", "nearest", "cubic") if node.version >= 20 else ("bilinear", "nearest", "bicubic")
    )
    node.choose("mode", *modes)
    node.choose("padding_mode", "zeros", "border", "reflection")
    grid = [batch, *node.dice.numbers(len(sides), 1, 3), len(sides)]
    node.operand(1, grid, Role(low=-1.4, high=1.4))


def _affine_grid(node: Node) -> None:
    count, batch = node.dice.number(2, 3), node.any_size(1)
    require(node.subject is None)
    node.data(shape=[batch, count, count + 1])
    node.set("size", [batch, 2, *node.dice.numbers(count, 2, 4)])


def _corners(rng: np.random.Generator, count: int, height: float, width: float) -> Any:
    """Rows of x1, y1, x2, y2."""
    x, y = (np.sort(rng.uniform(0, side, (count, 2))).round(2) for side in (width, height))
    return np.stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]], -1)


def _regions(node: Node) -> None:
    if node.op == "MaxRoiPool":  # no reference runs it on another dtype
        node.element(0, [TensorProto.FLOAT])
    batch, _, height, width = image(node, 4, 4)
    count, scale = node.any_size(1), node.choose("spatial_scale", 1.0, 0.5, 2.0)

    def corners(run: int, rng: np.random.Generator) -> Any:
        return _corners(rng, in_run(run, [count])[0], (height - 1) / scale, (width - 1) / scale)

    def images(run: int, rng: np.random.Generator) -> Any:
        return rng.integers(0, batch, in_run(run, [count]))

    if node.op == "MaxRoiPool":
        node.filled(1, lambda run, rng: np.column_stack([images(run, rng), corners(run, rng)]))
        node.set("pooled_shape", node.dice.numbers(2, 1, 3))
        return
    node.filled(1, corners)
    node.filled(2, images)
    node.choose("mode", "avg", "avg", "max")
    node.choose("coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    node.choose("sampling_ratio", 0, 1, 2)
    for name in ("output_height", "output_width"):
        node.choose(name, 1, 2, 3)


def _suppression(node: Node) -> None:
    batch, classes, count = *node.dice.numbers(2, 1, 2), node.dice.number(1, 5)
    node.element(0, [TensorProto.FLOAT])
    node.filled(
        0, lambda run, rng: [_corners(rng, count, 4, 4) + 0.5 for _ in range(batch)], fed=90
    )
    # No two scores are equal, since ONNX does not say which box then wins.
    size, shape = batch * classes * count, (batch, classes, count)
    node.filled(1, lambda run, rng: (rng.permutation(size).reshape(shape) + 0.5) / size, fed=90)
    settings = {"max_output_boxes_per_class": (2, 1, 10), "iou_threshold": (0.5, 0.1)}
    for name, options in (settings | {"score_threshold": (0.0, 0.4)}).items():
        if node.wants(name, 85):
            node.set(name, [node.dice.pick(options)])


DRAWERS = drawers(
    ("Resize", _resize),
    ("Upsample", _upsample),
    ("GridSample", _grid_sample),
    ("AffineGrid", _affine_grid),
    ("RoiAlign MaxRoiPool", _regions),
    ("NonMaxSuppression", _suppression),
)
