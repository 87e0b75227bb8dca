"""Lists of stock passes: as they are spelled, completed and drawn."""

import random
from collections.abc import Iterable

from pytest_tvm.core.errors import did_you_mean
from pytest_tvm.core.stock.table import LEFT_OUT, STOCK_PASSES, Rounding

#: The pipeline that draws a list for each case.
DRAWN = "passes"
Passes = tuple[str, ...]
#: The chance that a pass is drawn. A zoo has few cases, and no model is shaped for a pass.
_BESIDE_A_LEAD, _ALONE = 0.1, 0.4


def parse_passes(text: str) -> Passes:
    """Such as "ConvertLayout+FoldConstant". Raises ValueError for a name that the table lacks."""
    names = text.split("+")
    for name in names:
        if name in LEFT_OUT:
            raise ValueError(
                f"{name} cannot be named as a pipeline: it {LEFT_OUT[name]}. To run it all the "
                "same, call it in a function of yours, and name that as package.module:function"
            )
        if name not in STOCK_PASSES:
            raise ValueError(
                "a pipeline is default, fused, params, tuned, passes, passes of relax.transform "
                f"joined by +, or package.module:function, not {name!r}."
                f"{did_you_mean(name, STOCK_PASSES)}".removesuffix(".")
            )
    return completed(names)


def completed(names: Iterable[str]) -> Passes:
    """With what each pass needs right before it, unless that has run already."""
    done: list[str] = []

    def add(name: str) -> None:
        for needed in STOCK_PASSES[name].needs:
            if needed not in done:
                add(needed)
        done.append(name)

    for name in names:
        add(name)
    return tuple(done)


def draw_passes(seed: int, case_id: str, lead: str | None = None) -> Passes:
    """A list that holds `lead`, the pass for which the model was shaped. It is a pure function."""
    chance = random.Random(f"{seed} {case_id}")
    chosen = [lead] if lead else []
    # float16 would blunt the check of all the others.
    sharp = [n for n, it in STOCK_PASSES.items() if it.chains and it.rounding < Rounding.FLOAT16]
    chosen += [name for name in sharp if chance.random() < (_BESIDE_A_LEAD if lead else _ALONE)]
    for name in chosen:
        chosen += (*STOCK_PASSES[name].needs, *STOCK_PASSES[name].follows)
    places = {
        name: chance.choice(STOCK_PASSES[name].phases) + chance.random()
        for name in dict.fromkeys(chosen or [chance.choice(sharp)])
    }
    return completed(sorted(places, key=places.__getitem__))
