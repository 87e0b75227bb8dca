"""Values for inputs: seeded, and valid for the way that the graph uses them."""

import dataclasses
import math
import zlib
from typing import Any, Literal

import ml_dtypes
import numpy as np

from pytest_tvm.core.case import InputSetting, Shapes, Value
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.text import quoted
from pytest_tvm.models.compare import Array, is_float
from pytest_tvm.models.operators.operator import Role
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.value_edges import MILD, InputEdges, Kind
from pytest_tvm.models.weights import MAX_TENSOR_BYTES

#: "natural" follows the input's role. The others are tried where onnxruntime rejects that.
Fill = Literal["natural", "modest", "small", "large", "counting", "ones", "zeros"]
FILLS: tuple[Fill, ...] = ("natural", "small", "large", "counting", "ones", "zeros")
#: Positive and ever smaller, for where natural values give NaN or overflow.
TAMER_FILLS: tuple[Fill, ...] = ("modest", "large", "small")
SEQUENCE_LENGTH = 3


def make_value(
    usage: Usage, name: str, shapes: Shapes, seed: int, how: Fill | InputSetting
) -> Value:
    declared, shape = usage.signature.inputs[name], shapes[name]
    dtype = declared.dtype
    assert dtype is not None
    if math.prod(shape) * dtype.itemsize > MAX_TENSOR_BYTES:
        raise InvalidModelError(
            f"Input {quoted(name)} of shape {shape} is over the limit of "
            f"{MAX_TENSOR_BYTES // 10**9} GB for one tensor. Choose smaller sizes."
        )
    if isinstance(how, InputSetting) and how.pattern:
        seed = how.seed  # so that the setting alone pins the values
    random = np.random.default_rng([seed, zlib.crc32(name.encode()), *shape])

    def make() -> Array:
        if isinstance(how, InputSetting) and how.value is not None:
            return _from_value(name, how.value, shape, dtype)
        if isinstance(how, InputSetting) and how.range:
            values = _from_range(name, how.range, shape, dtype, random)
        elif dtype.kind == "O":
            values = random.choice(["", "a", "tvm", "Two words"], shape)
        elif isinstance(how, InputSetting) and how.pattern == "edges":
            values = np.asarray(_natural(usage.role(name, shapes), shape, dtype, random))
            values = _at_an_edge(
                InputEdges(usage, name, shapes, seed), values.astype(dtype), random
            )
        elif isinstance(how, InputSetting):
            values = _from_pattern(how, usage.role(name, shapes), shape, dtype, random)
        elif how == "natural":
            values = _natural(usage.role(name, shapes), shape, dtype, random)
        else:
            values = _fallback(how, shape, dtype, random)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(dtype)

    return [make() for _ in range(SEQUENCE_LENGTH)] if declared.is_sequence else make()


