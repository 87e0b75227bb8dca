"""How to draw a valid node of each operator, a family a file.

An operator that is not listed is drawn from its schema alone, as if it were elementwise.
"""

from pytest_tvm.generating.drawing import (
    contrib,
    control,
    elementwise,
    indexing,
    layers,
    quantization,
    reductions,
    resampling,
    shaping,
)
from pytest_tvm.generating.drawing.draft import Draft, Value, require
from pytest_tvm.generating.drawing.inputs import Inputs
from pytest_tvm.generating.drawing.node import Node

_FAMILIES = (control, elementwise, indexing, layers, quantization, reductions, resampling, shaping)
DRAWERS = {name: drawer for family in _FAMILIES for name, drawer in family.DRAWERS.items()}


def draw_node(draft: Draft, op: str, subject: Value | None = None) -> list[Value]:
    """Add a node that works on `subject`, or on new inputs. Raises MisfitError if it cannot."""
    if op in contrib.DRAWERS and (not draft.has(op) or draft.dice.chance(50)):
        require(op in draft.operators and subject is None)
        return contrib.DRAWERS[op](Inputs(draft), op)
    return filled_node(draft, op, subject).finish()


def filled_node(draft: Draft, op: str, subject: Value | None, partner: Value | None = None) -> Node:
    """A node of a standard operator, which is not yet added."""
    require(draft.has(op))
    node = Node(draft, op, subject, partner)
    DRAWERS.get(op, elementwise.from_schema)(node)
    return node
