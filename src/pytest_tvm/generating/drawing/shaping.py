"""Drawing the operators that make tensors, or rearrange them without arithmetic."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from pytest_tvm.generating.drawing.dice import values_for
from pytest_tvm.generating.drawing.draft import computed, is_fixed, is_same, require
from pytest_tvm.generating.drawing.inputs import ANY, dtype_of
from pytest_tvm.generating.drawing.node import Node, drawers


def _any_array(node: Node, type_name: str, shape: list[int]) -> object:
    dtype = dtype_of(node.any_element(node.allowed(type_name)))
    require(is_fixed(*shape))
    return numpy_helper.from_array(
        values_for(ANY, shape, dtype, node.spread, node.dice.generator())
    )


def _constant(node: Node) -> None:
    others = {"value_int": 3, "value_ints": [2, -1], "value_float": 1.5, "value_floats": [0.5, 2.0]}
    if node.takes("value_int") and node.odd(40):
        node.set(*node.dice.pick(list(others.items())))
    else:
        node.set("value", _any_array(node, "T", node.any_shape()))


def _sizes_at_hand(node: Node) -> list[int]:
    """For an operator that takes no data: the subject's shape, or any."""
    subject, node.subject = node.subject, None
    if subject is None and (node.style.dims or node.style.computes_sizes):
        subject = node.new(TensorProto.FLOAT, node.any_shape(1, 3), fed=100)
    return subject.shape if subject else node.any_shape()


def _constant_of_shape(node: Node) -> None:
    node.set("input", _sizes_at_hand(node))
    if node.wants("value", 80):
        node.set("value", _any_array(node, "T2", [1]))


def _range(node: Node) -> None:
    dice, sizes = node.dice, _sizes_at_hand(node)
    if sizes and (node.style.dims or node.style.computes_sizes):
        node.element(0, [TensorProto.INT64])
        settings: list[float] = [dice.number(0, 1), dice.pick(sizes), dice.number(1, 2)]
    else:
        step = dice.pick((1, 2, -1, -3, *((0.5, -0.25, 1.5) if node.is_float() else ())))
        start = dice.number(-4, 4)
        settings = [start, start + dice.number(-1, 7) * (1 if step > 0 else -1), step]
    for name, value in zip(("start", "limit", "delta"), settings, strict=True):
        node.set(name, value)


def _shape(node: Node) -> None:
    rank = node.data().rank
    for name in ("start", "end"):
        node.choose(name, node.dice.number(-rank - 1, rank + 1))


