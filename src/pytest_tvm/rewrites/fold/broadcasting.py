"""Operands whose dims must agree. Where TVM cannot prove that they do, it loses the shape."""

import functools
from collections.abc import Sequence

from onnx import TensorProto

from pytest_tvm.rewrites.fold.algebra import Algebra, NotKnownError, Size, is_fixed
from pytest_tvm.rewrites.fold.step import Step

ELEMENTWISE = frozenset(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor""".split()
)
_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)


def elementwise(step: Step) -> None:
    shapes = [step.tensor(index).shape for index in range(len(step.node.input))]
    step.gives(dims := _broadcast(step, shapes))
    choose = {"Min": step.write.least, "Max": step.write.greatest}.get(step.node.op_type)
    if choose and step.outputs[0].element in _INDEX_TYPES and not all(map(is_fixed, dims)):
        step.become("Identity", functools.reduce(choose, step.node.input))


def matmul(step: Step) -> None:
    left, right = step.tensor(0).shape, step.tensor(1).shape
    if min(len(left), len(right)) > 1:
        step.gives([*_broadcast(step, [left[:-2], right[:-2]]), left[-2], right[-1]])


def expand(step: Step) -> None:
    data, wanted = step.tensor(0), step.sizes(1)
    dims = _broadcast(step, [data.shape, wanted], operands=1)
    step.gives(dims)
    if tuple(dims) == data.shape:
        step.become("Identity", data.name)
    else:
        # A dim that only the result can tell is left to Expand, as it was.
        asked = [1] * (len(dims) - len(wanted)) + wanted
        sizes = [a if _is_new(step.algebra, d) else d for d, a in zip(dims, asked, strict=True)]
        step.node.input[1] = step.write.shape(sizes)


def concat(step: Step) -> None:
    shapes = [step.tensor(index).shape for index in range(len(step.node.input))]
    axis = step.attribute("axis") % len(shapes[0])
    dims = [_firmest(step.algebra, each) for each in zip(*shapes, strict=True)]
    for index, shape in enumerate(shapes):
        if (fitting := (*dims[:axis], shape[axis], *dims[axis + 1 :])) != shape:
            name = step.node.input[index]
            step.node.input[index] = step.write.op("Expand", name, step.write.shape(fitting))
    step.gives([*dims[:axis], sum(shape[axis] for shape in shapes), *dims[axis + 1 :]])


def scatter(step: Step) -> None:
    """The updates have a row for each index. In `x[mask] = y`, a Slice has cut them to that."""
    data, indices, updates = map(step.tensor, range(3))
    if not is_fixed(depth := indices.shape[-1]):
        raise NotKnownError
    step.gives(data.shape)
    if (fitting := (*indices.shape[:-1], *data.shape[depth:])) != updates.shape:
        step.node.input[2] = step.write.op("Reshape", updates.name, step.write.shape(fitting))


def _broadcast(
    step: Step, shapes: Sequence[Sequence[Size]], operands: int | None = None
) -> list[Size]:
    """The result's dims. The first `operands` inputs are made to have them, or else 1."""
    algebra, write, rank = step.algebra, step.write, max(map(len, shapes))
    columns = list(zip(*([1] * (rank - len(each)) + [*each] for each in shapes), strict=True))
    dims = [functools.reduce(functools.partial(_joint, algebra), each) for each in columns]
    for index, shape in enumerate(shapes[:operands]):
        name, pinned = step.node.input[index], [1] * len(step.tensor(index).shape)
        for axis, own in enumerate(shape):
            at = axis + rank - len(shape)
            lead = _firmest(algebra, columns[at]) if _is_new(algebra, dims[at]) else dims[at]
            if is_fixed(own) or own == lead:
                continue
            if _may_differ(algebra, own, lead):
                name = write.cycled(name, axis, own, lead, columns[at])
            else:
                pinned[axis] = lead
        if set(pinned) - {1}:
            name = write.op("Expand", name, write.shape(pinned))
        step.node.input[index] = name
    return dims


def _joint(algebra: Algebra, one: Size, other: Size) -> Size:
    if one == other or 1 in (one, other):
        return other if one == 1 else one
    if is_fixed(one) and is_fixed(other):
        raise NotKnownError
    algebra.meetings.append((one, other))
    sources = {each: algebra.broadcast_from.get(each, {each}) for each in (one, other)}
    for larger, smaller in ((one, other), (other, one)):
        if sources[smaller] <= sources[larger]:
            return larger
    lead = _firmest(algebra, [one, other])
    if is_fixed(lead) or algebra.usual(one) == algebra.usual(other):
        return lead
    # "total" and "past + new" are equal, or else one of them is 1.
    may_differ = _may_differ(algebra, one, other)
    joint = algebra.broadcast(one, other) if may_differ else algebra.unknown(lead)
    algebra.broadcast_from[joint] = sources[one] | sources[other]
    return joint


def _may_differ(algebra: Algebra, one: Size, other: Size) -> bool:
    are_explained = algebra.is_explained(one) and algebra.is_explained(other)
    return are_explained and algebra.usual(one) != algebra.usual(other)


def _firmest(algebra: Algebra, sizes: Sequence[Size]) -> Size:
    """Of dims that should be equal, the one that TVM knows best."""

    def doubt(size: Size) -> tuple[bool, ...]:
        is_unexplained = not algebra.is_explained(size)
        return size == 1, not is_fixed(size), is_unexplained, algebra.usual(size) != size

    return min(sizes, key=doubt)


def _is_new(algebra: Algebra, size: Size) -> bool:
    """Whether it can be neither read nor computed yet."""
    symbols = () if is_fixed(size) else size.free_symbols
    return any(each not in algebra.places and each not in algebra.recipes for each in symbols)
