"""Drawing convolutions, pools, norms and attention."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from pytest_tvm.generating.drawing.draft import Shape, is_fixed, require, tensor_types
from pytest_tvm.generating.drawing.node import Node, drawers


def image(node: Node, lowest: int = 3, highest: int = 5) -> list[int]:
    """The main input as a batch, channels of a fixed number, and one to three more axes."""
    dice = node.dice
    rank = dice.weighted(
        {r: n for r, n in {4: 5, 3: 3, 5: 2, 2: 1}.items() if lowest <= r <= highest}
    )
    sides = [
        node.any_size(2)
        if node.style.dims
        else dice.number(1 + dice.chance(85), 4 if rank == 5 else 7)
        for _ in range(rank - 2)
    ]
    batch = node.any_size(1) if node.style.dims else dice.number(1, 2)
    shape = [batch, dice.pick((2, 1, 3, 4)), *sides]
    shape = node.data(lowest, highest, least=1, shape=shape).shape
    require(is_fixed(shape[1]))
    return shape


def _per_axis(node: Node, name: str, count: int, low: int, high: int, percent: int) -> list[int]:
    if not node.wants(name, percent):
        return [low] * count
    values = node.dice.numbers(count, low, high)
    node.set(name, values)
    return values


def _window(node: Node, sides: Shape) -> list[int]:
    """Strides, dilations and padding. Returns a kernel that fits the image."""
    dice = node.dice
    _per_axis(node, "strides", len(sides), 1, 3, 65)
    dilations = _per_axis(node, "dilations", len(sides), 1, 2, 40)
    widest = [(side - 1) // step + 1 for side, step in zip(sides, dilations, strict=True)]
    kernel = [min(dice.pick((2, 3, 1, 2, 3, 4)), each) for each in widest]
    if node.wants("kernel_shape"):
        node.set("kernel_shape", kernel)
    if node.odd(40):
        node.choose("auto_pad", "SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET")
    if node.attributes.get("auto_pad") in (None, "NOTSET"):
        if node.wants("pads", 70):
            node.set("pads", [dice.number(0, width - 1) for width in kernel * 2])
    else:  # ONNX's formulas for the two together contradict each other
        node.omit("ceil_mode")
    return kernel


def _groups(node: Node, channels: int) -> int:
    return int(node.choose("group", *(n for n in range(1, channels + 1) if channels % n == 0)))


def _conv(node: Node) -> None:
    _, channels, *sides = image(node)
    groups, kernel = _groups(node, channels), _window(node, sides)
    filters = groups * node.dice.number(1, 2)
    node.operand(1, [filters, channels // groups, *kernel])
    if node.wants("b"):
        node.operand(2, [filters])


def _conv_transpose(node: Node) -> None:
    _, channels, *sides = image(node)
    groups, kernel = _groups(node, channels), _window(node, [5] * len(sides))
    each = node.dice.number(1, 2)
    node.operand(1, [channels, each, *kernel])
    if node.wants("b"):
        node.operand(2, [groups * each])
    given, ones = node.attributes, [1] * len(sides)
    strides, dilations = given.get("strides", ones), given.get("dilations", ones)
    reach = [(width - 1) * step + 1 for width, step in zip(kernel, dilations, strict=True)]
    if (given.get("auto_pad") or "").startswith("SAME"):  # the padding would be negative
        require(all(width >= stride for width, stride in zip(reach, strides, strict=True)))
    elif node.wants("output_padding", 35):
        node.set("output_padding", [node.dice.number(0, stride - 1) for stride in strides])
    elif "pads" not in given and not given.get("auto_pad") and is_fixed(*sides) and node.odd(60):
        full = [s * (n - 1) + width for s, n, width in zip(strides, sides, reach, strict=True)]
        node.set(
            "output_shape", [max(size - 2 * node.dice.number(0, 1), 2 - size % 2) for size in full]
        )


def _pool(node: Node) -> None:
    _window(node, image(node)[2:])
    node.choose("p", 2, 1, 3)
    node.outputs = None if node.odd(25) else 1


def _global_pool(node: Node) -> None:
    image(node)
    node.choose("p", 2, 1, 3)


def _max_unpool(node: Node) -> None:
    shape = image(node)
    require(is_fixed(*shape))
    count = len(shape) - 2
    kernel = _per_axis(node, "kernel_shape", count, 2, 3, 100)
    strides = _per_axis(node, "strides", count, 1, 2, 80)
    pads = _per_axis(node, "pads", 2 * count, 0, 1, 35)
    axes = zip(shape[2:], strides, kernel, pads, pads[count:], strict=False)
    result = [*shape[:2], *((n - 1) * s + k - before - after for n, s, k, before, after in axes)]
    require(all(new >= old for new, old in zip(result, shape, strict=True)))

    def places(run: int, rng: np.random.Generator) -> Any:
        """Distinct, and each in its own channel, as MaxPool gives them."""
        planes, room = math.prod(shape[:2]), math.prod(result[2:])
        chosen = rng.random((planes, room)).argsort()[:, : math.prod(shape[2:])]
        return (np.sort(chosen) + room * np.arange(planes)[:, None]).reshape(shape)

    node.filled(1, places)
    if node.wants("output_shape", 20):
        node.set("output_shape", result)


def _batch_norm(node: Node) -> None:
    channels = image(node, 2)[1]
    for position in range(1, 5):
        node.operand(position, [channels])
    node.choose("spatial", 1)
    node.choose("momentum", 0.9, 0.5)
    node.outputs = 3 if node.choose("training_mode", 0, int(node.odd(70))) else 1


def _instance_norm(node: Node) -> None:
    channels = image(node)[1]
    node.operand(1, [channels])
    node.operand(2, [channels])


def _group_norm(node: Node) -> None:
    shape = image(node)
    node.set("num_groups", node.dice.pick([n for n in (1, 2, 3, 4) if shape[1] % n == 0]))
    node.operand(1, shape[1:2])
    node.operand(2, shape[1:2])
    node.choose("stash_type", TensorProto.FLOAT)
    node.outputs = [tensor_types(node.element(0), shape)]


def _layer_norm(node: Node) -> None:
    shape = node.data(1, least=1).shape
    normalised = shape[node.axis(len(shape)) :]
    node.operand(1, node.broadcastable(normalised) if node.odd(25) else normalised)
    if node.wants("b"):
        node.operand(2, node.inputs[1].shape)
    node.choose("stash_type", TensorProto.FLOAT)
    node.outputs = None if node.odd(35) else 1


def _mean_variance_norm(node: Node) -> None:
    node.spread = "usual"  # with ties the variance may be zero
    has_axes = node.wants("axes")
    shape = node.data(*((1, 5) if has_axes else (4, 4)), least=2).shape
    if has_axes:
        node.set("axes", sorted(node.dice.some(range(len(shape)))))


def _lrn(node: Node) -> None:
    image(node, 3 if node.odd(30) else 4, 4)
    node.set("size", node.dice.pick((3, 1, 5, 2, 4) if node.odd(40) else (3, 1, 5)))
    for name in ("alpha", "beta", "bias"):
        node.choose(name, 0.5, 1.0, 2.0)


def _attention(node: Node) -> None:
    batch, heads, _, width = node.data(4, 4, least=1).shape
    length = node.any_size(1)
    node.operand(1, [batch, heads, length, width])
    node.operand(2, [batch, heads, length, node.any_size(1)])
    node.omit("qk_matmul_output_mode")
    node.choose("softcap", 0.0, 2.0)
    node.outputs = 1


DRAWERS = drawers(
    ("Conv", _conv),
    ("ConvTranspose", _conv_transpose),
    ("AveragePool LpPool MaxPool", _pool),
    ("GlobalAveragePool GlobalLpPool GlobalMaxPool", _global_pool),
    ("MaxUnpool", _max_unpool),
    ("BatchNormalization", _batch_norm),
    ("InstanceNormalization", _instance_norm),
    ("GroupNormalization", _group_norm),
    ("LayerNormalization RMSNormalization", _layer_norm),
    ("MeanVarianceNormalization", _mean_variance_norm),
    ("LRN", _lrn),
    ("Attention", _attention),
)
