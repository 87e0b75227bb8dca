"""Sizes that a graph computes from the shapes of its tensors, the ways that exporters write it."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from pytest_tvm.generating.drawing.draft import (
    RUNS,
    Draft,
    MisfitError,
    Shape,
    Value,
    computed,
    in_run,
    is_fixed,
    is_same,
)


def computed_shape(draft: Draft, sizes: Shape) -> Value:
    """A vector of int64."""
    whole = [each for each in _measurable(draft) if is_same(each.shape, sizes)]
    if whole and draft.dice.chance(60):
        shape = draft.add("Shape", draft.dice.pick(whole))
    elif sizes:
        shape = draft.add("Concat", *(_as_vector(draft, size) for size in sizes), axis=0)
    else:
        raise MisfitError
    if draft.dice.chance(10):
        shape = draft.add("Cast", shape, to=shape.element)
    elif draft.dice.chance(15) and -1 not in sizes:  # how PyTorch writes expand()
        ones = draft.constant([1] * len(sizes), np.int64)
        is_kept = draft.add("Equal", shape, draft.constant([-1] * len(sizes), np.int64))
        shape = draft.add("Where", is_kept, ones, shape)
    shape.arrays = [np.array(in_run(run, sizes), np.int64) for run in RUNS]
    return shape


def computed_size(draft: Draft, size: int) -> Value:
    """A scalar of int64: a dim, two dims combined, or a dim and a constant."""
    places = [(each, axis) for each in _measurable(draft) for axis in range(each.rank)]
    places = draft.dice.shuffled(places[-8:])

    def read(tensor: Value, axis: int) -> Value:
        index = axis - tensor.rank if draft.opset >= 11 and draft.dice.chance(25) else axis
        return draft.add("Gather", draft.add("Shape", tensor), draft.constant(index, np.int64))

    def finished(value: Value) -> Value:
        value.arrays = [np.array(in_run(run, [size])[0], np.int64) for run in RUNS]
        return value

    for tensor, axis in places:
        if is_same([tensor.shape[axis]], [size]):
            return finished(read(tensor, axis))
    for one, other in itertools.combinations(places, 2):
        if is_same([computed(math.prod, [t.shape[axis] for t, axis in (one, other)])], [size]):
            return finished(draft.add("Mul", read(*one), read(*other)))
    for tensor, axis in places:
        for op, formula in draft.dice.shuffled(_FORMULAS.items()):
            for number in range(1, 7):
                if is_same([computed(formula, [tensor.shape[axis], number])], [size]):
                    return finished(draft.add(op, read(tensor, axis), draft.constant(number)))
    if is_fixed(size):
        return draft.constant(size, np.int64)
    raise MisfitError


def unsqueezed(draft: Draft, value: Value, axis: int) -> Value:
    if draft.opset < 13:
        return draft.add("Unsqueeze", value, axes=[axis])
    return draft.add("Unsqueeze", value, draft.constant([axis], np.int64))


_FORMULAS: dict[str, Callable[[list[int]], int]] = {
    "Add": sum,
    "Mul": math.prod,
    "Sub": lambda pair: pair[0] - pair[1],
    "Div": lambda pair: pair[0] // pair[1],
}


def _measurable(draft: Draft) -> list[Value]:
    return [each for each in draft.data if each.has_shape and each.rank]


def _as_vector(draft: Draft, size: int) -> Value:
    dice = draft.dice
    if is_fixed(size) and (size < 1 or dice.chance(50)):
        return draft.constant([size], np.int64)
    for tensor in _measurable(draft) if draft.opset >= 10 and dice.chance(35) else ():
        for axis in (axis for axis, each in enumerate(tensor.shape) if is_same([each], [size])):
            if draft.opset >= 15 and dice.chance(60):
                return draft.add("Shape", tensor, start=axis, end=axis + 1)
            bounds = (draft.constant([each], np.int64) for each in (axis, axis + 1))
            return draft.add("Slice", draft.add("Shape", tensor), *bounds)
    return unsqueezed(draft, computed_size(draft, size), 0)
