"""Drawing the operators that add up, multiply or search along axes."""

from pytest_tvm.generating.drawing.draft import require
from pytest_tvm.generating.drawing.inputs import ANY, FLOATS
from pytest_tvm.generating.drawing.node import Node, drawers
from pytest_tvm.models.operators.elementwise import POSITIVE
from pytest_tvm.models.operators.operator import Role

_EQUATIONS = (
    "ij,jk->ik ij->ji ij-> ij->j ii->i ii i,i i,j->ij ij,ij->ij bij,bjk->bik bhid,bhjd->bhij "
    "...ij,...jk->...ik ...ii->...i i...->... ij,jk ji kj,ji ij,j ij,jk,kl->il ijk->kij "
    "...i,...i iJ,Jk->ik Ba ,ij->ij i...j->j...i"
).split()


def _reduce(node: Node) -> None:
    # ONNX does not say how to round the root or the logarithm of an integer, nor what the mean
    # of nothing is. What other reductions give for nothing, it says from opset 18.
    is_real = node.op in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
    role = {"ReduceLogSum": POSITIVE, "ReduceProd": Role(low=-2, high=2.5, integers=(-2, 3))}
    x = node.data(
        least=int(node.op == "ReduceMean" or node.draft.opset < 18),
        among=FLOATS if is_real else None,
        role=role.get(node.op, ANY),
    )
    if x.rank and node.wants("axes", 70):
        node.axes(x.rank)
    elif "noop_with_empty_axes" in node.schema.attributes and node.odd(40):
        node.set("axes", [])


def _cumulate(node: Node) -> None:
    rank = node.data(1).rank
    node.set("axis", node.signed(node.dice.number(0, rank - 1), rank))


def matmul(node: Node) -> None:
    a = node.data(1).shape
    if node.dice.chance(15):
        node.operand(1, a[-1:])
    else:
        batch = node.broadcastable(a[:-2], may_grow=True)[-3:]
        node.operand(1, [*batch, a[-1], node.any_size()])


def _gemm(node: Node) -> None:
    a = node.data(2, 2).shape
    rows, inner = reversed(a) if node.choose("transA", 0, 1) else a
    columns = node.any_size()
    node.operand(1, [columns, inner] if node.choose("transB", 0, 1) else [inner, columns])
    if node.wants("c"):
        node.operand(2, node.broadcastable([rows, columns]))
    node.choose("beta", *((1.0, 0.5, 0.0, -2.0) if node.is_float() else (1, 2, 0)))


def _einsum(node: Node) -> None:
    equation = node.dice.pick(_EQUATIONS)
    terms = [term.replace("...", ".") for term in equation.partition("->")[0].split(",")]
    sizes = {letter: [node.any_size(1)] for letter in dict.fromkeys("".join(terms))}
    sizes["."] = node.any_shape(0, 2, least=1)
    if node.subject:
        require(len(set(terms[0]) - {"."}) == len(terms[0]) == node.subject.rank)
        sizes |= {letter: [size] for letter, size in zip(terms[0], node.subject.shape, strict=True)}
    shapes = [[size for letter in term for size in sizes[letter]] for term in terms]
    node.data(least=1, shape=shapes[0])
    for position, shape in list(enumerate(shapes))[1:]:
        node.operand(position, shape)
    node.set(
        "equation", equation.replace(",", ", ").replace("->", " -> ") if node.odd(15) else equation
    )


DRAWERS = drawers(
    ("ReduceMax ReduceMin ReduceSum ReduceMean ReduceProd ReduceSumSquare", _reduce),
    ("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp", _reduce),
    ("ArgMax ArgMin Hardmax Softmax LogSoftmax", lambda node: node.data(1, least=1)),
    ("CumSum CumProd", _cumulate),
    ("MatMul", matmul),
    ("Gemm", _gemm),
    ("Einsum", _einsum),
)
