"""The Hypothesis strategies behind --tvm-explore and `pytest_tvm.strategies`."""

import math
from collections.abc import Collection

from hypothesis import strategies as st

from pytest_tvm.core.case import InputSetting, Pattern, Shapes, ShapeSet
from pytest_tvm.models.compare import is_float
from pytest_tvm.models.gauge import held_constants
from pytest_tvm.models.sizes import ShapeSpace, Sizes
from pytest_tvm.models.usage import Usage

#: Every small size, then primes and the neighbours of vector widths.
_NEAR_WIDTHS = [width + step for width in (32, 48, 64, 128, 256) for step in (-1, 0, 1)]
SIZES = sorted([*range(1, 18), 19, 23, 29, 37, 97, *_NEAR_WIDTHS])
MAX_ELEMENTS = 2**20
#: Attention grows with the square of a dim, so the product of the dims has a bound of its own.
_MAX_PRODUCT, _MAX_PRODUCT_FOR_IMAGES = 2**11, 2**16
_SCALES = (1.0, 10.0, 0.1, 100.0, 1e-3, 1e4, 1e-6)
_PATTERNS: tuple[Pattern, ...] = ("zeros", "ones", "ties", "random", "random", "edges")
_UNSCALED = ("zeros", "edges")


def sizes(max_size: int) -> st.SearchStrategy[int]:
    allowed = [size for size in SIZES if size <= max_size] or [1]
    return st.one_of(st.sampled_from(allowed[:8]), st.sampled_from(allowed))


def shapes(usage: Usage, fixed: ShapeSet, max_elements: int) -> st.SearchStrategy[Shapes]:
    """Sizes also come from the ends of each range, and from round the graph's constants."""
    edges = {number + step for number in held_constants(usage.model) for step in (-1, 0, 1)}
    most = _MAX_PRODUCT_FOR_IMAGES if usage.convolutions else _MAX_PRODUCT
    space = ShapeSpace(usage, fixed)
    return _sizes_of_dims(space, edges, most, max_elements).filter(space.allows).map(space.shapes)


@st.composite
def _sizes_of_dims(
    draw: st.DrawFn, space: ShapeSpace, edges: set[int], most: int, max_elements: int
) -> Sizes:
    chosen = {dim: space.nearest(dim, 1) for dim in space.free}
    most *= math.prod(size or 1 for size in set(chosen.values()))
    for index, dim in enumerate(space.free):

        def fits(size: int, dim: str = dim) -> bool:
            trial = chosen | {dim: size}
            elements = sum(map(math.prod, space.shapes(trial).values()))
            is_modest = elements <= max_elements and math.prod(set(trial.values()) - {0}) <= most
            return is_modest and space.nearest(dim, size) == size

        wanted = space.ranges.get(dim)
        ends = {wanted.low, wanted.high or wanted.low} if wanted else set()
        usual = [size + max(chosen[dim] - 1, 0) for size in SIZES]
        allowed = list(filter(fits, usual)) or [chosen[dim]]
        pools = allowed[:8], allowed, sorted(filter(fits, edges | ends))
        fresh = st.one_of(*(st.sampled_from(pool) for pool in pools if pool))
        earlier = [size for size in dict.fromkeys(list(chosen.values())[:index]) if fits(size)]
        chosen[dim] = draw(st.one_of(fresh, st.sampled_from(earlier)) if earlier else fresh)
    return chosen


@st.composite
def patterns(
    draw: st.DrawFn, usage: Usage, names: Collection[str], nonfinite: bool
) -> dict[str, InputSetting]:
    settings = {}
    for name in names:
        dtype = usage.signature.inputs[name].dtype
        is_real = dtype is not None and is_float(dtype)
        extra: tuple[Pattern, ...] = ("nonfinite",) if nonfinite and is_real else ()
        pattern = draw(st.sampled_from(_PATTERNS + extra))
        scale = draw(st.sampled_from(_SCALES)) if is_real and pattern not in _UNSCALED else 1.0
        settings[name] = InputSetting(pattern=pattern, scale=scale, seed=draw(st.integers(0, 9999)))
    return settings
