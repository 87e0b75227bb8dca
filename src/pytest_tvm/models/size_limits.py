"""Finding by experiment which dims move together, and between which sizes a model runs."""

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pytest_tvm.models.compare import Array
from pytest_tvm.models.gauge import Reading
from pytest_tvm.models.sizes import ShapeSpace, Sizes

#: Runs the model in the reference. None if that refuses the sizes.
Measure = Callable[[Sizes], Reading | None]
#: A size for some of the leading dims. The others keep their ordinary size.
Point = dict[str, int]

_STEPS = (1, 2, 4, 8, 16, 32, 64)
_MOST_LEADERS = 8


@dataclass(frozen=True)
class Leader:
    """A dim that can change, as long as some others change along."""

    #: What each dim gains when this one gains 1. A mask's length follows the cache's.
    rates: dict[str, int]
    #: The distance between the sizes that the reference accepts.
    step: int
    #: The least of those above 0.
    least: int
    #: Another size than the ordinary one, at which it ran.
    other: int


class Limits:
    """What the reference accepts of one model's dims, starting from ordinary sizes."""

    def __init__(self, space: ShapeSpace, ordinary: Sizes, measure: Measure) -> None:
        self._space = space
        self._ordinary = ordinary
        self._measure = measure
        self._readings: dict[tuple[int, ...], Reading | None] = {}
        self._rates: dict[str, dict[str, int]] = {}
        self.leaders: dict[str, Leader] = {}
        #: Small sizes, at which the dims wait while one is large. 2, since 1 hides too much.
        self.rest: Point = {}
        waiting = sorted(space.free, key=ordinary.__getitem__)  # so a sum comes after its terms
        for _ in range(_MOST_LEADERS):
            if waiting:
                dim = waiting.pop(0)
                self._follow(dim)
                waiting = [each for each in waiting if each not in self._rates.get(dim, ())]
        self._growth = {dim: self._growth_of(dim) for dim in self.leaders}

    def sizes(self, point: Point) -> Sizes:
        sizes = dict(self._ordinary)
        for leader, size in point.items():
            for dim, rate in self._rates[leader].items():
                sizes[dim] += rate * (size - self._ordinary[leader])
        return sizes

    def read(self, point: Point) -> Reading | None:
        sizes = self.sizes(point)
        if (key := tuple(sizes.values())) not in self._readings:
            reading = self._measure(sizes) if min(key, default=0) >= 0 else None
            self._readings[key] = reading if reading and reading.windows_fit else None
        return self._readings[key]

    def along(self, dim: str, size: int) -> Reading | None:
        """With the other dims at rest."""
        return self.read(self.rest | {dim: size})

    def factors(self, point: Point) -> Array:
        """What a reading's `factors` would be, without a run."""
        at_rest = self.read(self.rest)
        if at_rest is None:
            return np.ones((1, 1))
        factors = np.maximum(at_rest.factors, 1)
        for dim, growth in self._growth.items():
            gain = point.get(dim, self._ordinary[dim]) - self.rest[dim]
            factors = factors * np.maximum(1 + growth * gain, 0)
        return factors

    def snapped(self, dim: str, size: int, *, up: bool = False) -> int:
        """The nearest size that is a whole number of steps from the ordinary one."""
        step = self.leaders[dim].step
        return (
            size + (self._ordinary[dim] - size) % step
            if up
            else (size - (size - self._ordinary[dim]) % step)
        )

    def crossings(self, dim: str, can_run: Callable[[int], bool]) -> list[int]:
        """The sizes at which one of the graph's gaps closes. A guess for those too large to run."""
        start, step = self.rest[dim], self.leaders[dim].step
        near, (size, far) = self.along(dim, start), self._second_reading(dim)
        guesses: dict[int, object] = {}
        for key, gap in near.gaps.items() if near and far else ():
            assert far
            change = far.gaps.get(key, gap) - gap
            if change and (distance := -gap * (size - start) / change) >= 0:
                guesses[self.snapped(dim, start + math.ceil(distance - 1e-9), up=True)] = key

        def exact(guess: int, key: object) -> int:
            def is_past(size: int) -> bool:
                reading = self.along(dim, size)
                return not (near and reading and reading.gaps.get(key, 0) * near.gaps[key] > 0)

            if guess == start or not can_run(guess + step):
                return guess
            if is_past(guess) and not is_past(guess - step):
                return guess
            sizes = range(start, 2 * guess if can_run(2 * guess) else guess + step, step)
            return _first(sizes, is_past) or guess

        return sorted({exact(guess, guesses[guess]) for guess in sorted(guesses)[:16]})

    def greatest(self, dim: str, tried: list[int]) -> int | None:
        """The last size that runs, if the largest of `tried` is refused."""
        sizes = sorted({self.rest[dim], *(size for size in tried if size > self.rest[dim])})
        ran = [size for size in sizes if self.along(dim, size)]
        if not ran or ran[-1] == sizes[-1]:
            return None
        step, refused = self.leaders[dim].step, sizes[sizes.index(ran[-1]) + 1]
        between = range(ran[-1], refused, step)
        return (_first(between, lambda size: not self.along(dim, size)) or refused) - step

    def _follow(self, dim: str) -> None:
        """Makes the dim a leader, if it can change at all."""
        size = self._ordinary[dim]
        others = dict.fromkeys(
            s for s in (max(2 * size, 2), size + 32, size + 1, size - 1) if s > 1
        )
        for other in others:
            for rates in self._companies(dim):
                self._rates[dim] = rates
                if self.along(dim, other):
                    self.leaders[dim] = leader = self._leader(dim, other)
                    small = leader.least if self._space.is_batch(dim) else max(leader.least, 2)
                    small = self._space.nearest(dim, min(small, size))
                    small = self.snapped(dim, small, up=True)
                    is_usable = self._space.allows(self.sizes(self.rest | {dim: small}))
                    self.rest[dim] = small if is_usable and self.along(dim, small) else size
                    return
        del self._rates[dim]

    def _companies(self, dim: str) -> Iterator[dict[str, int]]:
        """The dims that may have to move along: equal ones, sums that hold it, and multiples."""
        sizes = self._ordinary
        gaps = {each: size - sizes[dim] for each, size in sizes.items()}
        equal = [each for each, gap in gaps.items() if not gap]
        sums = [each for each, gap in gaps.items() if gap > 0 and gap in (1, *sizes.values())]
        larger = [each for each, gap in gaps.items() if gap > 0]
        groups = [[dim], equal, [dim, *sums], equal + sums, equal + larger]
        groups += [[*equal, each] for each in larger[:3]]
        companies = [dict.fromkeys(group, 1) for group in groups]
        if sizes[dim] > 1:
            companies.append({e: s // sizes[dim] for e, s in sizes.items() if not s % sizes[dim]})
        return (each for at, each in enumerate(companies) if each not in companies[:at])

    def _leader(self, dim: str, other: int) -> Leader:
        size = self._ordinary[dim]

        def run(*sizes: int) -> bool:
            return all(each > 1 and self.along(dim, each) for each in sizes)

        steps = (s for s in _STEPS if run(size - s, size - 2 * s) or run(size + s, size + 2 * s))
        step = 1 if run(2, 3) else next(steps, abs(other - size))
        below = range(size % step or step, size, step)
        is_low = below and self.along(dim, below[0])
        least = below[0] if is_low else _first(below, lambda each: bool(self.along(dim, each)))
        return Leader(self._rates[dim], step, least or max(size, 1), other)

    def _second_reading(self, dim: str) -> tuple[int, Reading | None]:
        sizes = (self.leaders[dim].other, self._ordinary[dim])
        readings = ((size, self.along(dim, size)) for size in sizes if size != self.rest[dim])
        return next(((size, each) for size, each in readings if each), (0, None))

    def _growth_of(self, dim: str) -> Array | float:
        """The share by which each factor grows when the dim gains 1."""
        near, (size, far) = self.read(self.rest), self._second_reading(dim)
        if not near or not far:
            return 0.0
        growth: Array = (far.factors - near.factors) / np.maximum(near.factors, 1)
        return growth / (size - self.rest[dim])


def _first(sizes: range, holds: Callable[[int], bool]) -> int | None:
    """By bisection, so it must hold for all later sizes too."""
    index = bisect.bisect_left(sizes, True, key=holds)
    return sizes[index] if index < len(sizes) else None
