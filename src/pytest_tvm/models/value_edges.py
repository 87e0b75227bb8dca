"""The values that people feed and that ordinary draws never hold, such as a left-padded mask."""

import enum
import math
import zlib
from collections import defaultdict
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from pytest_tvm.core.case import Shapes
from pytest_tvm.models.compare import Array, is_float, widen
from pytest_tvm.models.graph import all_nodes, all_tensors, attributes_of, opset_of
from pytest_tvm.models.landmarks import expects_nonfinite, landmarks_of, meets_ties
from pytest_tvm.models.operators.operator import Landmark, Role
from pytest_tvm.models.usage import Usage

#: The most draws that it may take to hold each constant that a small input is compared with.
_MOST_DRAWS = 12
#: Among so few indices, an axis may get no negative one by chance.
_FEW = 8
_OPSET_WITH_NEGATIVE_INDICES = 11
#: Sums overflow float16 at the first, squares at the second and dot products at the third.
LARGE_SIZES = (60_000, 500, 100, 20)


class Kind(enum.Enum):
    """A kind of edge. Its value completes "with …"."""

    LEFT_PADDED = "a left-padded mask"
    EMPTY_ROW = "a mask that has an empty row"
    NEGATIVE = "negative indices"
    LANDMARKS = "values at the model's own constants"
    ENDS = "the ends of an integer type"
    TIES = "ties"
    NAN = "NaN for a missing value"
    INFINITE = "infinities"
    LARGE = "large values that float16 still holds"
    SHORT = "lengths that are all 1"


#: These leave most of the result as telling as it was, so they can share a sample.
MILD = (Kind.LEFT_PADDED, Kind.EMPTY_ROW, Kind.NEGATIVE, Kind.LANDMARKS)


