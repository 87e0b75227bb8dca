"""The forms of graph that are drawn around one operator."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, helper

from pytest_tvm.generating.drawing import draw_node
from pytest_tvm.generating.drawing.draft import (
    Draft,
    MisfitError,
    Value,
    is_same,
    require,
    tensor_types,
)
from pytest_tvm.generating.drawing.inputs import ELEMENTS, Inputs
from pytest_tvm.generating.drawing.node import Node
from pytest_tvm.generating.drawing.sizes import computed_size

#: What real networks are made of, and so what fusion and the other passes look for.
COMMON = (
    "Add Add Add Mul Mul Sub Div Relu Sigmoid Tanh Erf Sqrt Neg Clip Where Max MatMul MatMul Gemm "
    "Conv Conv BatchNormalization LayerNormalization Softmax ReduceMean ReduceSum ReduceMax "
    "MaxPool AveragePool Reshape Reshape Transpose Transpose Concat Split Slice Gather Unsqueeze "
    "Squeeze Flatten Expand Pad Cast"
).split()
_ON_SIZES = (
    "Add Sub Mul Div Mod Neg Abs Min Max Equal Less Where Cast CastLike Gather Slice Concat "
    "Squeeze Unsqueeze Reshape ReduceProd Shape Identity Expand"
).split()
_TAKE_SIZES = "Reshape Expand ConstantOfShape Range Slice Tile Resize Trilu".split()
_TRIES = 12


def single(draft: Draft, op: str) -> None:
    place(draft, [op], [None])


def sweep(draft: Draft, op: str) -> None:
    """Unconnected nodes of one operator: at least one for each dtype that it takes."""
    elements: list[int] = [TensorProto.FLOAT]
    if draft.has(op):
        node = Node(draft, op)
        taken = {
            e for each in node.schema.type_constraints for e in node.allowed(each.type_param_str)
        }
        # TVM fails on bfloat16 in so many ways that it would hide the others.
        elements = [e for e in ELEMENTS if e in taken and e != TensorProto.BFLOAT16] or elements
    for element in (draft.dice.shuffled(elements) * 3)[: max(len(elements), 3)]:
        draft.favourite = element
        with draft.attempt():
            single(draft, op)
    require(draft.nodes)


def chain(draft: Draft, op: str) -> None:
    """A few nodes of any operator, so that each converter meets the results of the others."""
    anything = [each for each in sorted(draft.operators) if draft.has(each)]
    _around(draft, op, anything, draft.dice.number(1, 3))


def network(draft: Draft, op: str) -> None:
    """Up to about 20 common nodes that fork and join."""
    _around(draft, op, COMMON, draft.dice.number(3, 14))


def shape_arithmetic(draft: Draft, op: str) -> None:
    """Sizes are read from a tensor, worked on, and used as a shape."""
    x = _any_tensor(draft)
    if draft.dice.chance(50):
        sizes = computed_size(draft, draft.dice.pick(x.shape))
        draft.data.append(sizes)
    else:
        sizes = place(draft, ["Shape"], [x])
    grow(draft, _ON_SIZES, draft.dice.number(0, 3), sizes)
    place(draft, [op], [x, x, None])
    if op not in _TAKE_SIZES:
        place(draft, _TAKE_SIZES, [x])
    grow(draft, COMMON, draft.dice.number(0, 2))


def branches(draft: Draft, op: str) -> None:
    """An If with the operator in one branch, and perhaps another If."""
    x = _any_tensor(draft)
    _if(draft, x, op, may_nest=True)
    grow(draft, COMMON, draft.dice.number(0, 2))


def _any_tensor(draft: Draft) -> Value:
    source = Inputs(draft)
    return source.new(TensorProto.FLOAT, source.any_shape(1, 4, least=1), fed=100)


def place(draft: Draft, ops: Sequence[str], subjects: Sequence[Value | None]) -> Value:
    """A node of one of the operators, on one of the subjects. Returns its first result."""
    require(ops)
    for _ in range(_TRIES):
        with draft.attempt():
            return draw_node(draft, draft.dice.pick(ops), draft.dice.pick(subjects))[0]
    raise MisfitError


def grow(draft: Draft, ops: Sequence[str], count: int, start: Value | None = None) -> None:
    """Each node works on the latest result, or forks off an earlier one."""
    first = draft.data.index(start) if start in draft.data else 0
    for _ in range(count):
        results = [each for each in draft.data[first:] if each in draft.results or each is start]
        with draft.attempt():
            require(draft.data)
            forks = results and draft.dice.chance(25)
            place(draft, ops, results[-4:] if forks else draft.data[-1:])


def _around(draft: Draft, op: str, others: Sequence[str], count: int) -> None:
    before = draft.dice.number(0, count)
    if before:
        place(draft, others, [None])
        grow(draft, others, before - 1)
    result = place(draft, [op], [*draft.data[-1:] * 5, None])
    if not result.has_shape and result.element and draft.dice.chance(70):
        # Only the data decides its shape, which the next converter must cope with.
        follower = draft.dice.pick(("Identity", "Shape", "Size", "Abs", "Transpose", "Flatten"))
        draft.add(follower, result)
    grow(draft, others, count - before)


def _condition(draft: Draft, x: Value) -> Value:
    """True in one run and false in the other, unless it is constant or follows from the data."""
    dice = draft.dice
    kind = dice.weighted({"fed": 4, "size": 2, "data": 2, "constant": 1})
    if kind == "fed":
        shape = [1] if dice.chance(25) else []
        return draft.fed([np.full(shape, each) for each in (True, False)])
    if kind == "constant":
        return draft.constant(dice.chance(50))
    if kind == "size":
        size = dice.pick(x.shape)
        return draft.add("Equal", computed_size(draft, size), draft.constant(int(size)))
    total = draft.add("ReduceSum", x, keepdims=0)
    return draft.add("Greater", total, draft.constant(0.005, np.float32))


def _if(draft: Draft, x: Value, op: str, *, may_nest: bool) -> Value:
    require(draft.has("If"))
    dice, condition = draft.dice, _condition(draft, x)

    def main_branch() -> Value:
        if may_nest and dice.chance(15):
            return _if(draft, x, op, may_nest=False)
        return place(draft, COMMON if op == "If" else [op], [x, x, None])

    one, result = _branch(draft, main_branch)

    def other_branch() -> Value:
        # Before opset 11, both branches must give the same shape.
        if draft.opset >= 11 and dice.chance(30):
            return draft.add("Cast", place(draft, COMMON, [x]), to=result.element)
        if is_same(x.shape, result.shape) and x.element == result.element:
            return draft.add(dice.pick(("Neg", "Identity", "Relu")), x)
        return draft.add("Identity", Inputs(draft).new(result.element, result.shape))

    other, alternative = _branch(draft, other_branch)
    types = tensor_types(result.element, result.shape)
    if not is_same(result.shape, alternative.shape):
        require(result.rank == alternative.rank)
        types = [helper.make_tensor_type_proto(result.element, [None] * result.rank)] * 2
    outputs: list[list[TypeProto]] = [types]
    if dice.chance(20):
        for body, name in ((one, "Abs"), (other, "Neg")):
            extra, _ = _branch(draft, lambda name=name: draft.add(name, x))  # type: ignore[misc]
            body.MergeFrom(extra)
        outputs.append(tensor_types(x.element, x.shape))
    then_branch, else_branch = dice.shuffled([one, other])
    node = helper.make_node("If", [], [], then_branch=then_branch, else_branch=else_branch)
    results = draft.add_node(node, [condition], outputs)
    draft.data += [each for each in results if each.has_shape]
    return results[0]


def _branch(draft: Draft, fill: Callable[[], Value]) -> tuple[GraphProto, Value]:
    """The nodes that `fill` adds become a body, and are out of reach for later nodes."""
    nodes, data = len(draft.nodes), len(draft.data)
    result = fill()
    require(result.has_shape)
    declared = helper.make_tensor_value_info(result.name, result.element, [None] * result.rank)
    body = helper.make_graph(draft.nodes[nodes:], "branch", [], [declared])
    del draft.nodes[nodes:], draft.data[data:]
    return body, result
