"""Sizes as polynomials in the symbolic dims.

The work on each size is bounded, by counts and not by time. A node whose sizes would pass a
bound stays as it is, and a proof that would take too long counts as not found.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import sympy

#: An int, or a sympy polynomial that is not constant.
Size = Any
#: Exporters write "to the end" as a number at least this large. No dim reaches it.
ENDLESS = 2**31 - 1
#: The number of elements in a tensor of rank 8 has that degree.
_MOST_DEGREE, _MOST_TERMS, _MOST_NESTING, _MOST_PROOF_STEPS = 8, 256, 48, 64


class NotKnownError(Exception):
    """Too little is known of a node's sizes, or they are too intricate. The node stays as it is."""


class Recipe(NamedTuple):
    """How to compute a symbol that stands for what no polynomial can say."""

    op: Literal["Div", "Mod", "Max", "Min", "Broadcast"]
    left: Size
    right: Size


def plain(size: Size) -> Size:
    """One spelling for each value, so that equal sizes compare equal."""
    if not isinstance(size, sympy.Expr):
        return size
    degree, terms = _growth(size)
    if degree > _MOST_DEGREE or terms > _MOST_TERMS:
        raise NotKnownError
    size = sympy.expand(size)
    return int(size) if size.is_Integer else size


def _growth(size: Size) -> tuple[int, int]:
    """Upper bounds on the degree and the number of terms, without multiplying anything out."""
    if size.is_Atom:
        return int(size.is_Symbol), 1
    if size.is_Pow:
        (degree, terms), times = _growth(size.base), abs(int(size.exp))
        return degree * times, math.comb(terms + times - 1, times)
    degrees, counts = zip(*map(_growth, size.args), strict=True)
    return (max(degrees), sum(counts)) if size.is_Add else (sum(degrees), math.prod(counts))


def is_fixed(size: Size) -> bool:
    return isinstance(size, int)


def is_whole(size: Size) -> bool:
    """Whether it is an integer whatever its symbols are."""
    return bool(sympy.fraction(sympy.together(size))[1] == 1)


