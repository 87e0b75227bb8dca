"""Operators that make tensors, or rearrange them without arithmetic."""

import math
from dataclasses import replace

from pytest_tvm.models.operators.elementwise import NONZERO
from pytest_tvm.models.operators.operator import NodeView, Operator, Role, Rounding, table

#: Small, since they multiply the size of the result.
SIZES = Role(low=1, high=4)
_MOVES = Operator(hands_on="first")
_PLUMBING = replace(_MOVES, is_plumbing=True)


def _new_shape(view: NodeView) -> Role:
    return Role("reshape", total=math.prod(view.shape(0)))


def _parts(view: NodeView) -> Role:
    return Role("split", total=view.size_along(view.attributes.get("axis", 0)))


def _diagonal(view: NodeView) -> Role:
    """One that crosses the matrix, so that neither all nor nothing is blanked."""
    rows, columns = view.size_along(-2), view.size_along(-1)
    return Role(low=min(2 - rows, 0), high=max(columns - 1, 1))


OPERATORS = table(
    ("Constant Shape Size", Operator(is_plumbing=True)),
    ("Identity Squeeze Unsqueeze", _PLUMBING),
    ("Concat", replace(_PLUMBING, hands_on="all")),
    # An empty slice would test nothing.
    (
        "Slice",
        replace(_PLUMBING, roles={1: Role(low=0, high=2), 2: Role(low=2, high=10), 4: NONZERO}),
    ),
    ("Flatten Transpose", _MOVES),
    ("Reshape", replace(_MOVES, roles={1: _new_shape})),
    ("Split", replace(_MOVES, roles={1: _parts})),
    ("SplitToSequence", Operator(roles={1: _parts})),
    ("Expand Tile", replace(_MOVES, roles={1: SIZES})),
    ("Pad", Operator(roles={1: SIZES})),
    ("Trilu", Operator(roles={1: _diagonal})),
    ("ConstantOfShape", Operator(roles={0: SIZES})),
    ("CenterCropPad DepthToSpace EyeLike SpaceToDepth Pack Unpack", Operator()),
    # One may multiply the step, and another add it again and again.
    (
        "Range",
        Operator(Rounding.NONLINEAR, terms=lambda view, out: out[0], roles={1: SIZES, 2: NONZERO}),
    ),
    ("BlackmanWindow HammingWindow HannWindow MelWeightMatrix", Operator(Rounding.FUNCTION)),
)
