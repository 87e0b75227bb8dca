"""Filling in a chain that sets a pass off, with ordinary nodes round it."""

from dataclasses import replace

from onnx import NodeProto

from pytest_tvm.core.stock.chains import Chain, Link, Operands, Repeat
from pytest_tvm.generating.drawing import filled_node
from pytest_tvm.generating.drawing.draft import Draft, MisfitError, Style, Value, require
from pytest_tvm.generating.drawing.inputs import Inputs
from pytest_tvm.generating.drawing.node import Node
from pytest_tvm.generating.forms import COMMON, grow, place

#: A node is drawn again until it has its link's ranks and attributes.
_TRIES = 60


def around_chain(draft: Draft, chain: Chain, wanted: str | None) -> None:
    """A node of `wanted` comes after it, unless the chain has one."""
    dice = draft.dice
    filling = _Filling(draft, place(draft, COMMON, [None]) if dice.chance(25) else None)
    for link in chain:
        filling.add(link)
    if wanted and all(node.op_type != wanted for node in draft.nodes):
        place(draft, [wanted], [*draft.data[-1:] * 5, None])
    grow(draft, COMMON, dice.weighted({0: 5, 1: 3, 2: 1, 4: 1}))


class _Filling:
    """One chain, link by link."""

    def __init__(self, draft: Draft, start: Value | None) -> None:
        self._draft = draft
        self._values = [start]
        self._last: tuple[Link, Node, NodeProto] | None = None

    def add(self, link: Link | Repeat) -> None:
        if isinstance(link, Link):
            main = None if link.main is None else self._values[link.main]
            self._draw(link, main)
            return
        assert self._last
        before, node, proto = self._last
        main = node.inputs[0]
        if link is Repeat.SIBLING:
            self._draw(Link(node.op, operands=before.operands), main)
            return
        if link is Repeat.TWIN:
            main = node.new(main.element, main.shape, node.role(0), fed=90)
        inputs = [main, *(node.inputs.get(at) for at in range(1, len(proto.input)))]
        again = NodeProto(op_type=proto.op_type, attribute=proto.attribute)
        result = self._draft.add_node(again, inputs, len(proto.output))[0]
        self._values.append(result)
        self._draft.data.append(result)

    def _draw(self, link: Link, main: Value | None) -> None:
        draft, style = self._draft, self._draft.style
        second = None if link.second is None else self._values[link.second]
        operators = [op for op in link.operators.split() or COMMON if draft.has(op)]
        require(operators)
        for _ in range(_TRIES):
            with draft.attempt():
                subject = main or (second and _to_multiply(draft, second))
                draft.style = _style_for(link.operands, style)
                try:
                    node = filled_node(draft, draft.dice.pick(operators), subject, second)
                finally:
                    draft.style = style
                _require_fit(node, link)
                result = node.finish()[0]
                require(result.has_shape)
                self._values[0] = self._values[0] or node.inputs.get(0)
                self._values.append(result)
                self._last = link, node, draft.nodes[-1]
                return
        raise MisfitError


def _style_for(operands: Operands, style: Style) -> Style:
    return {
        Operands.FED: replace(style, fed_operands=100),
        Operands.CONSTANT: replace(style, fed_operands=0),
        Operands.ALL_CONSTANT: replace(style, is_constant=True, dims=()),
    }.get(operands, style)


def _require_fit(node: Node, link: Link) -> None:
    require(0 in node.inputs)
    if link.ranks:
        require(sorted(node.inputs) == list(range(len(link.ranks))))
        require(all(rank in (None, node.inputs[at].rank) for at, rank in enumerate(link.ranks)))
    require(all(node.attributes.get(name) == value for name, value in link.attributes.items()))


def _to_multiply(draft: Draft, right: Value) -> Value:
    """A new value that fits on the left of a MatMul."""
    require(right.rank)
    source, inner = Inputs(draft), right.shape[-min(right.rank, 2)]
    batch = source.broadcastable(right.shape[:-2], may_grow=True)[-3:]
    shape = [inner] if draft.dice.chance(15) else [*batch, source.any_size(), inner]
    return source.new(right.element, shape, fed=90)
