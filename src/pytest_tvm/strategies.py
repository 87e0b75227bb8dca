"""Hypothesis strategies for ONNX models: the ones that --tvm-explore uses."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from hypothesis import strategies as st

from pytest_tvm.core.case import ShapeSet
from pytest_tvm.core.errors import suggest
from pytest_tvm.engine import draws
from pytest_tvm.models.loading import ModelLike, as_proto
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.values import make_value

__all__ = ["inputs", "shapes", "sizes"]


def sizes(max_size: int = 257) -> st.SearchStrategy[int]:
    """Sizes for a dim, from 1 to at most 257: small, odd, prime and around vector widths."""
    if max_size < 1:
        raise ValueError(f"max_size must be at least 1, not {max_size}")
    return draws.sizes(max_size)


def shapes(
    model: ModelLike,
    *,
    dims: Mapping[str, int] | None = None,
    max_elements: int = draws.MAX_ELEMENTS,
) -> st.SearchStrategy[dict[str, list[int]]]:
    """A shape for each input of a ModelProto, a path or ONNX text. `dims` fixes some sizes."""
    usage = Usage(as_proto(model))
    return draws.shapes(usage, _fixed(usage, dims), max_elements)


def inputs(
    model: ModelLike,
    *,
    dims: Mapping[str, int] | None = None,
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


def _fixed(usage: Usage, dims: Mapping[str, int] | None) -> ShapeSet:
    for name, size in (dims or {}).items():
        if not isinstance(size, Integral) or size < 0:
            raise ValueError(f"dims takes one size for each dim, and {name!r} has {size!r}.")
        if name not in usage.signature.dims:
            raise ValueError(f"The model has no dim {name!r}.{suggest(name, usage.signature.dims)}")
    return ShapeSet(dict(dims or {}))
