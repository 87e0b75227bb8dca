"""Comparing outputs: count, shape and dtype first, then NaN positions, then values."""

import decimal
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.result import Difference, WrongValue
from pytest_tvm.core.text import count, quoted

Array = NDArray[Any]

#: Allowed error as a share of the output's scale. Every other dtype must agree exactly.
TOLERANCES = {"float64": 1e-9, "float32": 3e-5, "float16": 4e-3, "bfloat16": 3e-2}
#: Stored outputs were often written with few digits; ONNX's own runner allows this much.
STORED_PRECISION = 1e-3
#: A value is an outlier if it is at least this large, and this many times all smaller ones.
OUTLIER_SIZE, OUTLIER_GAP = 1e3, 100
#: Below this share of the scale, a value may be nothing but rounding.
_NOISE = 1e-6
_MANY = 0.1
#: Of the wrong values, the worst.
_SHOWN = 5


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def epsilon(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def is_coarse(dtype: np.dtype[Any]) -> bool:
    """A float with fewer digits than float32."""
    return is_float(dtype) and dtype.itemsize < 4


def arrays_in(values: Values | list[Value]) -> list[Array]:
    found = []
    for value in values.values() if isinstance(values, dict) else values:
        if isinstance(value, list):
            found += arrays_in(value)
        elif isinstance(value, np.ndarray):
            found.append(value)
    return found


def compare(
    expected: Values,
    actual: Values,
    tolerance: float | None = None,
    per_output: Mapping[str, float] | None = None,
) -> list[Difference]:
    differences = (
        compare_value(name, value, actual.get(name), (per_output or {}).get(name, tolerance))
        for name, value in expected.items()
    )
    return [difference for difference in differences if difference]


def name_outputs(model: ModelProto, returned: Value) -> Values | Difference:
    """TVM returns one output bare, and several as a tuple."""
    names = [output.name for output in model.graph.output]
    if len(names) == 1:
        return {names[0]: returned}
    number = len(returned) if isinstance(returned, list) else 1
    if number != len(names):
        return Difference(names[0], "count", f"{count(number, 'output')}, expected {len(names)}")
    return dict(zip(names, returned, strict=True))


def compare_value(
    name: str, expected: Value, actual: Value, tolerance: float | None = None
) -> Difference | None:
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return Difference(name, "count", f"{len(actual)} elements, expected {len(expected)}")
        pairs = zip(expected, actual, strict=True)
        return next(filter(None, (compare_value(name, e, a, tolerance) for e, a in pairs)), None)
    actual = as_array_like(expected, actual)
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        if type(expected) is type(actual) and expected == actual:
            return None
        return Difference(name, "type", f"{_kind_of(actual)}, expected {_kind_of(expected)}")
    if expected.shape != actual.shape:
        shapes = f"shape {list(actual.shape)}, expected {list(expected.shape)}"
        return Difference(name, "shape", shapes)
    if expected.dtype != actual.dtype:
        return Difference(name, "dtype", f"dtype {actual.dtype}, expected {expected.dtype}")
    if is_float(expected.dtype):
        allowed = TOLERANCES.get(expected.dtype.name, 0.0) if tolerance is None else tolerance
        return _compare_floats(name, expected, actual, allowed)
    wrong = np.asarray(expected != actual)
    if not wrong.any():
        return None
    return _describe(name, "values", "differ", expected, actual, wrong.astype(float), wrong)


def lost_small_values(computed: Value, stored: Value, actual: Value) -> int:
    """How many values two references agree on and `actual` has no digit of, if it is many."""
    if not isinstance(computed, np.ndarray) or not is_float(computed.dtype):
        return 0
    size = np.abs(widen(computed))
    is_certain = (distance(computed, stored) < size / 100) & (size > _NOISE * scale_of(computed))
    lost = int((is_certain & (distance(computed, actual) > size / 2)).sum())
    return lost if lost >= _MANY * size.size else 0


def as_array_like(expected: Value, actual: Value) -> Value:
    """The VM returns some scalars as Python numbers, which have no dtype to be wrong in."""
    if not isinstance(actual, int | float):
        return actual
    array = np.asarray(actual)
    if not isinstance(expected, np.ndarray):
        return array
    with np.errstate(all="ignore"):
        narrowed = array.astype(expected.dtype)
    return narrowed if is_float(expected.dtype) or narrowed == array else array


def scale_of(expected: Array) -> Array:
    """What each element's error is measured against.

    That is the largest magnitude, except that outliers such as masked logits count only for
    themselves, so that they cannot hide errors in the rest.
    """
    size = np.abs(widen(expected))
    size = np.where(np.isfinite(size), size, 0.0)
    bulk = float(size.max(initial=0.0))
    if bulk >= OUTLIER_SIZE and size.size > 1:
        ordered = np.sort(size, axis=None)
        below, above = ordered[:-1], ordered[1:]
        gaps = np.flatnonzero((above >= OUTLIER_SIZE) & (above / OUTLIER_GAP >= below))
        if gaps.size:
            bulk = float(below[gaps[0]]) or 1.0
    return np.maximum(size, max(bulk, float(ml_dtypes.finfo(expected.dtype).tiny)))


def has_scale(expected: Array) -> bool:
    """Whether it has a magnitude of its own to measure errors against. Zeros have none."""
    size = np.abs(widen(expected))
    return bool((size[np.isfinite(size)] >= float(ml_dtypes.finfo(expected.dtype).tiny)).any())


def largest_error(expected: Values, actual: Values) -> float:
    """In the float outputs that have the right shape, as a share of each one's scale."""
    pairs = (
        pair
        for name in expected.keys() & actual.keys()
        for pair in zip(arrays_in([expected[name]]), arrays_in([actual[name]]), strict=False)
    )
    with np.errstate(over="ignore"):
        errors = [
            float((distance(right, found) / scale_of(right)).max(initial=0))
            for right, found in pairs
            if is_float(right.dtype) and right.shape == found.shape
        ]
    return max(errors, default=0.0)


def widen(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def distance(expected: Array, actual: Array) -> Array:
    """Zero where both are the same NaN or infinity, and infinite where only one is."""
    wide_expected, wide_actual = widen(expected), widen(actual)
    with np.errstate(all="ignore"):
        gap = np.asarray(np.abs(wide_actual - wide_expected))
    if not np.isnan(gap).any():
        return gap
    same = (wide_expected == wide_actual) | (np.isnan(wide_expected) & np.isnan(wide_actual))
    return np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))


