"""Proposing sizes for symbolic dims. onnxruntime decides which of them work."""

import itertools
import math
import re
from collections.abc import Iterator

from pytest_tvm.core.case import Shapes, ShapeSet, SizeRange
from pytest_tvm.models.usage import Usage

Sizes = dict[str, int]

_BATCH_SIZES = (2, 3, 4)
_OTHER_SIZES = (7, 5, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43)
_IMAGE_SIZES = ((13, 11), (64, 96), (224, 256), (224, 224), (32, 32), (28, 28), (640, 640))
_COMMON_SIZES = (4, 8, 16, 32, 64, 128, 256, 512, 1024, 16000)
_SWEPT_SIZES = (*range(2, 65), *range(72, 1025, 8))
_DEEP_NET_CONVOLUTIONS = 6
_MAX_PROPOSED_ELEMENTS = 2**24
_ANY_SIZE = SizeRange(0)
CACHE_NAME = re.compile("past|cache", re.IGNORECASE)
_ARITHMETIC = re.compile(r"\s*(\+|-|\*|//|/)\s*")


class ShapeSpace:
    """The shapes that remain open once the user has fixed some."""

    def __init__(self, usage: Usage, fixed: ShapeSet, unknown_rank: int = 2) -> None:
        self._usage = usage
        self._whole = fixed.shapes
        signature = usage.signature
        self._axes = {
            name: each.dims
            if each.dims is not None
            else tuple(f"{name}[{axis}]" for axis in range(unknown_rank))
            for name, each in signature.inputs.items()
            if name not in fixed.shapes
        }
        implied = {dim: min(sizes) for dim, sizes in signature.sizes_in(fixed.shapes).items()}
        self.ranges = fixed.ranges
        required = {dim: self.nearest(dim, size) for dim, size in usage.required_sizes().items()}
        self._fixed = {**required, **implied, **fixed.dims}
        #: Each open dim, with the input, axis and rank of its first appearance.
        self._places: dict[str, tuple[str, int, int]] = {}
        for name, dims in self._axes.items():
            for axis, dim in enumerate(dims):
                if isinstance(dim, str) and dim not in self._fixed:
                    self._places.setdefault(dim, (name, axis, len(dims)))
        known = {*self._places, *self._fixed}
        self._derived = [dim for dim in self._places if _is_formula(dim, known)]
        self.free = [dim for dim in self._places if dim not in self._derived]
        self._lengths = [dim for dim in self.free if not self.is_batch(dim)]

    def shapes(self, sizes: Sizes) -> Shapes:
        sizes = {**sizes, **self._fixed}
        sizes |= {dim: _evaluate(dim, sizes) for dim in self._derived}
        shapes = {
            name: [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
            for name, dims in self._axes.items()
        }
        return {name: (self._whole | shapes)[name] for name in self._usage.signature.inputs}

    def nearest(self, dim: str, size: int) -> int:
        """The size, or the nearest one in the dim's range."""
        return self.ranges.get(dim, _ANY_SIZE).nearest(size)

    def allows(self, sizes: Sizes) -> bool:
        """Whether every dim is in its range, also one that is a formula of others."""
        wanted = ShapeSet(ranges=self.ranges)
        return not wanted or self._usage.signature.meets(self.shapes(sizes), wanted)

    def is_context(self, name: str) -> bool:
        """Whether an input only goes with the data, as a cache or a mask does."""
        return bool(CACHE_NAME.search(name)) or self._usage.is_mask(name)

    def proposals(self) -> Iterator[Sizes]:
        """The most telling sizes first: all different, none 1."""
        seen: list[Sizes] = []
        for sizes in map(self._within_ranges, self._ladder()):
            if sizes not in seen and self.allows(sizes) and (not seen or self._is_modest(sizes)):
                seen.append(sizes)
                yield sizes

    def more_distinct(self, sizes: Sizes, dim: str) -> Sizes | None:
        """The same sizes, but with this dim unlike the others and above 1."""
        others = [size for name, size in sizes.items() if name != dim]
        if sizes[dim] > 1 and sizes[dim] not in others:
            return None
        step = 32 if sizes[dim] >= 32 else 1
        larger = itertools.count(max(2, sizes[dim] + step), step)
        return sizes | {dim: next(size for size in larger if size not in others)}

    def variations(self, sizes: Sizes) -> Iterator[Sizes]:
        """Other sizes, for a second run of a dynamic build. Equal dims stay equal."""

        def bigger(size: int) -> int:
            if size >= 512:  # a stride of hundreds would swallow a small step
                return size + size // 64 * 32
            return size + (32 if size >= 32 else 1 if size < 5 else 2)

        yield {dim: bigger(size) for dim, size in sizes.items()}
        yield {dim: size * 2 if size > 1 else size for dim, size in sizes.items()}
        for changed in dict.fromkeys(sizes.values()):
            yield {dim: bigger(s) if s == changed else s for dim, s in sizes.items()}
        for dim in list(sizes)[:8]:
            yield sizes | {dim: bigger(sizes[dim])}
        yield from (sizes | {dim: sizes[dim] - 1} for dim in self.ranges if sizes.get(dim, 0) > 1)

    def enlarged(self, sizes: Sizes) -> Iterator[Sizes]:
        """All but the batch doubled, again and again, while the inputs stay modest."""
        for factor in (2**power for power in range(1, 11) if self._lengths):
            larger = sizes | {dim: sizes[dim] * factor for dim in self._lengths}
            if self._is_modest(larger) and self.allows(larger):
                yield larger

    def lengthened(self, sizes: Sizes) -> Iterator[Sizes]:
        """One dim at a time, but not the batch, two and then four times as long."""
        longer = (sizes | {dim: sizes[dim] * by} for by in (2, 4) for dim in self._lengths[:3])
        return filter(self._is_modest, longer)

    def is_batch(self, dim: str) -> bool:
        _, axis, rank = self._places[dim]
        return "batch" in dim.lower() or (axis == 0 and rank > 1)

    def _within_ranges(self, sizes: Sizes) -> Sizes:
        """Dims of one size may be one dim under two names, so they stay equal."""
        moved = {size: self.nearest(d, size) for d, size in sizes.items() if d in self.ranges}
        return {dim: self.nearest(dim, moved.get(size, size)) for dim, size in sizes.items()}

    def _ladder(self) -> Iterator[Sizes]:
        images = _IMAGE_SIZES[self._usage.convolutions >= _DEEP_NET_CONVOLUTIONS :]
        distinct = self._distinct(images[0])
        aligned = self._aligned(distinct)
        batch_one = {dim: 1 for dim in self.free if self.is_batch(dim)}
        yield from (distinct, aligned, distinct | self._as_the_batch(distinct))
        yield from self._with_caches(aligned if len(self.free) > 6 else distinct)
        for image in images:
            sizes = self._aligned(self._distinct(image))
            yield from (sizes, sizes | batch_one)
        yield dict.fromkeys(self.free, 3)
        for dim in self.free[:8]:
            yield from (distinct | {dim: 1}, aligned | {dim: 1})
        yield dict.fromkeys(self.free, 1)
        for size in (*self._usage.sizes_in_constants(), *_COMMON_SIZES):
            rest = {dim: 2 if self.is_batch(dim) else size for dim in self.free}
            yield rest
            # One long window, and all else one batch under several names.
            yield from (dict.fromkeys(self.free, 2) | {dim: size} for dim in self._lengths[:6])
            yield rest | batch_one
            yield from (aligned | {dim: size} for dim in self.free[:6])
        # A Flatten or a table of positions allows one size, which no constant need spell out.
        near = [size - 1 for size in self._usage.sizes_in_constants()]
        lows = [each.low + -each.low % step for each in self.ranges.values() for step in (8, 64)]
        for size in (*lows, *near, *_SWEPT_SIZES):
            yield dict.fromkeys(self.free, size) | batch_one

    def _distinct(self, image: tuple[int, int]) -> Sizes:
        batches = itertools.cycle(_BATCH_SIZES)
        others = itertools.cycle([size for size in _OTHER_SIZES if size not in image])
        sides = itertools.cycle(image)
        return {
            dim: next(batches if self.is_batch(dim) else sides if self._is_side(dim) else others)
            for dim in self.free
        }

    def _is_side(self, dim: str) -> bool:
        name, axis, rank = self._places[dim]
        is_channels_last = self._axes[name][-1] in (1, 3, 4)
        return bool(self._usage.convolutions) and rank > 2 and axis > (not is_channels_last)

    def _aligned(self, sizes: Sizes) -> Sizes:
        """Dims on the same axis of different inputs are often one dim under two names."""
        by_axis: dict[int, int] = {}
        for name, dims in (*self._whole.items(), *self._axes.items()):
            for axis, dim in enumerate(dims):
                if name in self._whole or dim in self._fixed:
                    by_axis.setdefault(axis, self._fixed[dim] if isinstance(dim, str) else dim)
        return {dim: by_axis.setdefault(self._places[dim][1], size) for dim, size in sizes.items()}

    def _as_the_batch(self, sizes: Sizes) -> Sizes:
        """An input's only open dim is often the batch, as in a state of [layers, ?, hidden]."""
        batch = next((sizes[dim] for dim in self.free if self.is_batch(dim)), None)
        open_dims = ([dim for dim in dims if isinstance(dim, str)] for dims in self._axes.values())
        lone = [dims[0] for dims in open_dims if len(dims) == 1 and dims[0] in self.free]
        return dict.fromkeys(lone, batch) if batch else {}

    def _with_caches(self, sizes: Sizes) -> Iterator[Sizes]:
        """A decoder's mask covers the cached steps and the new ones. The cache may be empty."""
        owner = {dim: self._places[dim][0] for dim in self.free if not self.is_batch(dim)}
        past = [d for d in owner if CACHE_NAME.search(f"{d} {owner[d]}")]
        masked = [dim for dim in owner if self._usage.is_mask(owner[dim])]
        new = [dim for dim in owner if dim not in past + masked]
        past = [dim for dim in past if dim not in masked]
        for usual in ((3, 4), (3, 1), (0, 4)) if past else ():
            cached = max(self.nearest(dim, usual[0]) for dim in past)
            steps = max((self.nearest(dim, usual[1]) for dim in new), default=usual[1])
            cached = max(cached, *(self.nearest(dim, 0) - steps for dim in (*masked, *past)))
            chosen = dict.fromkeys(past, cached) | dict.fromkeys(new, steps)
            yield sizes | chosen | dict.fromkeys(masked, cached + steps)

    def _is_modest(self, sizes: Sizes) -> bool:
        return all(math.prod(s) <= _MAX_PROPOSED_ELEMENTS for s in self.shapes(sizes).values())


def _is_formula(dim: str, known: set[str]) -> bool:
    """Exporters name dims like "past + 1", and TVM holds the inputs to that."""
    operands = _ARITHMETIC.split(dim.strip())[::2]
    return len(operands) > 1 and all(each.isdecimal() or each in known for each in operands)


def _evaluate(formula: str, sizes: Sizes) -> int:
    first, *rest = _ARITHMETIC.split(formula.strip())
    terms = [int(first) if first.isdecimal() else sizes[first]]
    for operator, operand in zip(rest[::2], rest[1::2], strict=True):
        number = int(operand) if operand.isdecimal() else sizes[operand]
        if operator in "+-":
            terms.append(number if operator == "+" else -number)
        else:
            terms[-1] = terms[-1] * number if operator == "*" else terms[-1] // max(number, 1)
    return max(sum(terms), 0)