def _reshape(node: Node) -> None:
    dice, old = node.dice, node.data().shape
    new: list[int] = []
    for size in dice.shuffled(old) if dice.chance(30) else old:
        factor = next((f for f in (2, 3) if is_fixed(size) and size > f and size % f == 0), 0)
        if new and dice.chance(40):
            new[-1] = computed(math.prod, [new[-1], size])
        elif factor and dice.chance(50):
            new += [factor, size // factor]
        elif not is_same([size], [1]) or dice.chance(50):
            new.append(size)
    if dice.chance(25):
        new.insert(dice.number(0, len(new)), 1)
    if not node.choose("allowzero", 0, 1):
        same = [
            i for i, pair in enumerate(zip(old, new, strict=False)) if is_same(pair[:1], pair[1:])
        ]
        require(all(size or axis in same for axis, size in enumerate(new)))
        new = [0 if axis in same and dice.chance(30) else size for axis, size in enumerate(new)]
    if new and 0 not in old and dice.chance(45):
        new[dice.number(0, len(new) - 1)] = -1
    node.set("shape", new)


def _flatten(node: Node) -> None:
    rank = node.data(1).rank
    axis = node.dice.number(0, rank)
    node.choose("axis", node.signed(axis, rank) if axis < rank else axis)


def _squeeze(node: Node) -> None:
    shape = [1 if node.dice.chance(50) else size for size in node.any_shape(1)]
    shape = node.data(1, shape=shape).shape
    ones = [axis for axis, size in enumerate(shape) if is_same([size], [1])]
    if ones and node.wants("axes", 75):
        node.axes(len(shape), ones)


def _unsqueeze(node: Node) -> None:
    added = node.dice.number(1, 2)
    rank = node.data(0, 4).rank + added
    node.set("axes", [node.signed(axis, rank) for axis in node.dice.shuffled(range(rank))[:added]])


def _transpose(node: Node) -> None:
    if (rank := node.data().rank) and node.wants("perm", 80):
        node.set("perm", node.dice.shuffled(range(rank)))


def _concat(node: Node) -> None:
    shape = node.data(1).shape
    axis = node.axis(len(shape))
    for position in range(1, node.dice.pick((2, 2, 3, 1, 4))):
        size = node.any_size() if node.dice.chance(50) else shape[axis]
        node.operand(position, [*shape[:axis], size, *shape[axis + 1 :]])


def parts_of(node: Node, size: int) -> list[int]:
    require(is_fixed(size))
    places = range(size + 1) if node.style.has_empty_tensors else range(1, size)
    cuts = [0, *sorted(node.dice.some(places, least=0)[:3]), size]
    return np.diff(cuts).tolist()


def _split(node: Node) -> None:
    shape = node.data(1).shape
    size = shape[node.axis(len(shape))]
    if node.wants("split", 50):
        parts = parts_of(node, size)
        node.set("split", parts)
        node.outputs = len(parts)
        return
    node.outputs = count = node.dice.number(1, min(size, 4)) or 1
    if node.takes("num_outputs"):  # only the last part may be smaller
        require(math.ceil(size / count) * (count - 1) < size)
        node.set("num_outputs", count)
    else:
        require(computed(lambda sizes: sizes[0] % count, [size]) == 0)


def _slice(node: Node) -> None:
    dice, shape = node.dice, node.data(1).shape
    has_axes = node.wants("axes", 75)
    axes = node.axes(len(shape)) if has_axes else list(range(len(shape)))
    has_steps = node.wants("steps")
    is_narrow = node.version >= 10 and node.element(1) == TensorProto.INT32
    far = 2**31 - 1 if is_narrow else 2**63 - 1
    starts, ends, steps = list[int](), list[int](), list[int]()
    for size in (shape[axis] for axis in axes):
        step = dice.pick((1, 2, -1, 3, -2)) if has_steps else 1
        first, last = sorted(dice.numbers(2, 0, size - 1), reverse=step < 0)
        start = node.signed(first, size)
        end = node.signed(last + 1, size) if step > 0 and last + 1 < size else size
        if step < 0:
            end = node.signed(last - 1, size) if last else -far
        elif dice.chance(25):
            end = dice.pick((far, size + 2))
        if node.odd(12):  # beyond the edge, where it is clamped
            start = -size - 2 if step > 0 else size + 2
        if node.style.has_empty_tensors and dice.chance(30):
            end = start
        starts, ends, steps = [*starts, start], [*ends, end], [*steps, step]
    node.set("starts", starts)
    node.set("ends", ends)
    if has_steps:
        node.set("steps", steps)


def _expand(node: Node) -> None:
    shape = node.data(
        0, 4, shape=[1 if node.dice.chance(40) else n for n in node.any_shape(0, 4)]
    ).shape
    node.set("shape", node.broadcastable(shape, may_grow=True))


def _tile(node: Node) -> None:
    rank = node.data(1, 4).rank
    node.set("repeats", node.dice.numbers(rank, 0 if node.style.has_empty_tensors else 1, 3))


def _pad(node: Node) -> None:
    mode = node.choose("mode", "constant", "reflect", "edge", "wrap")
    shape = node.data(1, 4, least=int(mode != "constant")).shape
    axes = node.axes(len(shape)) if node.wants("axes", 40) else range(len(shape))
    most = [{"reflect": shape[a] - 1, "wrap": shape[a]}.get(mode, 3) for a in axes] * 2
    pads = [node.dice.number(0, min(each, 3)) for each in most]
    # ONNX does not say whether other modes look at what a negative pad takes away.
    if mode == "constant" and node.odd(25):
        place = node.dice.number(0, len(pads) - 1)
        pads[place] = -min(shape[axes[place % len(axes)]], 1)
    node.set("pads", pads)
    if node.wants("constant_value"):
        node.set("constant_value", node.dice.pick((1.5, -2.0)) if node.is_float() else 3)


def _trilu(node: Node) -> None:
    shape = node.data(2).shape
    if node.wants("k", 70):
        node.set("k", shape[-2] if node.style.computes_sizes else node.dice.number(-3, 3))


def _eye_like(node: Node) -> None:
    node.data(2, 2)
    node.choose("k", 0, 1, -1, 2, -4)
    node.choose("dtype", node.element(0), node.any_element(node.allowed("T2")))


def _blocks(node: Node) -> None:
    block = node.dice.pick((2, 2, 3, 1))
    batch, channels, height, width = node.any_size(1), *node.dice.numbers(3, 1, 2)
    if node.op == "DepthToSpace":
        shape = node.data(4, 4, shape=[batch, (channels + 1) * block**2, height, width]).shape
        require(is_fixed(shape[1]) and shape[1] % block**2 == 0)
    else:
        shape = node.data(4, 4, shape=[batch, channels + 1, height * block, width * block]).shape
        require(is_fixed(*shape[2:]) and shape[2] % block == shape[3] % block == 0)
    node.set("blocksize", block)
    node.choose("mode", "DCR", "CRD")


DRAWERS = drawers(
    ("Constant", _constant),
    ("ConstantOfShape", _constant_of_shape),
    ("Range", _range),
    ("Shape", _shape),
    ("Reshape", _reshape),
    ("Flatten", _flatten),
    ("Squeeze", _squeeze),
    ("Unsqueeze", _unsqueeze),
    ("Transpose", _transpose),
    ("Concat", _concat),
    ("Split", _split),
    ("Slice", _slice),
    ("Expand", _expand),
    ("Tile", _tile),
    ("Pad", _pad),
    ("Trilu", _trilu),
    ("EyeLike", _eye_like),
    ("DepthToSpace SpaceToDepth", _blocks),
)
