"""Operators that read or write at places that an input names."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pytest_tvm.models.operators.operator import Landmark, NodeView, Operator, Role, Rounding, table
from pytest_tvm.models.operators.shaping import SIZES


def index_into(default_axis: int) -> Callable[[NodeView], Role]:
    def role(view: NodeView) -> Role:
        size = view.size_along(view.attributes.get("axis", default_axis))
        return Role(low=0, high=size, is_index=True)

    return role


def _from_either_end(view: NodeView) -> Role:
    return replace(index_into(0)(view), counts_from_end=True)


def _hot_place(view: NodeView) -> Role:
    return Role(low=0, high=view.scalar(1) or 2, counts_from_end=True)


def _indexed_axes(view: NodeView) -> list[int]:
    """The sizes of the axes that one row of GatherND's or ScatterND's indices names."""
    data = view.shape(0) or [2]
    return data[view.attributes.get("batch_dims", 0) :][: (view.shape(1) or [len(data)])[-1]]


def _places(view: NodeView) -> Role:
    return Role(
        low=0, high=min(_indexed_axes(view), default=1), is_index=True, counts_from_end=True
    )


def _distinct_places(view: NodeView) -> Role:
    places = tuple(_indexed_axes(view)) if _overwrites(view) else None
    return replace(_places(view), distinct_places=places)


def _distinct_indices(view: NodeView) -> Role:
    axis = view.attributes.get("axis", 0) if _overwrites(view) else None
    return replace(_from_either_end(view), distinct_along=axis)


def _overwrites(view: NodeView) -> bool:
    return view.attributes.get("reduction", b"none") == b"none"  # type: ignore[no-any-return]


def _repeats_a_place(view: NodeView) -> str | None:
    indices = view.value(1)
    if indices is None or not indices.size or not _overwrites(view):
        return None
    if view.node.op_type == "ScatterND":
        rows = indices.reshape(-1, indices.shape[-1]) % _indexed_axes(view)
        repeats = len(np.unique(rows, axis=0)) < len(rows)
    else:
        axis = view.attributes.get("axis", 0)
        ordered = np.sort(indices % view.size_along(axis), axis)
        repeats = not np.diff(ordered, axis=axis).all()
    return "one place is written twice" if repeats else None


def _count_along(attribute: str, default_axis: int) -> Callable[[NodeView], Role]:
    return lambda view: Role(
        low=1, high=view.size_along(view.attributes.get(attribute, default_axis)) + 1
    )


# With a reduction, a scatter adds up what lands in one place.
_SCATTER = Operator(
    Rounding.LINEAR,
    terms=lambda view, output: max(view.shape(1), default=1),
    undefined=_repeats_a_place,
)

OPERATORS = table(
    ("Gather", Operator(roles={1: _from_either_end}, hands_on="first", is_plumbing=True)),
    ("GatherElements", Operator(roles={1: _from_either_end}, hands_on="first")),
    ("GatherND", Operator(roles={1: _places}, hands_on="first")),
    ("Scatter ScatterElements", replace(_SCATTER, roles={1: _distinct_indices})),
    ("ScatterND", replace(_SCATTER, roles={1: _distinct_places})),
    ("OneHot", Operator(roles={0: _hot_place, 1: SIZES})),
    ("TopK", Operator(roles={1: _count_along("axis", -1)}, hides_nan=True, has_rule_for_ties=True)),
    ("ReverseSequence", Operator(roles={1: _count_along("time_axis", 0)})),
    ("Compress TensorScatter", Operator()),
    ("NonZero", Operator(landmarks=lambda view, position: [Landmark(0)])),
    ("Unique", Operator(has_rule_for_ties=True)),
)
