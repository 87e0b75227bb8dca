"""Plain values to stand in for real ones.

They keep which kinds of value occur in a tensor (either sign, zero, NaN, infinity, the limits of
its type) and at most its power of two. They never keep where in the tensor a value was.
"""

from typing import Literal

import ml_dtypes
import numpy as np

from pytest_tvm.core.case import Value
from pytest_tvm.models.compare import Array, is_float, widen

#: Around 1; up to the power of two below the largest real value; or between that and the next.
Size = Literal["plain", "below", "alike"]
#: A large tensor repeats after this many values. It is a prime, so that its rows still differ.
_PERIOD = 10_007


def made_up(value: Value, size: Size, random: np.random.Generator) -> Value:
    """An input or a constant of the same type and shape."""
    if value is None:
        return None
    if isinstance(value, list):
        return [made_up(each, size, random) for each in value]
    if isinstance(value, dict):
        numbers = made_up(np.array(list(value.values())), size, random).tolist()
        return {type(key)(i): numbers[i] for i, key in enumerate(value)}
    array = np.asarray(value)
    count = min(array.size, _PERIOD)
    if array.dtype.kind in "OSU":  # digits, since a Cast may read them
        values = np.arange(count).astype(str).astype(object)
        return np.resize(values, array.shape)
    if not count:
        return array
    if array.dtype.kind == "b":
        values = random.permutation(max(count, 2)) % 2
    elif array.dtype.kind == "c":
        values = random.integers(1, 17, (count, 2)) / 8 @ np.array([1, 1j])
    else:
        values = _numbers(array, count, size, random)
    return np.resize(values.astype(array.dtype), array.shape)


def _numbers(array: Array, count: int, size: Size, random: np.random.Generator) -> Array:
    real, is_whole = widen(array).ravel(), not is_float(array.dtype)
    limits = ml_dtypes.iinfo(array.dtype) if is_whole else ml_dtypes.finfo(array.dtype)
    if (real == 1).all():
        return np.ones(count)
    ends = [each for each in (limits.min, limits.max) if abs(float(each)) > 1]
    special = [each for each in (0, np.inf, -np.inf, *ends) if (real == float(each)).any()]
    special += [np.nan] if np.isnan(real).any() else []
    usual = real[np.isfinite(real) & ~np.isin(real, [float(each) for each in special])]
    sides = [
        sign * _magnitudes(min(largest, float(limits.max) / 2 + 1), size, is_whole=is_whole)
        for sign in (1, -1)
        if (largest := (sign * usual).max(initial=0))
    ]
    sides = [random.permutation(each).astype(array.dtype) for each in sides]
    # One of each kind comes first, and no value twice before all have come: indices often must not.
    kinds = [np.array([each], array.dtype) for each in special] + [each[:1] for each in sides]
    rest = np.concatenate([np.empty(0, array.dtype), *(each[1:] for each in sides)])
    pool = random.permutation(np.concatenate([*kinds, random.permutation(rest)])[:count])
    values = np.resize(pool, count)
    return values if is_whole else random.permutation(values)


def _magnitudes(largest: float, size: Size, *, is_whole: bool) -> Array:
    """Small integers never exceed the real ones, so that indices stay valid."""
    power = 2.0 ** np.floor(np.log2(largest))
    if is_whole and (size == "plain" or largest < 8):
        return np.arange(1, min(largest, 7) + 1)
    if size == "plain":
        return np.arange(1, 17) / 8
    steps = np.arange(1, 9) if size == "below" else np.arange(8, 16)
    return steps * float(power / 8)
