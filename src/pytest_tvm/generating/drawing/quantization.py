"""Drawing the operators that go between floats and integer steps."""

import math

from onnx import TensorProto

from pytest_tvm.generating.drawing.draft import Value, in_run, is_fixed, require
from pytest_tvm.generating.drawing.inputs import FLOATS
from pytest_tvm.generating.drawing.node import Node, drawers
from pytest_tvm.generating.drawing.reductions import matmul


def _scale(node: Node, x: Value) -> list[int]:
    """One for the tensor, for each place on an axis, or for each block. Returns its shape."""
    shape: list[int] = []
    node.omit("axis")
    if node.takes("axis") and x.rank and node.dice.chance(50):
        axis = node.axis(x.rank)
        shape = [x.shape[axis]]
        if node.takes("block_size") and node.odd(25):
            require(is_fixed(x.shape[axis]))
            node.set("block_size", 2)
            shape = [*x.shape[:axis], math.ceil(x.shape[axis] / 2), *x.shape[axis + 1 :]]
    node.element(1, FLOATS)
    # Dividing by a power of two is exact, so no last digit can flip a step.
    node.filled(1, lambda run, rng: 2.0 ** rng.integers(-5, 1, in_run(run, shape)), fed=25)
    return shape


def _quantize(node: Node) -> None:
    shape = _scale(node, node.data(least=1, among=FLOATS))
    if node.wants("y_zero_point", 70):
        node.operand(2, shape)
    if node.takes("output_dtype"):
        node.choose("output_dtype", node.element(2))
    if node.odd(15):
        node.choose("precision", TensorProto.FLOAT)


def _dequantize(node: Node) -> None:
    x = node.data(least=1)
    shape = _scale(node, x)
    if x.element != TensorProto.INT32 and node.wants("x_zero_point", 70):
        node.operand(2, shape)
    node.choose("output_dtype", node.element(1), TensorProto.FLOAT)


def _matmul_integer(node: Node) -> None:
    node.spread = node.dice.pick(("usual", "large"))
    if node.subject is None and node.dice.chance(50):  # only a matrix has a zero point per row
        node.subject = node.new(node.element(0), node.any_shape(2, 2), fed=90)
    matmul(node)
    a, b = node.inputs[0], node.inputs[1]
    if node.wants("a_zero_point"):
        node.operand(2, a.shape[:1] if a.rank == 2 and node.odd(50) else [])
    if node.wants("b_zero_point"):
        node.operand(3, b.shape[1:] if b.rank == 2 and node.odd(50) else [])


DRAWERS = drawers(
    ("QuantizeLinear", _quantize),
    ("DequantizeLinear", _dequantize),
    ("DynamicQuantizeLinear", lambda node: node.data(least=1)),
    ("MatMulInteger", _matmul_integer),
)
