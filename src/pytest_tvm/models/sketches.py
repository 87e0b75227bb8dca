"""A few kilobytes that stand for a tensor of any size, so that two can be compared later.

A sketch holds the sums of every 1,021st element. Rounding errors partly cancel in those sums, and
a wrong element still moves one of them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pytest_tvm.models.compare import TOLERANCES, Array, is_float, scale_of

#: A prime, so that no row or channel of a tensor lines up with it.
_SUMS = 1021
#: Larger floats, such as masked logits, count by their logarithm, or they would drown the rest.
_LARGE = 1e3


@dataclass(frozen=True, eq=False)
class Sketch:
    #: The dtype and the number of elements. A Reshape changes nothing here.
    kind: tuple[str, int]
    sums: Array
    #: How far the sums of a right result may be from these. Only a reference's sketch has it.
    slack: float = 0.0
    #: Whether an error would have shown: it holds something other than NaN.
    has_numbers: bool = True

    def equals(self, other: "Sketch") -> bool:
        return self.kind == other.kind and np.array_equal(self.sums, other.sums)


def sketch(array: Array, *, is_reference: bool = False) -> Sketch:
    flat, name, slack, has_numbers = array.reshape(-1), array.dtype.name, 0.0, bool(array.size)
    if array.dtype.kind not in "biuf" or array.dtype == np.float16:
        flat = flat.astype(np.float32)
    if is_float(array.dtype) and flat.size:
        scale = max(-float(flat.min()), float(flat.max()))
        if not scale < _LARGE:
            has_numbers = not np.isnan(flat).all()
            scale = min(float(scale_of(flat).min()), 10 * _LARGE) if is_reference else 0.0
            flat = _squashed(flat)
        slack = TOLERANCES.get(name, 0.0) * scale * math.sqrt(math.ceil(flat.size / _SUMS))
    whole = flat.size - flat.size % _SUMS
    sums = flat[:whole].reshape(-1, _SUMS).sum(axis=0, dtype=np.float64)[: flat.size]
    sums[: flat.size - whole] += flat[whole:]
    return Sketch((name, array.size), sums, slack * is_reference, has_numbers)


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


def _rows_like(wanted: Sketch, table: Array | None) -> list[int]:
    if table is None:
        return []
    rows = np.arange(len(table))
    for columns in (slice(8), slice(None)):  # most are told apart by their first few sums
        gaps = np.abs(table[rows, columns] - wanted.sums[columns])
        rows = rows[(gaps <= wanted.slack).all(axis=1)]
    return list(rows.tolist())


def _squashed(flat: Array) -> Array:
    flat = np.nan_to_num(flat, nan=-7e5)
    size = np.abs(flat)
    beyond = _LARGE * np.log(np.maximum(size, _LARGE) / _LARGE)
    return np.asarray(np.copysign(np.minimum(size, _LARGE) + beyond, flat))