def _compare_floats(name: str, expected: Array, actual: Array, allowed: float) -> Difference | None:
    with np.errstate(over="ignore"):
        errors = distance(expected, actual) / scale_of(expected)
    wrong = np.asarray(errors > allowed)
    if not wrong.any():
        return None
    misplaced_nan = np.isnan(widen(expected)) != np.isnan(widen(actual))
    if not (wrong & ~misplaced_nan).any():
        phrase = "differ, and only in where NaN appears"
        return _describe(name, "nan", phrase, expected, actual, errors, wrong)
    error = float(errors.max())
    if not np.isfinite(error):
        phrase = "differ, some by being NaN or infinite"
        return _describe(name, "values", phrase, expected, actual, errors, wrong)
    phrase = f"differ, error {round_up(error):g} (allowed {allowed:g})"
    if not has_scale(expected):
        phrase = f"differ, by up to {round_up(float(distance(expected, actual).max())):g}"
    return _describe(name, "values", phrase, expected, actual, errors, wrong, error, allowed)


def round_up(error: float) -> float:
    """To two digits, so that the printed figure works as a tolerance."""
    return float(decimal.Context(2, decimal.ROUND_UP).create_decimal(repr(error)))


def _describe(
    name: str,
    kind: Any,
    phrase: str,
    expected: Array,
    actual: Array,
    errors: Array,
    wrong: Array,
    error: float | None = None,
    allowed: float | None = None,
) -> Difference:
    places = np.flatnonzero(wrong)
    ranks, shown = -np.ravel(errors)[places], min(_SHOWN, places.size)
    near = np.flatnonzero(ranks <= np.partition(ranks, shown - 1)[shown - 1])
    worst = places[near[np.argsort(ranks[near], kind="stable")[:shown]]]
    return Difference(
        name,
        kind,
        f"{places.size:,} of {count(wrong.size, 'value')} {phrase}",
        wrong=places.size,
        total=wrong.size,
        error=error and round_up(error),
        allowed=allowed,
        worst=[
            WrongValue(
                [int(i) for i in np.unravel_index(place, wrong.shape)],
                str(expected.flat[place]),
                str(actual.flat[place]),
            )
            for place in worst
        ],
        spread=[float(run.mean()) for run in np.array_split(wrong.ravel(), min(64, wrong.size))],
    )


def describe(differences: list[Difference]) -> str:
    first, others = differences[0], len(differences) - 1
    text = f"output {quoted(first.output)}: {first.summary}"
    return f"{text}; {count(others, 'more output')} too" if others else text


def _kind_of(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return "a tensor"
    return "a sequence" if isinstance(value, list) else "nothing" if value is None else "an object"
