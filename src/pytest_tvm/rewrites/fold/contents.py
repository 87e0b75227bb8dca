"""The elements of a node's results, where they follow from constants and dims alone."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.models.graph import attributes_of
from pytest_tvm.rewrites.evaluation import evaluated
from pytest_tvm.rewrites.fold.algebra import Algebra, NotKnownError, Size, is_fixed, is_whole, plain
from pytest_tvm.rewrites.fold.tensors import Tensor

#: Operators that only move elements about, with the inputs whose elements they move.
_MOVED = dict.fromkeys(
    "Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze".split(),
    slice(1),
) | {"Concat": slice(None), "Where": slice(1, 3), "ScatterND": slice(0, 3, 2)}
#: The rest of what exporters compute sizes, positions and masks with.
_COMPUTED = frozenset(
    """Abs Add And Cast CastLike Ceil ConstantOfShape CumSum Div Equal Floor GatherElements GatherND
    Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg NonZero Not Or Pad Pow Range
    Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Sign Sqrt Sub Trilu Xor""".split()
)
_HOLD_SIZES = (TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE)
_MOST_SIZES = 64
#: A float such as 0.25 scales a size exactly. One such as 0.7 rounds, so it is left alone.
_FINEST_STEP = 1024

Array = NDArray[Any]


def contents_of(
    node: NodeProto, inputs: list[Tensor], outputs: list[Tensor], opset: int, algebra: Algebra
) -> list[Array] | None:
    """None, or NotKnownError, if they do not. `inputs` leaves out those that the node omits."""
    op = node.op_type
    if op in ("Shape", "Size") and (dims := inputs[0].dims) is not None:
        given: dict[str, Any] = attributes_of(node)
        sizes = dims[given.get("start", 0) : given.get("end")]
        return [_array(sizes if op == "Shape" else plain(math.prod(dims)), outputs[0])]
    if any(each.content is None for each in inputs) or not (op in _MOVED or op in _COMPUTED):
        return None
    # These two are no larger than their inputs suggest, but inference cannot always tell.
    if not all(each.element and (each.is_small or op == "NonZero") for each in outputs):
        return None
    if all(each.is_constant for each in inputs):
        results = _evaluated(node, {each.name: each.content for each in inputs}, opset)
        return [each.astype(out.dtype) for each, out in zip(results, outputs, strict=True)]
    if any(math.prod(each.shape) > _MOST_SIZES for each in (*inputs, *outputs)):
        return None
    if op in _MOVED:
        results = _moved(node, inputs, opset)
    else:
        results = [_Arithmetic(node, outputs[0], algebra).result(inputs)]
    return [_array(each, out) for each, out in zip(results, outputs, strict=True)]


def _evaluated(node: NodeProto, feed: dict[str, Any], opset: int) -> list[Array]:
    try:
        return evaluated(node, feed, opset)
    except RewriteError:  # which is for the model to raise when it runs
        raise NotKnownError from None


def _moved(node: NodeProto, inputs: list[Tensor], opset: int) -> list[Array]:
    """Runs the node on the elements' numbers in a list, then looks them up."""
    moved = set(node.input[_MOVED[node.op_type]])
    elements: list[Size] = []
    feed = {}
    for index, name in enumerate(node.input):
        each = next((each for each in inputs if each.name == name), None)
        if each and index in range(len(node.input))[_MOVED[node.op_type]]:
            feed[name] = len(elements) + np.arange(math.prod(each.shape)).reshape(each.shape)
            elements += _sizes_in(each).ravel().tolist()
        elif each and each.is_constant and name not in moved:
            feed[name] = np.asarray(each.content)
        elif each:
            raise NotKnownError
    if attributes_of(node).get("reduction", b"none") != b"none":
        raise NotKnownError
    table = np.array(elements, object)
    return [np.asarray(table[each], object) for each in _evaluated(node, feed, opset)]


def _sizes_in(tensor: Tensor) -> Array:
    def exact(number: Size) -> Size:
        if not isinstance(number, float):
            return number
        if not (number * _FINEST_STEP).is_integer():
            raise NotKnownError
        return plain(sympy.Rational(number))

    return np.array(list(map(exact, tensor.items or [])), object).reshape(tensor.shape)


