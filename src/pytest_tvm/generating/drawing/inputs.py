"""Dtypes, shapes and values for the new inputs and constants of a graph."""

from collections.abc import Collection
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from pytest_tvm.generating.drawing.dice import Spread, values_for
from pytest_tvm.generating.drawing.draft import (
    RUNS,
    Draft,
    Shape,
    Value,
    in_run,
    is_fixed,
    is_same,
    require,
)
from pytest_tvm.models.compare import Array
from pytest_tvm.models.operators.operator import Role

#: How often each is drawn. Strings and complex numbers are not, since TVM has neither.
ELEMENTS = {
    TensorProto.DataType.Value(name): weight
    for names, weight in (
        ("FLOAT", 16),
        ("INT64 FLOAT16 DOUBLE", 6),
        ("INT32 BOOL INT8 UINT8", 4),
        ("INT16 UINT16 UINT32 UINT64", 3),
        ("BFLOAT16", 1),
    )
    for name in names.split()
}
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
ANY = Role()
_SIZES = {2: 6, 3: 6, 1: 4, 4: 4, 5: 3, 6: 1, 7: 1, 8: 1}
_RANKS = {1: 4, 2: 6, 0: 2, 3: 6, 4: 4, 5: 2}


def dtype_of(element: int) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(element)


class Inputs:
    """Draws tensors in the style of one graph."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.dice, self.style = draft, draft.dice, draft.style
        self.spread: Spread = "usual"

    def odd(self, percent: int) -> bool:
        """The chance of something unusual, which plain graphs go without."""
        return not self.style.is_plain and self.dice.chance(percent)

    def any_element(self, among: Collection[int]) -> int:
        weights = {element: weight for element, weight in ELEMENTS.items() if element in among}
        require(weights)
        if self.draft.favourite in weights:
            return self.draft.favourite
        return next(iter(weights)) if self.style.is_plain else self.dice.weighted(weights)

    def any_size(self, least: int = 0) -> int:
        dims = [dim for dim in self.style.dims if dim >= least]
        if dims and self.dice.chance(40):
            return self.dice.pick(dims)
        if self.style.has_empty_tensors and not least and self.dice.chance(35):
            return 0
        return max(self.dice.weighted(_SIZES), least)

    def any_shape(self, lowest: int = 0, highest: int = 5, least: int = 0) -> list[int]:
        rank = self.dice.weighted({r: n for r, n in _RANKS.items() if lowest <= r <= highest})
        shape = [self.any_size(least) for _ in range(rank)]
        if rank == 1 and self.dice.chance(15):  # longer than a vector register
            return [self.dice.pick((16, 17, 33))]
        return [min(size, max(3, least)) if rank > 3 and is_fixed(size) else size for size in shape]

    def broadcastable(self, shape: Shape, *, may_grow: bool = False) -> list[int]:
        dice = self.dice
        if not dice.chance(60):
            return list(shape)
        other = [1 if dice.chance(30) else size for size in shape]
        if may_grow:
            pairs = zip(shape, other, strict=True)
            other = [self.any_size() if is_same([a], [1]) else b for a, b in pairs]
            if len(shape) < 5 and dice.chance(20):
                return [self.any_size(), *other]
        return other[dice.number(0, len(other)) :] if dice.chance(60) else other

    def new(self, element: int, shape: Shape, role: Role = ANY, *, fed: int = 55) -> Value:
        """`fed` is the chance that it is an input of the graph, and not a constant."""
        rng, dtype = self.dice.generator(), dtype_of(element)
        arrays = [values_for(role, in_run(run, shape), dtype, self.spread, rng) for run in RUNS]
        value = self._fed_or_constant(arrays, fed)
        if role == ANY:
            self.draft.data.append(value)
        return value

    def _fed_or_constant(self, arrays: list[Array], fed: int) -> Value:
        is_symbolic = arrays[0].shape != arrays[1].shape
        if is_symbolic or not (self.style.is_constant or self.dice.chance(100 - fed)):
            return self.draft.fed(arrays)
        return self.draft.constant(arrays[0])