class Algebra:
    """Makes symbols, and proves what it can about them. A dim may be 0."""

    def __init__(self) -> None:
        self.recipes: dict[Size, Recipe] = {}
        #: Each size that is the length of some axis, with the first such tensor and axis.
        self.places: dict[Size, tuple[str, int]] = {}
        #: The least that a symbol can be: where an axis is 2n - 1 long, n is at least 1.
        self.least: dict[Size, int] = {}
        #: For a length that came of broadcasting: those that went in. Each equals it, or is 1.
        self.broadcast_from: dict[Size, set[Size]] = {}
        #: Each two different sizes that were broadcast against each other.
        self.meetings: list[tuple[Size, Size]] = []
        self._symbols: dict[object, Size] = {}
        self._usual: dict[Size, Size] = {}
        self._unexplained: set[Size] = set()
        #: For each symbol with a recipe, how many recipes lie on the longest way down from it.
        self._nesting: dict[Size, int] = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """For a body, whose tensors are not seen outside it, and which may never run."""
        outer = self.places, self.least, self.meetings
        self.places, self.least, self.meetings = dict(self.places), dict(self.least), []
        yield
        self.places, self.least, self.meetings = outer

    def place(self, size: Size, tensor: str, axis: int) -> None:
        """Learns that the size is the length of that axis."""
        self.places.setdefault(size, (tensor, axis))
        offset, rest = size.as_coeff_Add()
        factor, symbol = rest.as_coeff_Mul()
        if offset < 0 < factor and symbol.is_Symbol:
            self.least[symbol] = max(self.least.get(symbol, 0), int(-(offset // factor)))

    def symbol(self, key: object) -> Size:
        return self._symbols.setdefault(key, sympy.Symbol(f"s{len(self._symbols)}"))

    def unknown(self, usual: Size = None) -> Size:
        """A length that only its tensor can tell. A Slice has its `usual` one unless it clamps."""
        symbol = self.symbol(object())
        if usual is None:
            self._unexplained.add(symbol)
        else:
            self._usual[symbol] = self.usual(usual)
        return symbol

    def usual(self, size: Size) -> Size:
        return size if is_fixed(size) else plain(size.xreplace(self._usual))

    def is_explained(self, size: Size) -> bool:
        """Whether it usually follows from the inputs' dims in a known way."""
        return is_fixed(usual := self.usual(size)) or not usual.free_symbols & self._unexplained

    def at_most(self, small: Size, large: Size) -> bool:
        """True only if it holds at all sizes."""
        if is_fixed(small) != is_fixed(large):
            fixed, sign = (small, -1) if is_fixed(small) else (large, 1)
            if abs(fixed) >= ENDLESS:
                return bool(sign * fixed > 0)
        return _Proof(self).is_natural(plain(large - small))

    def quotient(self, top: Size, bottom: Size, *, is_natural: bool = False) -> Size:
        """Rounded towards zero. `is_natural` vouches that `top` is not negative."""
        if bottom == 1 and is_whole(top):
            return plain(top)
        if is_whole(exact := sympy.cancel(sympy.sympify(top) / bottom)):
            return plain(exact)
        if is_fixed(bottom) and bottom > 0 and (is_natural or self.at_most(0, top)):
            offset, rest = sympy.sympify(top).as_coeff_Add()
            if is_whole(rest / bottom):
                return plain(rest / bottom + offset // bottom)
        return self._made_by(Recipe("Div", top, bottom))

    def remainder(self, top: Size, bottom: Size) -> Size:
        """With the sign of `bottom`, as in Python."""
        offset, rest = sympy.sympify(top).as_coeff_Add()
        if is_fixed(bottom) and is_whole(rest / bottom):
            return int(offset) % bottom
        return self._made_by(Recipe("Mod", top, bottom))

    def maximum(self, one: Size, other: Size) -> Size:
        if self.at_most(other, one):
            return one
        return other if self.at_most(one, other) else self._unordered("Max", one, other)

    def minimum(self, one: Size, other: Size) -> Size:
        if self.at_most(one, other):
            return one
        return other if self.at_most(other, one) else self._unordered("Min", one, other)

    def broadcast(self, one: Size, other: Size) -> Size:
        """The one that is not 1. That is not the larger one, if the other is 0."""
        return self._unordered("Broadcast", one, other)

    def _unordered(self, op: Literal["Max", "Min", "Broadcast"], *sizes: Size) -> Size:
        return self._made_by(Recipe(op, *sorted(sizes, key=str)))

    def _made_by(self, recipe: Recipe) -> Size:
        parts = sympy.Tuple(recipe.left, recipe.right).free_symbols
        nesting = 1 + max((self._nesting.get(each, 0) for each in parts), default=0)
        if nesting > _MOST_NESTING:
            raise NotKnownError
        symbol = self.symbol(recipe)
        self.recipes[symbol], self._nesting[symbol] = recipe, nesting
        if not (self.is_explained(recipe.left) and self.is_explained(recipe.right)):
            self._unexplained.add(symbol)
        return symbol


class _Proof:
    """One search for why a size cannot be negative. It looks at each size once."""

    def __init__(self, algebra: Algebra) -> None:
        self._places = algebra.places
        self._least = algebra.least
        self._recipes = algebra.recipes
        self._proven: dict[Size, bool] = {}

    def is_natural(self, size: Size) -> bool:
        if is_fixed(size) or size.is_number:
            return bool(size >= 0)
        if size not in self._proven and len(self._proven) < _MOST_PROOF_STEPS:
            self._proven[size] = False
            self._proven[size] = self._follows(size)
        return self._proven.get(size, False)

    def _follows(self, size: Size) -> bool:
        if size in self._places:
            return True
        above_least = {each: each + self._least.get(each, 0) for each in size.free_symbols}
        factors = sympy.expand(size.xreplace(above_least)).as_coefficients_dict().values()
        if min(factors) >= 0 and all(map(self._is_natural_symbol, size.free_symbols)):
            return True
        terms = size.as_coefficients_dict()
        # Put a bound in a symbol's place: Max(a, b) - a is at least a - a.
        return any(
            self.is_natural(plain(size + factor * (bound - term)))
            for term, factor in terms.items()
            if term in self._recipes
            for bound in self._bounds(self._recipes[term], from_below=bool(factor > 0))
        )

    def _is_natural_symbol(self, symbol: Size) -> bool:
        if symbol in self._places or symbol not in self._recipes:
            return True
        op, *sides = self._recipes[symbol]
        left, right = map(self.is_natural, sides)
        return {"Max": left or right, "Mod": right}.get(op, left and right)

    def _bounds(self, recipe: Recipe, *, from_below: bool) -> list[Size]:
        op, left, right = recipe
        if op in ("Max", "Min"):
            return [left, right] if from_below == (op == "Max") else []
        if from_below or op == "Broadcast" or not (is_fixed(right) and right > 0):
            return []
        return [right - 1] if op == "Mod" else [left / right] * self.is_natural(left)