def _array(sizes: Any, like: Tensor) -> Array:
    array = np.array(sizes, object)
    is_constant = all(not getattr(each, "free_symbols", None) for each in array.flat)
    return array.astype(like.dtype if like.element else np.int64) if is_constant else array


class _Arithmetic:
    """One node that computes with sizes, element by element."""

    def __init__(self, node: NodeProto, output: Tensor, algebra: Algebra) -> None:
        self._node = node
        self._output = output
        self._algebra = algebra

    def result(self, inputs: list[Tensor]) -> Array:
        op, algebra = self._node.op_type, self._algebra
        arrays = list(map(_sizes_in, inputs))
        if op == "ReduceProd" and math.prod(self._output.shape) == 1:
            return np.full(self._output.shape, plain(math.prod(arrays[0].flat)), object)
        rules: dict[str, Callable[..., Size]] = {
            "Add": operator.add,
            "Sub": operator.sub,
            "Mul": operator.mul,
            "Neg": operator.neg,
            "Div": self._divided,
            "Mod": self._remainder,
            "Abs": lambda size: algebra.maximum(*self._whole(size, plain(-size))),
            "Max": lambda *sizes: functools.reduce(algebra.maximum, self._whole(*sizes)),
            "Min": lambda *sizes: functools.reduce(algebra.minimum, self._whole(*sizes)),
            "Cast": self._cast,
            "CastLike": lambda size, _: self._cast(size),
            "Floor": self._rounded,
            "Ceil": functools.partial(self._rounded, up=True),
            "Equal": self._is_equal,
            "Less": self._is_less,
            "Greater": lambda one, other: self._is_less(other, one),
            "LessOrEqual": lambda one, other: not self._is_less(other, one),
            "GreaterOrEqual": lambda one, other: not self._is_less(one, other),
        }
        if op not in rules:
            raise NotKnownError
        rule = np.frompyfunc(lambda *sizes: plain(rules[op](*sizes)), len(arrays), 1)
        return np.asarray(rule(*arrays), object)

    @staticmethod
    def _whole(*sizes: Size) -> tuple[Size, ...]:
        if not all(map(is_whole, sizes)):
            raise NotKnownError
        return sizes

    def _divided(self, top: Size, bottom: Size) -> Size:
        if bottom == 0:
            raise NotKnownError
        if self._output.dtype.kind == "i":
            return self._algebra.quotient(top, bottom)
        if not is_fixed(bottom):
            raise NotKnownError
        return sympy.sympify(top) / bottom

    def _remainder(self, top: Size, bottom: Size) -> Size:
        self._whole(top, bottom)
        is_natural = self._algebra.at_most(0, top) and self._algebra.at_most(0, bottom)
        if bottom == 0 or (attributes_of(self._node).get("fmod") and not is_natural):
            raise NotKnownError
        return self._algebra.remainder(top, bottom)

    def _cast(self, size: Size) -> Size:
        if self._output.element not in _HOLD_SIZES:
            raise NotKnownError
        return self._rounded(size) if self._output.dtype.kind == "i" else size

    def _rounded(self, size: Size, *, up: bool = False) -> Size:
        top, bottom = map(plain, sympy.fraction(sympy.together(size)))
        top = plain(top + (bottom - 1) * up)
        if bottom != 1 and not self._algebra.at_most(0, top):
            raise NotKnownError
        return self._algebra.quotient(top, bottom)

    def _is_less(self, one: Size, other: Size) -> bool:
        self._whole(one, other)
        if self._algebra.at_most(other, one):
            return False
        if self._algebra.at_most(plain(one + 1), other):
            return True
        raise NotKnownError

    def _is_equal(self, one: Size, other: Size) -> bool:
        pairs = (self._whole(one, other), (other, one))
        if one != other and not any(self._algebra.at_most(plain(a + 1), b) for a, b in pairs):
            raise NotKnownError
        return bool(one == other)
