"""Random choices, and random values for tensors."""

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import ml_dtypes
import numpy as np

from pytest_tvm.models.compare import Array, is_float
from pytest_tvm.models.operators.operator import Role

T = TypeVar("T")
#: "ties" repeats a few halves, "large" reaches where exp overflows and integers end, and
#: "nonfinite" holds NaN and infinities among ordinary numbers.
Spread = Literal["usual", "ties", "large", "nonfinite"]


class Dice:
    """Every choice is one small integer, and 0 is the plainest, so Hypothesis can shrink them."""

    def __init__(self, source: random.Random) -> None:
        self._source = source

    def number(self, low: int, high: int) -> int:
        """Both ends are included."""
        return int(low) + self._source.randint(0, max(high - low, 0))

    def numbers(self, count: int, low: int, high: int) -> list[int]:
        return [self.number(low, high) for _ in range(count)]

    def chance(self, percent: int) -> bool:
        return self.number(0, 99) >= 100 - percent

    def pick(self, options: Sequence[T]) -> T:
        return options[self.number(0, len(options) - 1)]

    def weighted(self, weights: Mapping[T, int]) -> T:
        return self.pick([option for option, weight in weights.items() for _ in range(weight)])

    def shuffled(self, options: Iterable[T]) -> list[T]:
        left = list(options)
        return [left.pop(self.number(0, len(left) - 1)) for _ in range(len(left))]

    def some(self, options: Sequence[T], least: int = 1) -> list[T]:
        """In any order."""
        return self.shuffled(options)[: self.number(least, len(options))]

    def generator(self) -> np.random.Generator:
        """For the values of a whole tensor, which are not worth shrinking one by one."""
        return np.random.default_rng(self.number(0, 2**16))


def values_for(
    role: Role, shape: Sequence[int], dtype: np.dtype[Any], spread: Spread, rng: np.random.Generator
) -> Array:
    if dtype.kind == "b":
        values: Any = rng.random(shape) < 0.5
    elif is_float(dtype):
        values = _floats(role, shape, spread, rng)
    else:
        values = _integers(role, shape, dtype, spread, rng)
    return np.asarray(values).astype(dtype)


def _floats(role: Role, shape: Sequence[int], spread: Spread, rng: np.random.Generator) -> Any:
    """Two decimals, so that a reproducer is easy to read."""
    if math.isfinite(role.low):
        return np.round(rng.uniform(role.low, role.high, shape), 2)
    values = np.round(rng.normal(0, 60 if spread == "large" else 2, shape), 2)
    if spread == "ties":
        values = rng.integers(-5, 6, shape) / 2
    if spread == "nonfinite" and values.size > 1:
        holes = rng.random(shape) < 0.4
        holes.flat[rng.integers(holes.size)] = False
        values = np.where(holes, rng.choice([np.nan, np.inf, -np.inf, -0.0], shape), values)
    return np.where(abs(values) < 0.25, 1.5, values) if role.nonzero else values


def _integers(
    role: Role, shape: Sequence[int], dtype: np.dtype[Any], spread: Spread, rng: np.random.Generator
) -> Any:
    limits = ml_dtypes.iinfo(dtype)
    reach = {"large": math.inf, "ties": 2}.get(spread, 5 if dtype.itemsize == 1 else 9)
    low, high = role.integers or (role.low, role.high)
    low = max(low if math.isfinite(low) else -reach, limits.min)
    high = min(high - 1 if math.isfinite(high) else reach, limits.max)
    wide = np.uint64 if dtype == np.uint64 else np.int64
    values = rng.integers(int(low), int(max(low, high)), shape, wide, endpoint=True)
    return np.where(values == 0, wide(1), values) if role.nonzero else values
