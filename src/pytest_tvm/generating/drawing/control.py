"""Drawing the operators on sequences and optionals."""

from onnx import helper

from pytest_tvm.generating.drawing.draft import Value, is_fixed, require
from pytest_tvm.generating.drawing.inputs import ELEMENTS, FLOATS
from pytest_tvm.generating.drawing.node import Node, drawers
from pytest_tvm.generating.drawing.shaping import parts_of

#: Sequences and optionals hold bfloat16 only in their latest versions, if at all.
_HELD = [element for element in ELEMENTS if element != FLOATS[-1]]


def _tensor(node: Node) -> Value:
    subject, node.subject = node.subject, None
    return subject or node.new(node.any_element(_HELD), node.any_shape(1, 3, least=1), fed=90)


def _sequence(node: Node) -> list[Value]:
    """Make the first input a sequence of tensors of one shape. Returns them."""
    first, draft = _tensor(node), node.draft
    items = [first, *(node.new(first.element, first.shape) for _ in range(node.dice.number(0, 2)))]
    if node.odd(20):
        sequence = draft.add("SequenceEmpty", dtype=first.element)
        for item in items:
            sequence = draft.add("SequenceInsert", sequence, item)
    else:
        sequence = draft.add("SequenceConstruct", *items)
    node.put(0, sequence)
    return items


def _at_position(node: Node) -> None:
    items = _sequence(node)
    # Erasing the only item would leave nothing to compare.
    require(node.op != "SequenceErase" or len(items) > 1)
    last = len(items) - 1
    if node.op == "SequenceInsert":
        node.put(1, node.new(items[0].element, items[0].shape))
        last += 1
    if node.wants("position", 70):
        node.set("position", node.dice.number(-len(items), last))


def _construct(node: Node) -> None:
    node.data()
    for position in range(1, node.dice.number(1, 3)):
        node.operand(position, node.any_shape(0, 3))


def _concat(node: Node) -> None:
    node.axis(_sequence(node)[0].rank + node.choose("new_axis", 0, 1))


def _split(node: Node) -> None:
    shape = node.data(1, least=1).shape
    size = shape[node.axis(len(shape))]
    if node.wants("split", 70):
        node.set(
            "split", parts_of(node, size) if node.dice.chance(50) else node.dice.number(1, size)
        )


def _optional(node: Node) -> None:
    node.put(0, _tensor(node))


def _from_optional(node: Node) -> None:
    tensor = _tensor(node)
    if node.op == "OptionalHasElement" and node.dice.chance(40):
        require(is_fixed(*tensor.shape))
        kind = helper.make_tensor_type_proto(tensor.element, tensor.shape)
        node.put(0, node.draft.add("Optional", type=kind))
    elif node.version >= 18 and node.dice.chance(30):
        node.put(0, tensor)
    else:
        node.put(0, node.draft.add("Optional", tensor))


DRAWERS = drawers(
    ("SequenceAt SequenceErase SequenceInsert", _at_position),
    ("SequenceConstruct", _construct),
    ("SequenceEmpty", lambda node: node.choose("dtype", node.any_element(_HELD))),
    ("SequenceLength", _sequence),
    ("ConcatFromSequence", _concat),
    ("SplitToSequence", _split),
    ("Optional", _optional),
    ("OptionalGetElement OptionalHasElement", _from_optional),
)
