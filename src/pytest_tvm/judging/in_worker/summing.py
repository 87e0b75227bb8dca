"""What likely orders of summing lose, measured by adding up the very terms of a result."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from pytest_tvm.models.compare import Array, distance, epsilon, widen
from pytest_tvm.models.operators.operator import Element, Formula, NodeView

#: Times a unit of each partial sum, in quadrature. That is five to ten standard deviations.
_SCATTER_MARGIN = 1.5
#: Times the largest error that one of the orders really made.
_DRIFT_MARGIN = 1.5
#: A term has been through a few roundings of its own.
_ROUNDINGS_IN_A_TERM = 3
_LANES, _BLOCK = 8, 64
#: What bounds the cost for one node.
_MOST_PLACES, _FEWEST_PLACES, _MOST_TERMS = 48, 3, 1_000_000


@dataclass(frozen=True)
class Measured:
    """Some elements of an output. Each field has one value for each of them."""

    #: In the flattened output.
    places: Array
    exact: Array
    #: What is lost when the errors of single additions fall as by chance.
    usual: Array
    #: And when they add up as they did in the experiment, as over many equal terms.
    possible: Array


class _Loss(NamedTuple):
    """What one sum loses in its type."""

    usual: float = 0.0
    #: The largest error of the orders that stayed finite.
    drift: float = 0.0
    overflows: bool = False

    @property
    def possible(self) -> float:
        return self.usual + _DRIFT_MARGIN * self.drift


def measure(formula: Formula, view: NodeView, expected: Array, actual: Array) -> Measured:
    """Computes the elements at which TVM is furthest off, and a few others."""
    rows, work = [], 0
    with np.errstate(all="ignore"):
        for place in _suspects(expected, actual):
            index = tuple(int(each) for each in np.unravel_index(place, expected.shape))
            *row, terms = _element(formula, view, expected, index)
            rows.append((place, *row))
            work += int(terms)
            if work > _MOST_TERMS and len(rows) >= _FEWEST_PLACES:
                break
    return Measured(*map(np.array, zip(*rows, strict=True)))


def _suspects(expected: Array, actual: Array) -> list[int]:
    """By turns the worst in absolute terms, the worst for its size, and any that differs."""
    gap = distance(expected, actual).ravel()
    places = np.flatnonzero(gap)
    gap, size = gap[places], np.nan_to_num(np.abs(widen(expected.ravel()[places])), posinf=0.0)
    chance = np.random.default_rng(0).random(places.size)
    most, rankings = min(_MOST_PLACES, places.size), []
    for key in (-gap, -gap / (size + size.mean() / 16), chance):
        best = np.argpartition(key, most - 1)[:most]
        rankings.append(places[best[np.argsort(key[best], kind="stable")]])
    return list(dict.fromkeys(np.stack(rankings, axis=1).ravel().tolist()))[:most]


def _element(
    formula: Formula, view: NodeView, like: Array, place: tuple[int, ...]
) -> tuple[float, float, float, int]:
    """Its exact value, the two allowances, and the number of terms.

    What each sum may lose is carried through the rest of the formula, one sum at a time.
    """
    losses: list[_Loss] = []
    sizes: list[int] = []

    def evaluate(spoiled: int | None = None, error: float = 0.0) -> Array:
        numbers = iter(range(len(losses)))

        def add(terms: Array, bias: float = 0.0, dtype: np.dtype[Any] | None = None) -> float:
            exact = np.float64(terms.sum(dtype=np.longdouble) + bias)
            if spoiled is not None:
                return exact + error if next(numbers, None) == spoiled else exact
            losses.append(_loss(terms, bias, exact, like.dtype if dtype is None else dtype))
            sizes.append(terms.size)
            return exact

        return np.asarray(formula(Element(view, like.shape, place, add)))

    def effect(number: int, error: float) -> float:
        moved = [float(distance(exact, evaluate(number, sign * error))) for sign in (1, -1)]
        # Sums that lose nothing in any order cannot have made a NaN, however near one lies.
        is_lossless = not any(each.drift for each in losses)
        return max(0.0 if is_lossless and np.isinf(each) else each for each in moved)

    exact = evaluate()
    usual = sum(effect(number, loss.usual) for number, loss in enumerate(losses))
    possible = sum(effect(number, loss.possible) for number, loss in enumerate(losses))
    # An overflow may give an infinity. It does not excuse a norm that then returns zeros.
    if any(loss.overflows and np.isinf(evaluate(n, np.inf)) for n, loss in enumerate(losses)):
        possible = np.inf
    return float(exact), usual, possible, sum(sizes)


def _loss(terms: Array, bias: float, exact: float, dtype: np.dtype[Any]) -> _Loss:
    if not np.isfinite(exact):
        return _Loss()
    spread, totals = 0.0, []
    for row in _rows(terms, bias):
        for partial in _partial_sums(row.astype(dtype)):
            wide = widen(partial)
            spread = max(spread, np.square(wide[np.isfinite(wide)]).sum())
            totals.append(wide[-1])
    spread += _ROUNDINGS_IN_A_TERM * (np.square(terms).sum() + bias * bias)
    underflow = smallest_step(dtype) * np.sqrt(terms.size)
    return _Loss(
        _SCATTER_MARGIN * (epsilon(dtype) * np.sqrt(spread) + underflow),
        max((abs(total - exact) for total in totals if np.isfinite(total)), default=0.0),
        not np.isfinite(totals).all(),
    )


def smallest_step(dtype: np.dtype[Any]) -> float:
    """Numbers too small for a normal float may be flushed to zero, or rounded coarsely."""
    return max(float(ml_dtypes.finfo(dtype).smallest_subnormal), float(np.finfo("f").tiny))


def _rows(terms: Array, bias: float) -> Iterator[Array]:
    """With the channels first or last, and the bias before or after the rest."""
    terms = np.squeeze(terms)
    yield np.append(terms, bias)
    if terms.ndim > 1:
        yield np.append(np.moveaxis(terms, 0, -1), bias)
    if bias:
        yield np.append(bias, terms)


def _partial_sums(row: Array) -> Iterator[Array]:
    """For each order, the result of every addition, with the total last."""
    yield np.add.accumulate(row, dtype=row.dtype)
    if row.size <= _LANES:
        return
    for width, axis in ((_LANES, 0), (_BLOCK, 1)):  # in a vector's lanes, and block by block
        inner = np.add.accumulate(_in_rows_of(row, width), axis, row.dtype)
        yield np.append(inner, np.add.accumulate(inner.take(-1, axis), dtype=row.dtype))
    levels = [row]
    while levels[-1].size > 1:  # pairwise
        pairs = _in_rows_of(levels[-1], 2)
        levels.append(pairs[:, 0] + pairs[:, 1])
    yield np.concatenate(levels[1:])


def _in_rows_of(row: Array, width: int) -> Array:
    return np.append(row, np.zeros(-row.size % width, row.dtype)).reshape(-1, width)