def _natural(
    role: Role, shape: list[int], dtype: np.dtype[Any], random: np.random.Generator
) -> Any:
    if role.kind in ("off", "switch"):
        return np.full(shape, role.kind == "switch")
    if role.kind == "mask":
        return _padding_mask(shape, random)
    if role.kind == "reshape" and len(shape) == 1:
        return _factors(role.total, shape[0])
    if role.kind == "split":
        return _parts(role.total, shape[0], random) if shape else max(role.total // 2, 1)
    if role.kind == "boxes" and shape:
        return np.sort(random.uniform(role.low, role.high, shape))  # each start before its end
    if dtype.kind == "b":
        return _both_halves(shape, random)
    if not is_float(dtype) and dtype.kind != "c":
        return _integers(role, shape, dtype, random)
    if math.isfinite(role.low):
        return random.uniform(role.low, min(role.high, role.low + 1e3), shape)
    sizes = np.abs(random.standard_normal(shape)) + (0.5 if role.nonzero else 0)
    return np.where(_both_halves(shape, random), sizes, -sizes)


def _at_an_edge(edges: InputEdges, values: Array, random: np.random.Generator) -> Array:
    """Large and missing values are left to a pattern's scale, and to the pattern "nonfinite"."""
    kinds = [
        draws for kind in (*MILD, Kind.ENDS, Kind.TIES) if (draws := edges.draws(kind, values))
    ]
    draws = kinds[random.integers(len(kinds))] if kinds else [values]
    return draws[random.integers(len(draws))]


def _both_halves(shape: list[int], random: np.random.Generator) -> Array:
    """Coin tosses, with both results present if there is room. A lone one is True."""
    tosses = random.random(math.prod(shape)) < 0.5
    if tosses.size and tosses.all() == tosses.any():
        tosses[random.integers(tosses.size)] = tosses.size == 1 or not tosses[0]
    return tosses.reshape(shape)


def _integers(
    role: Role, shape: list[int], dtype: np.dtype[Any], random: np.random.Generator
) -> Any:
    limits = ml_dtypes.iinfo(dtype)
    # Bytes are usually pixels or quantized values, and use their whole range.
    usual = (limits.min, limits.max + 1) if dtype.itemsize == 1 else (-9, 10)
    low = max(math.ceil(role.low) if math.isfinite(role.low) else usual[0], limits.min)
    high = math.ceil(role.high) if math.isfinite(role.high) else max(usual[1], low + 9)
    high = max(min(high, limits.max + 1), low + 1)
    if role.is_length:
        return np.maximum(_lengths(math.prod(shape), high - 1, random), low).reshape(shape)
    if (places := role.distinct_places) and shape and shape[-1] == len(places):
        rows, room = math.prod(shape[:-1]), math.prod(places)
        chosen = random.choice(room, rows, replace=rows > room)
        return np.stack(np.unravel_index(chosen, places), -1).reshape(shape)
    if role.is_distinct and shape and 0 not in shape:
        axis = (role.distinct_along or 0) % len(shape)

        def line(old: Array) -> Any:
            return low + random.choice(high - low, old.size, replace=old.size > high - low)

        return np.apply_along_axis(line, axis, np.empty(shape))
    values = random.integers(low, high, shape)
    return np.where(values == 0, 1, values) if role.nonzero else values


def _lengths(count: int, steps: int, random: np.random.Generator) -> Array:
    """The first fills the axis, and the others are shorter. They fall, as packed sequences must."""
    half = (steps + 1) // 2
    shorter = random.integers(half, max(steps, half + 1), count)
    return np.concatenate([[steps], np.sort(shorter)[::-1]])[:count]


def _padding_mask(shape: list[int], random: np.random.Generator) -> Array:
    """Ones, then zeros, in each row. An all-ones mask would hide a bug in masking."""
    if not shape or not math.prod(shape):
        return np.ones(shape)
    steps = shape[-1]
    lengths = random.integers((steps + 1) // 2, max(steps, 2), math.prod(shape[:-1]))
    if lengths.size > 1:
        lengths[0] = steps
    return (np.arange(steps) < lengths[:, None]).reshape(shape)


def _factors(number: int, length: int) -> list[int]:
    factors = []
    for _ in range(length - 1):
        factors.append(next((f for f in range(2, 100) if number % f == 0), 1))
        number //= factors[-1]
    return [*factors, number][:length]


def _parts(total: int, length: int, random: np.random.Generator) -> Any:
    """Uneven sizes, none of them zero unless the axis is too short."""
    least = int(total >= length)
    shares = np.arange(1, length + 1)
    return least + random.multinomial(total - least * length, shares / shares.sum())


def _fallback(
    fill: Fill, shape: list[int], dtype: np.dtype[Any], random: np.random.Generator
) -> Any:
    if fill in ("zeros", "ones"):
        return np.full(shape, fill == "ones")
    if fill == "counting":
        return np.arange(math.prod(shape)).reshape(shape)
    if is_float(dtype):
        return random.uniform(*((1.1, 3.0) if fill == "large" else (0.1, 0.9)), shape)
    return random.integers(*{"small": (0, 2), "large": (1, 4), "modest": (1, 10)}[fill], shape)


def _from_pattern(
    how: InputSetting,
    role: Role,
    shape: list[int],
    dtype: np.dtype[Any],
    random: np.random.Generator,
) -> Any:
    """Like the natural values, and as valid, but plainer, scaled or with holes."""
    is_plain = how.pattern in ("zeros", "ones")
    if role.kind == "mask" and is_plain:
        return np.ones(shape)
    if role.kind == "switch":
        return np.full(shape, how.pattern != "zeros")
    values = np.asarray(_natural(role, shape, dtype, random))
    if role.kind != "free" or role.is_distinct or not values.size:
        return values
    if is_plain:
        plain = 1 if how.pattern == "ones" or role.nonzero else 0
        values = np.full(shape, plain if role.low <= plain < role.high else values.flat[0])
    elif how.pattern == "ties":
        pool = values.ravel()[:3]
        if is_float(dtype) and role == Role():
            pool = np.round(pool * 2) / 2  # halves are the ties of rounding
        values = random.choice(pool, shape)
    if not is_float(dtype):
        return values
    if dataclasses.replace(role, nonzero=False) == Role():
        values = values * how.scale
    if how.pattern == "nonfinite":
        holes = random.choice([np.nan, np.inf, -np.inf], shape)
        values = np.where(_both_halves(shape, random), holes, values)
    return values


def _from_range(
    name: str,
    bounds: tuple[float, float],
    shape: list[int],
    dtype: np.dtype[Any],
    random: np.random.Generator,
) -> Any:
    low, high = bounds
    if is_float(dtype):
        values = np.asarray(random.uniform(low, high, shape)).astype(dtype)
        return np.where(values >= high, np.asarray(low, dtype), values)  # rounding may reach it
    try:
        wide = np.int64 if dtype.kind not in "iu" else dtype
        top = min(math.ceil(high), 2) if dtype.kind == "b" else math.ceil(high)
        return random.integers(math.ceil(low), top, shape, dtype=wide)
    except ValueError:
        raise InvalidModelError(
            f"The range {list(bounds)} does not fit input {quoted(name)}, which is {dtype}."
        ) from None


def _from_value(name: str, value: Any, shape: list[int], dtype: np.dtype[Any]) -> Array:
    try:
        array = np.array(value, dtype)
        if dtype.kind in "iu" and not np.array_equal(array, value):
            raise ValueError("not whole numbers")
        fits = array.size == math.prod(shape) and array.ndim <= 1
        return array.reshape(shape) if fits else np.broadcast_to(array, shape).copy()
    except (ValueError, TypeError, OverflowError):
        raise InvalidModelError(
            f"The value set for input {quoted(name)} does not fit {dtype}{shape}. "
            "Give one number, or one for each element."
        ) from None
