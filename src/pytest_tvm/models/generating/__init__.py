"""Valid random graphs, each of which follows from a seed and its number."""

import contextlib
import functools
import random
from collections.abc import Collection

import onnx

from pytest_tvm.core.errors import UsageError
from pytest_tvm.models.generating.graphs import Generated, UndrawableError, draw_graph, versions_of
from pytest_tvm.models.operators.drawing import DRAWERS
from pytest_tvm.models.operators.drawing.dice import Dice

__all__ = ["Generated", "generate"]


def generate(
    seed: int, number: int, operators: Collection[str], wanted: Collection[str] = ()
) -> Generated:
    """A graph of `operators` that holds one of `wanted`, if any are. It is a pure function."""
    deck = _deck(seed, frozenset(wanted or operators))
    dice = Dice(random.Random(f"{seed} {number}"))
    if wanted and deck:
        return draw_graph(dice, deck[number % len(deck)], operators)
    # A converter may be newer than the drawers.
    for turn in range(number, number + len(deck)):
        with contextlib.suppress(UndrawableError):
            return draw_graph(dice, deck[turn % len(deck)], operators)
    names = ", ".join(sorted(wanted or operators))
    raise UsageError(f"No graph can be drawn from {names}. Name standard ONNX operators.")


@functools.lru_cache(4)
def _deck(seed: int, operators: frozenset[str]) -> list[str]:
    """Graphs take turns at the operators, so that none is left out by chance."""
    deck = [op for op in sorted(operators) if versions_of(op) for _ in range(_turns(op))]
    random.Random(seed).shuffle(deck)
    return deck


def _turns(op: str) -> int:
    """The more ways there are to use an operator, the more there are to get it wrong."""
    schema = onnx.defs.get_schema(op, versions_of(op)[-1][-1])
    return 1 + (op in DRAWERS) + min((len(schema.attributes) + len(schema.inputs)) // 2, 6)
