"""Drawing the operators that read or write at places that an input names."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from pytest_tvm.generating.drawing.draft import Shape, in_run, is_fixed, require
from pytest_tvm.generating.drawing.inputs import dtype_of
from pytest_tvm.generating.drawing.node import Node, drawers


def _indices(node: Node, sizes: Shape, places: Any) -> None:
    """The second input. `places(run, rng)` counts from the front of axes of these sizes."""
    # Counting from the end names other places once a size has changed.
    is_signed = node.draft.opset >= 11 and is_fixed(*sizes) and node.dice.chance(45)

    def make(run: int, rng: np.random.Generator) -> Any:
        chosen = np.asarray(places(run, rng))
        shift = np.array(sizes if len(sizes) > 1 else sizes[0])
        return chosen - shift * (is_signed & (rng.random(chosen.shape) < 0.5))

    node.filled(1, make)


def _gather(node: Node) -> None:
    shape = node.data(1, 4, least=1).shape
    size, wanted = shape[node.axis(len(shape))], node.any_shape(0, 2)
    _indices(node, [size], lambda run, rng: rng.integers(0, size, in_run(run, wanted)))


def _within(node: Node, shape: Shape) -> list[int]:
    return [node.dice.number(1, size) if node.dice.chance(35) else size for size in shape]


def _gather_elements(node: Node) -> None:
    shape = node.data(1, 4, least=1).shape
    axis, wanted = node.axis(len(shape)), _within(node, shape)
    wanted[axis] = node.any_size(1)
    size = shape[axis]
    _indices(node, [size], lambda run, rng: rng.integers(0, size, in_run(run, wanted)))


def _gather_nd(node: Node) -> None:
    shape = node.data(1, 4, least=1).shape
    batch = node.choose("batch_dims", node.dice.number(0, len(shape) - 1)) or 0
    sizes = shape[batch : node.dice.number(batch + 1, len(shape))]
    wanted = [*shape[:batch], *node.any_shape(0, 2, least=1), len(sizes)]
    _indices(node, sizes, lambda run, rng: rng.integers(0, sizes, in_run(run, wanted)))


def _may_repeat(node: Node) -> bool:
    """Writing twice to one place is undefined, unless the writes are combined."""
    is_bool = node.element(0) == TensorProto.BOOL
    modes = ("none",) if is_bool else ("none", "add", "mul", "max", "min")
    return node.choose("reduction", *modes) not in (None, "none")


def _scatter_elements(node: Node) -> None:
    shape = node.data(1, 4, least=1).shape
    axis, wanted, repeats = node.axis(len(shape)), _within(node, shape), _may_repeat(node)

    def places(run: int, rng: np.random.Generator) -> Any:
        sizes, size = in_run(run, wanted), in_run(run, shape)[axis]
        if repeats:
            return rng.integers(0, size, sizes)
        order = rng.random([*sizes[:axis], size, *sizes[axis + 1 :]]).argsort(axis)
        return order.take(range(sizes[axis]), axis)

    _indices(node, [shape[axis]], places)
    node.operand(2, wanted)


def _scatter_nd(node: Node) -> None:
    shape = node.data(1, 4, least=1).shape
    sizes, repeats = shape[: node.dice.number(1, len(shape))], _may_repeat(node)
    rows = node.dice.numbers(node.dice.pick((1, 1, 2, 0)), 1, 3)
    require(repeats or math.prod(rows) <= math.prod(sizes))

    def places(run: int, rng: np.random.Generator) -> Any:
        flat = rng.choice(math.prod(sizes), math.prod(rows), replace=repeats)
        return np.stack(np.unravel_index(flat, sizes), -1).reshape([*rows, len(sizes)])

    _indices(node, sizes, places)
    node.operand(2, [*rows, *shape[len(sizes) :]])


def _one_hot(node: Node) -> None:
    dice, depth, shape = node.dice, node.dice.number(1, 5), node.any_shape(1, 3, least=1)
    for position in (0, 1):
        node.element(position, None if node.odd(30) else [TensorProto.INT64])
    is_signed = node.version >= 11 and dtype_of(node.element(0)).kind != "u"
    # From version 11, an index out of range gives a row of off values.
    low, high = (-depth - 1, depth + 1) if is_signed and node.odd(50) else (0, depth)
    node.filled(0, lambda run, rng: rng.integers(low, high, in_run(run, shape)), fed=85)
    node.set("depth", [depth] if node.odd(15) else depth)
    node.set("values", dice.pick(([0, 1], [2, 5], [1, 0])))
    node.axis(len(shape) + 1)


def _top_k(node: Node) -> None:
    shape = node.data(1, least=1).shape
    k = node.dice.number(1, shape[node.axis(len(shape))])
    node.set("k", [k] if node.version >= 10 else k)
    # Unsorted results come in no defined order, unless there is only one.
    node.choose("sorted", 1, int(k > 1))


def _compress(node: Node) -> None:
    shape = node.data(1, 4, least=1).shape
    axis = node.axis(len(shape))
    size = math.prod(shape) if node.attributes["axis"] is None else shape[axis]
    node.operand(1, _within(node, [size]))


def _unique(node: Node) -> None:
    node.spread = "ties"
    rank = node.data(1, 3, least=1).rank
    if node.dice.chance(50):
        node.axis(rank)
    else:
        node.omit("axis")


def _non_zero(node: Node) -> None:
    node.spread = "ties"
    node.data(1)


DRAWERS = drawers(
    ("Gather", _gather),
    ("GatherElements", _gather_elements),
    ("GatherND", _gather_nd),
    ("Scatter ScatterElements", _scatter_elements),
    ("ScatterND", _scatter_nd),
    ("OneHot", _one_hot),
    ("TopK", _top_k),
    ("Compress", _compress),
    ("Unique", _unique),
    ("NonZero", _non_zero),
)
