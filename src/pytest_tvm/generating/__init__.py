"""Valid random graphs, each of which follows from a seed and its number."""

import functools
import random
from collections.abc import Collection

import onnx

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.stock.chains import Chain
from pytest_tvm.core.stock.table import STOCK_PASSES
from pytest_tvm.generating.drawing import DRAWERS
from pytest_tvm.generating.drawing.dice import Dice
from pytest_tvm.generating.graphs import (
    Generated,
    UndrawableError,
    draw_for_pass,
    draw_graph,
    versions_of,
)

__all__ = ["Generated", "generate", "generate_for_passes"]


def generate(
    seed: int, number: int, operators: Collection[str], wanted: Collection[str] = ()
) -> Generated:
    """A graph of `operators` that holds one of `wanted`, if any are. It is a pure function."""
    deck = _deck(seed, frozenset(wanted or operators))
    dice = Dice(random.Random(f"{seed} {number}"))
    for place in range(number, number + len(deck)):
        rounds, index = divmod(place, len(deck))
        op, first_turn = deck[index]
        try:
            return draw_graph(dice, op, operators, first_turn + rounds * _turns(op))
        except UndrawableError:  # a converter may be newer than the drawers
            if wanted:
                raise
    names = ", ".join(sorted(wanted or operators))
    raise UsageError(f"No graph can be drawn from {names}. Name standard ONNX operators.")


def generate_for_passes(
    seed: int, number: int, operators: Collection[str], wanted: Collection[str] = ()
) -> Generated:
    """As `generate`, but shaped to set a stock pass off, wherever `wanted` allows that."""
    deck, dice = _chains(seed), Dice(random.Random(f"{seed} {number} passes"))
    op = dice.pick(sorted(wanted)) if wanted else None
    drawn = draw_for_pass(dice, *deck[number % len(deck)], operators, op)
    return drawn or generate(seed, number, operators, wanted)


@functools.lru_cache(4)
def _chains(seed: int) -> list[tuple[str, Chain]]:
    """Each chain with its pass. A pass that has only one gets two turns."""
    deck = [
        (name, chain)
        for name, row in STOCK_PASSES.items()
        for chain in row.chains * (2 if len(row.chains) == 1 else 1)
    ]
    random.Random(seed).shuffle(deck)
    return deck


@functools.lru_cache(4)
def _deck(seed: int, operators: frozenset[str]) -> list[tuple[str, int]]:
    """Operators with the numbers of their turns. Dealing them leaves none out by chance."""
    chance, deck = random.Random(seed), list[tuple[str, int]]()
    for op in filter(versions_of, sorted(operators)):
        first = chance.randrange(1000)
        deck += [(op, first + turn) for turn in range(_turns(op))]
    chance.shuffle(deck)
    return deck


def _turns(op: str) -> int:
    """The more ways there are to use an operator, the more there are to get it wrong."""
    if not onnx.defs.has(op):
        return 3
    schema = onnx.defs.get_schema(op)
    return 2 + (op in DRAWERS) + min(len(schema.attributes) + len(schema.inputs) // 2, 9)
