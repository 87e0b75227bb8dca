"""A few kilobytes that stand for a tensor of any size, so that two can be compared later.

A sketch holds the sums of every 1,021st element. Rounding errors partly cancel in those sums, and
a wrong element still moves one of them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_tvm.models.compare import TOLERANCES, Array, is_float, scale_of, widen

#: A prime, so that no row or channel of a tensor lines up with it.
_SUMS = 1021
#: Larger floats, such as masked logits, would drown the rest. So a second row of sums clips them.
_LARGE = 1e3
#: What stands for a NaN and for an infinity, and the most whose square is still finite.
_NAN, _INFINITY, _HUGE = -7e5, 9e5, 1e150


@dataclass(frozen=True, eq=False)
class Sketch:
    #: The dtype and the number of elements. A Reshape changes nothing here.
    kind: tuple[str, int]
    #: Two rows: of the elements as they are, and clipped.
    sums: Array
    #: How far each sum of a right result may be from these. Only a reference's sketch has it.
    slack: Array | float = 0.0
    #: Whether an error would have shown: it holds something other than NaN.
    has_numbers: bool = True

    def equals(self, other: "Sketch") -> bool:
        return self.kind == other.kind and np.array_equal(self.sums, other.sums)


def sketch(array: Array, *, is_reference: bool = False) -> Sketch:
    flat, kind = array.reshape(-1), (array.dtype.name, array.size)
    if array.dtype.kind not in "biuf" or array.dtype == np.float16:
        flat = flat.astype(np.float32)
    tolerance = TOLERANCES.get(array.dtype.name, 0.0) * is_reference
    root = math.sqrt(_terms_per_sum(flat.size))
    scale = max(-float(flat.min()), float(flat.max())) if is_float(array.dtype) and flat.size else 0
    if scale < _LARGE:
        sums = _sums(flat)
        return Sketch(kind, np.stack([sums, sums]), tolerance * scale * root, bool(array.size))
    finite = np.nan_to_num(widen(flat), nan=_NAN, posinf=_INFINITY, neginf=-_INFINITY)
    rows = np.stack([_sums(finite.clip(-most, most)) for most in (_HUGE, _LARGE)])
    slack = np.zeros(rows.shape if is_reference else ())
    if is_reference:  # as in a comparison, an outlier may be off by a share of its own size
        scales = scale_of(flat).clip(max=_HUGE)
        slack[0], slack[1] = np.sqrt(_sums(scales * scales)), scales.min() * root
    return Sketch(kind, rows, tolerance * slack, not np.isnan(flat).all())


def noise_in(wanted: Sketch, seen: Iterable[Sketch]) -> float:
    """The typical error of an element in the tensor that answers for `wanted`. 0 if none does."""
    gaps = (np.abs(each.sums - wanted.sums) for each in seen if each.kind == wanted.kind)
    squares = (np.square(gap[1]).mean() for gap in gaps if (gap <= wanted.slack).all())
    return math.sqrt(min(squares, default=0.0) / _terms_per_sum(wanted.kind[1]))


def unmatched(wanted: Mapping[str, Sketch], seen: Iterable[Sketch]) -> set[str]:
    """The names of those that are not among `seen`. Each of `seen` answers for one only."""
    kinds = defaultdict(list)
    for each in seen:
        kinds[each.kind].append(each.sums)
    tables = {kind: np.stack(rows) for kind, rows in kinds.items()}
    owners: dict[tuple[object, int], str] = {}
    missing = set()
    for name, each in wanted.items():
        places = [(each.kind, row) for row in _rows_like(each, tables.get(each.kind))]
        if free := [place for place in places if place not in owners]:
            owners[free[0]] = name
        else:  # of equal values, any may be the one that is missing
            missing |= {name, *(owners[place] for place in places)}
    return missing


def places_of(wanted: Mapping[str, Sketch], seen: Sequence[Sketch]) -> dict[str, list[int]]:
    """Where each is among `seen`. Those that are nowhere are left out."""
    places = defaultdict(list)
    for place, each in enumerate(seen):
        places[each.kind].append(place)
    tables = {kind: np.stack([seen[at].sums for at in own]) for kind, own in places.items()}
    return {
        name: [places[each.kind][row] for row in rows]
        for name, each in wanted.items()
        if (rows := _rows_like(each, tables.get(each.kind)))
    }


def has_stray(kind: tuple[str, int], wanted: Mapping[str, Sketch], seen: Iterable[Sketch]) -> bool:
    """Whether a tensor of that kind was seen that is like none of those wanted."""
    rows = [each.sums for each in seen if each.kind == kind]
    table = np.stack(rows) if rows else None
    liked = {
        row for each in wanted.values() if each.kind == kind for row in _rows_like(each, table)
    }
    return len(liked) < len(rows)


def _rows_like(wanted: Sketch, table: Array | None) -> list[int]:
    if table is None:
        return []
    rows, slack = np.arange(len(table)), np.broadcast_to(wanted.slack, wanted.sums.shape)
    for columns in (slice(8), slice(None)):  # most are told apart by their first few sums
        gaps = np.abs(table[rows, :, columns] - wanted.sums[:, columns])
        rows = rows[(gaps <= slack[:, columns]).all(axis=(1, 2))]
    return list(rows.tolist())


def _sums(flat: Array) -> Array:
    whole = flat.size - flat.size % _SUMS
    sums: Array = flat[:whole].reshape(-1, _SUMS).sum(axis=0, dtype=np.float64)[: flat.size]
    sums[: flat.size - whole] += flat[whole:]
    return sums


def _terms_per_sum(size: int) -> int:
    return max(math.ceil(size / _SUMS), 1)
