"""Hypothesis strategies for ONNX models: those of --tvm-explore and --tvm-generate."""

import contextlib
import functools
import random
from collections.abc import Collection, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st
from onnx import ModelProto, defs

from pytest_tvm.core.case import ShapeSet
from pytest_tvm.core.errors import suggest
from pytest_tvm.core.jobs import ConvertedOperators
from pytest_tvm.engine import draws
from pytest_tvm.generating.drawing.dice import Dice
from pytest_tvm.generating.graphs import UndrawableError, draw_graph, versions_of
from pytest_tvm.isolation.client import Worker
from pytest_tvm.models.loading import ModelLike, as_proto
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.values import make_value
from pytest_tvm.zoo.settings import parse_range

__all__ = ["graphs", "inputs", "shapes", "sizes"]


def sizes(max_size: int = 257) -> st.SearchStrategy[int]:
    """Sizes for a dim, from 1 to at most 257: small, odd, prime and around vector widths."""
    if max_size < 1:
        raise ValueError(f"max_size must be at least 1, not {max_size}")
    return draws.sizes(max_size)


def shapes(
    model: ModelLike,
    *,
    dims: Mapping[str, int | str] | None = None,
    max_elements: int = draws.MAX_ELEMENTS,
) -> st.SearchStrategy[dict[str, list[int]]]:
    """A shape for each input of a ModelProto, a path or ONNX text.

    `dims` gives some dims a size, or a range such as "0..2048".
    """
    usage = Usage(as_proto(model))
    return draws.shapes(usage, _fixed(usage, dims), max_elements)


def inputs(
    model: ModelLike,
    *,
    dims: Mapping[str, int | str] | None = None,
    max_elements: int = draws.MAX_ELEMENTS,
    nonfinite: bool = False,
) -> st.SearchStrategy[dict[str, Any]]:
    """An array for each input, valid for its use in the graph. `nonfinite` adds NaN and inf."""
    usage = Usage(as_proto(model))
    return st.builds(
        lambda chosen, how: {
            name: make_value(usage, name, chosen, 0, how[name]) for name in chosen
        },
        draws.shapes(usage, _fixed(usage, dims), max_elements),
        draws.patterns(usage, usage.signature.inputs, nonfinite),
    )


def graphs(
    operators: Collection[str] | None = None, *, holding: Collection[str] = (), plain: bool = False
) -> st.SearchStrategy[ModelProto]:
    """Valid models of `operators`, by default all that TVM converts, with one of `holding` in each.

    `plain` keeps to float32, ordinary values and constant settings, as most exported models do.
    """
    allowed = sorted(_converted_by_tvm()) if operators is None else _named("operators", operators)
    wanted = _named("holding", holding) or [op for op in allowed if versions_of(op)]
    if not wanted:
        raise ValueError("operators is empty. Name at least one, or leave it out for all.")
    # The test chooses the inputs, so none of them may be a setting that needs one exact value.
    style = {"feeds_settings": False, "hides_shapes": False}
    if plain:
        style |= {"is_plain": True, "has_empty_tensors": False, "has_nonfinite_values": False}

    def build(op: str, turn: int, source: random.Random) -> ModelProto:
        try:
            return draw_graph(Dice(source), op, allowed, turn, **style).model
        except UndrawableError:
            reject()

    return st.builds(
        build, st.sampled_from(wanted), st.integers(0, 23), st.randoms(use_true_random=False)
    )


@functools.cache
def _converted_by_tvm() -> frozenset[str]:
    """TVM is asked in a process of its own, since it must stay out of pytest's."""
    with contextlib.closing(Worker(Path.cwd(), threads=1)) as worker:
        return worker.run(ConvertedOperators(), Path.cwd(), print).answer()


def _named(argument: str, names: Collection[str]) -> list[str]:
    """As ONNX spells them, and sorted, so that a set gives the same graphs in each process."""
    if isinstance(names, str):
        raise TypeError(f"{argument} takes a list of names, such as [{names!r}].")
    known = {s.name.lower(): s.name for s in defs.get_all_schemas() if versions_of(s.name)}
    for name in names:
        if name.strip().lower() not in known:
            hint = suggest(name, known.values())
            raise ValueError(f"{argument}: {name!r} is no standard ONNX operator.{hint}")
    return sorted({known[name.strip().lower()] for name in names})


def _fixed(usage: Usage, dims: Mapping[str, int | str] | None) -> ShapeSet:
    for name, size in (dims or {}).items():
        if not isinstance(size, str) and (not isinstance(size, Integral) or size < 0):
            raise ValueError(
                f"dims takes one size or range for each dim, and {name!r} has {size!r}."
            )
        if name not in usage.signature.dims:
            raise ValueError(f"The model has no dim {name!r}.{suggest(name, usage.signature.dims)}")
    ranges = {name: parse_range(s) for name, s in (dims or {}).items() if isinstance(s, str)}
    return ShapeSet({n: s for n, s in (dims or {}).items() if not isinstance(s, str)}, {}, ranges)
