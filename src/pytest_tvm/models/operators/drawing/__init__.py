"""How to draw a valid node of each operator, a family a file.

An operator that is not listed is drawn from its schema alone, as if it were elementwise.
"""

from pytest_tvm.models.operators.drawing import (
    control,
    elementwise,
    indexing,
    layers,
    quantization,
    reductions,
    resampling,
    shaping,
)
from pytest_tvm.models.operators.drawing.draft import Draft, Value, require
from pytest_tvm.models.operators.drawing.node import Node

_FAMILIES = (control, elementwise, indexing, layers, quantization, reductions, resampling, shaping)
DRAWERS = {name: drawer for family in _FAMILIES for name, drawer in family.DRAWERS.items()}


def draw_node(draft: Draft, op: str, subject: Value | None = None) -> list[Value]:
    """Add a node that works on `subject`, or on new inputs. Raises MisfitError if it cannot."""
    require(draft.has(op))
    node = Node(draft, op, subject)
    DRAWERS.get(op, elementwise.from_schema)(node)
    return node.finish()
