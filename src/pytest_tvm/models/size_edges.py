"""Choosing the sizes at which models break, within a budget of work."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_tvm.core.trial import Edge
from pytest_tvm.models.gauge import held_constants
from pytest_tvm.models.graph import count_nodes
from pytest_tvm.models.size_limits import Limits, Measure, Point
from pytest_tvm.models.sizes import ShapeSpace, Sizes
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.value_edges import has_float16

#: Work is counted in multiplications, of which TVM does about a billion in a second. Edges get
#: about half of what a case costs without them: its two runs, and a compile that grows by node.
_LEAST_WORK, _WORK_PER_NODE, _MOST_NODES = 1e8, 4e6, 300
_THOROUGH_WORK, _RANGE_END_WORK = 1e10, 2e11
#: On most CPUs, TVM calls a function to convert each float16 operand.
_FLOAT16_COST = 30
#: How many times the reference is faster, so that it may look further than TVM will.
_REFERENCE_SPEED = 10
_MOST_ELEMENTS, _MOST_ELEMENTS_AT_RANGE_END = 2**26, 2**28
_LONG_SIZES = (1031, 521, 257, 131, 67, 37, 19)
_MOST_EDGES = 40
#: A crash costs a new compile, so a larger model gets only one edge that cannot fail it.
_SMALL_MODEL_NODES = 50


@dataclass(frozen=True)
class Refusal:
    """Sizes beside the accepted ones, which the reference refuses."""

    #: Such as "seq above 512".
    what: str
    #: None if they would be too much work for TVM.
    sizes: Sizes | None


@dataclass(frozen=True)
class _Bounds:
    """What the graph holds one dim against."""

    #: The sizes at which it meets a constant, and those to try on both sides of them.
    constants: list[int]
    around: list[int]
    #: The last size that the reference accepts, if there is one.
    greatest: int | None


@dataclass
class Choice:
    """The edges of one model's sizes."""

    #: Large before small, so that memory from an earlier run shows. Those only noted come last.
    edges: list[tuple[Sizes, Edge]] = field(default_factory=list)
    #: Those of their sizes at which an If first takes a branch that the ordinary sizes do not.
    other_branches: list[Sizes] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class EdgeChooser:
    """Tries each dim at 0, at its least, at odd and even sizes, and round the graph's constants."""

    def __init__(
        self,
        usage: Usage,
        space: ShapeSpace,
        ordinary: Sizes,
        measure: Measure,
        *,
        is_thorough: bool = False,
    ) -> None:
        """`is_thorough` adds a long size for each dim, and allows far more work."""
        self._usage = usage
        self._space = space
        self._ordinary = ordinary
        self._is_thorough = is_thorough
        self._limits = Limits(space, ordinary, measure)
        self._dims = [dim for dim in space.free if dim in self._limits.leaders]
        self._nodes = count_nodes(usage.model)
        compiling = _LEAST_WORK + _WORK_PER_NODE * min(self._nodes, _MOST_NODES)
        more = _THOROUGH_WORK / (_FLOAT16_COST if has_float16(usage) else 1) if is_thorough else 0
        self._budget = compiling + 0.75 * self._work({}) + more
        self._held = held_constants(usage.model, in_bodies_only=True)[:8]

    def choose(self) -> Choice:
        choice, left = Choice(), self._budget
        chosen: dict[tuple[int, ...], tuple[Point, Edge]] = {}
        bounds = {dim: self._bounds(dim) for dim in self._dims}
        skipped: dict[str, int] = {}
        ends = list(self._range_ends(choice.notes))
        for index, (point, dims) in enumerate((*ends, *self._wanted(bounds))):
            sizes = self._limits.sizes(point)
            key, is_asked = tuple(sizes.values()), index < len(ends)
            if key in chosen or sizes == self._ordinary or not self._space.allows(sizes):
                continue
            if not is_asked and not self._fits(point, left):
                if len(dims) == 1 and point[dims[0]] in bounds[dims[0]].constants:
                    skipped.setdefault(dims[0], point[dims[0]])
            elif len(chosen) < _MOST_EDGES and self._limits.read(point):
                left -= 0 if is_asked else self._work(point)
                chosen[key] = point, self._edge(point, dims)
        ordered = sorted(chosen.values(), key=lambda each: -self._work(each[0]))
        edges = [(self._limits.sizes(point), edge) for point, edge in ordered]
        noted = [each for each in edges if each[1].is_only_noted]
        noted.sort(key=lambda each: self._dims.index(each[1].dims[0]))
        choice.edges = [each for each in edges if not each[1].is_only_noted]
        choice.edges += noted[: 3 if self._nodes <= _SMALL_MODEL_NODES else 1]
        choice.other_branches = self._other_branches([point for point, _ in ordered])
        choice.refusals = [
            each for d in self._dims for each in self._refusals(d, bounds[d].greatest)
        ]
        choice.notes += [
            f"the graph holds {dim} against a constant near {size}, which was too much work to "
            f"try. A range for {dim} that ends there has it tried"
            for dim, size in skipped.items()
        ]
        return choice

    def _other_branches(self, points: list[Point]) -> list[Sizes]:
        ways: dict[tuple[bool, ...], Point] = {}
        for point in ({}, *reversed(points)):
            if all(point.values()) and (reading := self._limits.read(point)):
                ways.setdefault(reading.branches, point)
        return [self._limits.sizes(point) for point in ways.values() if point]

    def _wanted(self, bounds: dict[str, _Bounds]) -> Iterator[tuple[Point, list[str]]]:
        """Each point with the dims that are at an edge in it, the most telling first."""
        limits, dims = self._limits, self._dims
        least = {dim: self._least(dim) for dim in dims}
        empty = [dim for dim in dims if self._space.nearest(dim, 0) == 0 and limits.along(dim, 0)]
        yield from (({dim: 0}, [dim]) for dim in empty)
        # Nothing strides over a batch, so it rests while the others are odd.
        lengths = [dim for dim in dims if not self._space.is_batch(dim)] or dims
        yield self._odd(lengths), lengths
        yield least, dims
        caches = [dim for dim in empty if not self._is_only_noted({dim: 0}, dim)]
        yield from ((least | {dim: 0}, dims) for dim in caches)  # as on a decoder's first step
        yield from (({dim: least[dim]}, [dim]) for dim in reversed(dims))
        near = [(limits.rest | {dim: size}, [dim]) for dim in dims for size in bounds[dim].around]
        near.sort(key=lambda each: self._work(each[0]))
        long = [(limits.rest | {d: self._long(d, bounds[d].greatest)}, [d]) for d in dims]
        yield from long * self._is_thorough
        yield from near
        if odd := [dim for dim in lengths if self._ordinary[dim] % 2]:
            yield {dim: (self._ordinary[dim] // 8 + 1) * 8 for dim in odd}, odd

    def _range_ends(self, notes: list[str]) -> Iterator[tuple[Point, list[str]]]:
        """They were asked for, so they cost the budget nothing. `notes` gets those not tried."""
        limits = self._limits
        for dim, wanted in self._space.ranges.items():
            for end in dict.fromkeys(e for e in (wanted.low, wanted.high) if e is not None):
                leader = next((d for d in self._dims if dim in limits.leaders[d].rates), None)
                if leader is None:
                    if self._ordinary.get(dim, end) != end:
                        notes.append(f"onnxruntime refuses {dim} = {end}, an end of its range")
                    continue
                point = limits.rest if end > self._ordinary[dim] else {}
                gain = (end - limits.sizes(point)[dim]) // limits.leaders[leader].rates[dim]
                point = point | {leader: point.get(leader, self._ordinary[leader]) + gain}
                if not self._fits(point, _RANGE_END_WORK, _MOST_ELEMENTS_AT_RANGE_END):
                    notes.append(f"{dim} = {end}, an end of its range, is too large to try")
                elif limits.read(point):
                    yield point, [leader]
                else:
                    notes.append(f"onnxruntime refuses {dim} = {end}, an end of its range")

    def _bounds(self, dim: str) -> _Bounds:
        limits, step = self._limits, self._limits.leaders[dim].step
        work = self._budget * (_REFERENCE_SPEED if self._is_thorough else 1)

        def can_run(size: int) -> bool:
            return self._fits(limits.rest | {dim: size}, work)

        held = (limits.snapped(dim, number) for number in self._held)
        middles = [*limits.crossings(dim, can_run), *held]
        sizes = [middle + each for middle in middles for each in (0, step, -step)]
        # One element past a table's end is often a zero, which a sum does not notice.
        sizes += [limits.snapped(dim, 2 * middle + 3) for middle in sorted(middles)[-1:]]
        sizes = [size for size in dict.fromkeys(sizes) if size > 1]
        far = [self._long(dim, None), limits.snapped(dim, self._space.nearest(dim, 2**40))]
        greatest = limits.greatest(dim, [size for size in (*sizes, *far) if can_run(size)])
        if greatest is not None:
            sizes = [greatest, *(size for size in sizes if size < greatest)]
        return _Bounds(middles, sizes, greatest)

    def _least(self, dim: str) -> int:
        least = self._space.nearest(dim, self._limits.leaders[dim].least)
        return self._limits.snapped(dim, least, up=True)

    def _long(self, dim: str, greatest: int | None) -> int:
        limits, share = self._limits, self._budget / (2 * len(self._dims))
        sizes = (limits.snapped(dim, self._space.nearest(dim, size)) for size in _LONG_SIZES)
        sizes = (min(size, greatest or size) for size in sizes)
        fitting = (size for size in sizes if self._fits(limits.rest | {dim: size}, share))
        return next(fitting, limits.rest[dim])

    def _odd(self, dims: list[str]) -> Point:
        """Primes, which fit no stride. Where a dim goes in steps, the next of those."""
        point = {dim: size for dim, size in self._limits.rest.items() if dim not in dims}
        for dim in dims:
            size, step = self._ordinary[dim], self._limits.leaders[dim].step
            above = filter(_is_prime, itertools.count(max(size + 1, 5)))
            below = filter(_is_prime, range(size - 1, 2, -1))
            primes = [*itertools.islice(above, len(dims)), *itertools.islice(below, 2)]
            for each in (*primes * (step == 1), size + step, size - step):
                is_new = each not in point.values() and self._space.nearest(dim, each) == each
                if is_new and each > 1 and self._limits.along(dim, each):
                    point[dim] = each
                    break
        return point

    def _refusals(self, dim: str, greatest: int | None) -> Iterator[Refusal]:
        limits, leader, size = self._limits, self._limits.leaders[dim], self._ordinary[dim]
        beside = {f"{dim} below {leader.least}": leader.least - leader.step}
        if leader.step > 1:
            beside[f"{dim} between steps of {leader.step}, such as {size + 1}"] = size + 1
        if greatest is not None:
            beside[f"{dim} above {greatest}"] = greatest + leader.step
        for what, each in beside.items() if self._is_thorough else ():
            point = limits.rest | {dim: each}
            if each > 0 and self._space.nearest(dim, each) == each and not limits.read(point):
                yield Refusal(
                    what, limits.sizes(point) if self._fits(point, self._budget) else None
                )

    def _edge(self, point: Point, dims: list[str]) -> Edge:
        sizes = self._limits.sizes(point)
        what = ", ".join(f"{dim} = {sizes[dim]}" for dim in dims)
        empty = [dim for dim in dims if sizes[dim] == 0]
        return Edge(what, any(self._is_only_noted(point, dim) for dim in empty), tuple(dims))

    def _is_only_noted(self, point: Point, dim: str) -> bool:
        """Nobody feeds an empty batch, or nothing but a cache and its mask."""
        if any(each in self._space.ranges for each in self._limits.leaders[dim].rates):
            return False
        shapes, reading = self._space.shapes(self._limits.sizes(point)), self._limits.read(point)
        has_no_result = reading is None or reading.has_empty_output
        first = next(iter(self._usage.signature.inputs.values())).dims or ()
        if "batch" in dim.lower() or (len(first) > 1 and first[0] == dim and has_no_result):
            return True
        return not any(
            math.prod(shape) > has_no_result and not self._space.is_context(name)
            for name, shape in shapes.items()
        )

    def _work(self, point: Point) -> float:
        return float(self._limits.factors(point).prod(axis=1).sum())

    def _fits(self, point: Point, work: float, elements: int = _MOST_ELEMENTS) -> bool:
        largest = self._limits.factors(point)[:, 1:].prod(axis=1).max()
        return bool(largest <= elements) and self._work(point) <= work


def _is_prime(number: int) -> bool:
    return all(number % each for each in range(2, math.isqrt(number) + 1))