class InputEdges:
    """Turns ordinary values of one input into each edge that suits its use in the graph."""

    def __init__(self, usage: Usage, name: str, shapes: Shapes, seed: int) -> None:
        self._usage = usage
        self._name = name
        self._shapes = shapes
        self._seed = [seed, zlib.crc32(name.encode())]
        self._role = usage.role(name, shapes)

    def draws(self, kind: Kind, values: Array) -> list[Array]:
        """Arrays like `values` that show the edge between them, the most telling first."""
        is_number = is_float(values.dtype) or values.dtype.kind in "biu"
        if not values.size or not is_number or self._role.kind not in ("free", "mask"):
            return []
        random = np.random.default_rng([*self._seed, list(Kind).index(kind)])
        draw = {
            Kind.LEFT_PADDED: self._left_padded,
            Kind.EMPTY_ROW: self._empty_row,
            Kind.NEGATIVE: self._negative,
            Kind.LANDMARKS: self._at_landmarks,
            Kind.ENDS: self._ends,
            Kind.TIES: self._ties,
            Kind.NAN: self._with_nan,
            Kind.INFINITE: self._with_infinities,
            Kind.LARGE: self._large,
            Kind.SHORT: self._short,
        }[kind]
        return [np.asarray(each).astype(values.dtype) for each in draw(values, random)]

    @cached_property
    def _landmarks(self) -> list[Landmark]:
        return landmarks_of(self._usage, self._name, self._shapes)

    @property
    def _takes_any_value(self) -> bool:
        return self._role in (Role(), Role(nonzero=True))

    def _left_padded(self, values: Array, random: np.random.Generator) -> list[Array]:
        if self._role.kind != "mask" or not values.ndim or values.shape[-1] < 2:
            return []
        rows, steps = values.size // values.shape[-1], values.shape[-1]
        padding = random.integers(1, steps // 2 + 1, rows)
        return [(np.arange(steps) >= padding[:, None]).reshape(values.shape)]

    def _empty_row(self, values: Array, random: np.random.Generator) -> list[Array]:
        """As in a batch that was filled up. A mask that is empty throughout is no such thing."""
        if self._role.kind != "mask" or not values.ndim or values.size == values.shape[-1]:
            return []
        rows = values.reshape(-1, values.shape[-1]).copy()
        rows[-1] = 0
        return [rows.reshape(values.shape)]

    def _negative(self, values: Array, random: np.random.Generator) -> list[Array]:
        role, opset = self._role, opset_of(self._usage.model) or 0
        if not role.counts_from_end or values.dtype.kind != "i":
            return []
        places = role.distinct_places
        fits = places and values.shape[-1:] == (len(places),)
        shifted = values - np.array(places if fits else round(role.high - role.low))
        if opset < _OPSET_WITH_NEGATIVE_INDICES or shifted.min() < np.iinfo(values.dtype).min:
            return []
        mixed = np.where(_turns(values, 2, random) == 0, shifted, values)
        return [mixed, shifted] if values.size <= _FEW else [mixed]

    def _short(self, values: Array, random: np.random.Generator) -> list[Array]:
        """A mask from `arange(lengths.max())` is then broadcast along its axis."""
        return [np.ones_like(values)] if self._role.is_length else []

    def _at_landmarks(self, values: Array, random: np.random.Generator) -> list[Array]:
        if self._role.kind == "mask" or self._role.is_distinct or values.dtype.kind == "b":
            return []
        width = values.shape[-1] if values.ndim else 1
        by_column = defaultdict[int | None, list[Landmark]](list)
        for each in self._landmarks:
            if math.isfinite(each.value) and (each.column or 0) < width:
                by_column[each.column].append(each)
        wanted = {
            column: around
            for column, each in by_column.items()
            if (around := self._around(each, values.dtype, random))
        }
        draws = list[Array]()
        while any(wanted.values()) and len(draws) < _MOST_DRAWS:
            rows = values.reshape(-1, width).copy()
            for column, rest in wanted.items():
                cells = rows.reshape(-1) if column is None else rows[:, column]
                # A few of each among many ordinary values, or as many as there is room for.
                some = (rest * max(1, min(8, cells.size // (2 * len(rest) or 1))))[: cells.size]
                cells[random.choice(cells.size, len(some), replace=False)] = some
                del rest[: len(some)]
            draws.append(rows.reshape(values.shape))
        return draws

    def _around(
        self, landmarks: list[Landmark], dtype: np.dtype[np.generic], random: np.random.Generator
    ) -> list[float]:
        """Each landmark, then one value beyond them on either side, then their neighbours."""
        role, is_real = self._role, is_float(dtype)
        limits = ml_dtypes.finfo(dtype) if is_real else ml_dtypes.iinfo(dtype)
        low, high = float(limits.min), float(limits.max)
        exact = np.array([each.value for each in landmarks if low <= each.value < high + 0.5])
        if not exact.size:
            return []
        exact = random.permutation(widen((exact if is_real else np.round(exact)).astype(dtype)))
        # Next to 0 lie values so small that a runtime may take them for 0.
        step = np.maximum(abs(exact), 1e-3) * float(limits.eps) if is_real else 1
        beyond = [exact.max() + 1, exact.min() - 1]
        sentinels = {each.value for each in landmarks if each.is_sentinel}
        return [
            float(each)
            for each in dict.fromkeys([*exact, *beyond, *(exact + step), *(exact - step)])
            if low <= each <= high and (each or not role.nonzero)
            if role.low <= each < role.high or each in sentinels
        ]

    def _ends(self, values: Array, random: np.random.Generator) -> list[Array]:
        if values.dtype.kind not in "iu" or values.itemsize > 2 or self._role != Role():
            return []
        limits = np.iinfo(values.dtype)
        both = np.where(_turns(values, 2, random), limits.min, limits.max)
        return [both, np.full(values.shape, limits.max), np.full(values.shape, limits.min)]

    def _ties(self, values: Array, random: np.random.Generator) -> list[Array]:
        if not self._takes_any_value or not is_float(values.dtype):
            return []
        if not meets_ties(self._usage, self._name):
            return []
        halves = np.array([2.5, 2.5, -0.5, 1.5])  # they are the ties of rounding too
        return [halves[_turns(values, 4, random)], np.full(values.shape, 0.5)]

    def _with_nan(self, values: Array, random: np.random.Generator) -> list[Array]:
        return self._with_holes(values, [math.nan], random) if self._expects(values)[0] else []

    def _with_infinities(self, values: Array, random: np.random.Generator) -> list[Array]:
        holes = [math.inf, -math.inf]
        return self._with_holes(values, holes, random) if self._expects(values)[1] else []

    def _expects(self, values: Array) -> tuple[bool, bool]:
        if not is_float(values.dtype) or values.itemsize < 2 or self._role.kind == "mask":
            return False, False
        return expects_nonfinite(self._usage, self._name, self._landmarks)

    @staticmethod
    def _with_holes(values: Array, holes: list[float], random: np.random.Generator) -> list[Array]:
        """Between them, the draws have each of `holes` at each place."""
        choices: list[Any] = [*holes, widen(values)]
        number = len(choices)
        turns = _turns(values, number, random)
        return [np.choose((turns + shift) % number, choices) for shift in range(number)]

    def _large(self, values: Array, random: np.random.Generator) -> list[Array]:
        """One for each of `LARGE_SIZES`."""
        if not is_float(values.dtype) or values.itemsize < 2 or not self._takes_any_value:
            return []
        if values.dtype != np.float16 and not has_float16(self._usage):
            return []
        shares = random.uniform(0.5, 1, values.shape) * np.where(widen(values) < 0, -1, 1)
        return [shares * size for size in LARGE_SIZES]


def _turns(values: Array, number: int, random: np.random.Generator) -> Array:
    """0 to `number` - 1, equally often, at random places. There is always a 0."""
    return random.permutation(np.arange(values.size) % number).reshape(values.shape)


def has_float16(usage: Usage) -> bool:
    casts = (node for node in all_nodes(usage.model.graph) if node.op_type == "Cast")
    types = [attributes_of(node).get("to") for node in casts]
    return TensorProto.FLOAT16 in (*types, *(each.data_type for each in all_tensors(usage.model)))
