"""Whether one node's result is within what rounding can do, given identical inputs."""

import math
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from pytest_tvm.core.case import Values
from pytest_tvm.models.compare import (
    TOLERANCES,
    Array,
    compare_value,
    distance,
    epsilon,
    is_float,
    scale_of,
    widen,
)
from pytest_tvm.models.graph import attributes_of
from pytest_tvm.worker.backends.reference import Reference, RefusalError, second_opinion

#: One correctly rounded step for each element.
_ARITHMETIC = frozenset("Add Sub Mul Div Sqrt Reciprocal".split())
#: Approximated with an absolute error near one epsilon, however small the result.
_APPROXIMATED = frozenset(
    "Sigmoid Tanh Erf Gelu Softplus Mish Elu Selu Celu Log LogSoftmax Sin Cos Tan Sinh Asin Acos "
    "Asinh Acosh Atanh HardSigmoid HardSwish ReduceLogSum ReduceLogSumExp".split()
)
#: Continuous, so that nudging the inputs shows how ill-conditioned they are.
_SMOOTH = _ARITHMETIC | _APPROXIMATED | frozenset(
    "Exp Pow Cosh Atan Softmax Sum Mean CumSum MatMul Gemm Einsum Conv ConvTranspose AveragePool "
    "GlobalAveragePool LpPool GlobalLpPool LRN ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 "
    "ReduceSumSquare Attention LSTM GRU RNN If Det".split()
)  # fmt: skip
_QUANTIZING = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear")
#: Parts of the names of operators that add up their first input.
_SUMMING = ("Reduce", "Pool", "Norm", "Softmax", "CumSum")
_LONG_SUM = 1024
#: A sum that strays further, as a float16 one that has stopped growing, is a fault.
_MOST_DRIFT = 0.05
_BASE_EPSILONS = 16
_SLACK = 4


def nudged(feed: Values, random: np.random.Generator, direction: int = 0) -> Values:
    """Each float moved by about two units in the last place: all up, all down, or at random."""

    def nudge(array: Array) -> Array:
        signs = direction or random.choice([-1, 1], array.shape)
        with np.errstate(all="ignore"):
            moved = widen(array) * (1 + 2 * epsilon(array.dtype) * signs)
            return np.asarray(moved).astype(array.dtype)

    return {
        name: nudge(value) if isinstance(value, np.ndarray) and is_float(value.dtype) else value
        for name, value in feed.items()
    }


def is_rounding(
    single: ModelProto,
    reference: Reference,
    feed: Values,
    name: str,
    expected: Array,
    actual: Array,
) -> bool:
    """`single` holds one node, and `name` is the output of it that differs."""
    node = single.graph.node[0]
    if not is_float(expected.dtype):
        return node.op_type.startswith(_QUANTIZING) and _is_flipped_step(expected, actual)
    floats = [v.dtype for v in (*feed.values(), expected) if hasattr(v, "dtype")]
    unit = max(epsilon(dtype) for dtype in floats if is_float(dtype))
    gap = distance(expected, actual)
    if node.op_type not in _SMOOTH and "Norm" not in node.op_type:
        usual = TOLERANCES.get(expected.dtype.name, 0.0)
        return bool((gap <= usual * scale_of(expected)).all())
    if node.op_type in _ARITHMETIC:
        allowed = _SLACK * unit * np.nan_to_num(np.abs(widen(expected)), posinf=0.0)
    else:
        # Errors in a sum of n terms grow like the root of n.
        terms = _terms_summed(single, feed, expected)
        share = unit * (_BASE_EPSILONS + math.sqrt(terms))
        share += min(_SLACK * _drift(node, feed, int(terms)), _MOST_DRIFT)
        allowed = share * scale_of(expected)
    allowed = allowed + (_SLACK * unit if node.op_type in _APPROXIMATED else 0.0)
    allowed = allowed + float(np.finfo(np.float32).tiny)  # subnormals may be flushed
    if (gap <= allowed).all():
        return True
    allowed = allowed + _SLACK * _sensitivity(node, reference, feed, name, expected)
    return bool((gap <= allowed).all()) or _onnxruntime_is_coarse(
        single, feed, name, expected, actual
    )


def _is_flipped_step(expected: Array, actual: Array) -> bool:
    """x / scale and x * (1 / scale) round apart in a rare element, by one step."""
    gap = np.abs(widen(expected) - widen(actual))
    return bool(gap.max() <= 1 and np.count_nonzero(gap) <= max(gap.size >= 100, gap.size // 1000))


def _terms_summed(single: ModelProto, feed: Values, output: Array) -> float:
    node = single.graph.node[0]
    known = {tensor.name: list(tensor.dims) for tensor in single.graph.initializer}
    known |= {
        name: list(np.shape(value)) for name, value in feed.items() if hasattr(value, "shape")
    }
    shapes = [known[name] or [1] for name in node.input if name in known] or [[1]]
    attributes: dict[str, Any] = attributes_of(node)
    first = shapes[0]
    if node.op_type.startswith("Conv"):
        return math.prod(shapes[1]) / max(output.shape[1], 1)
    if node.op_type == "MatMul" or (node.op_type == "Gemm" and not attributes.get("transA")):
        return first[-1]
    if node.op_type in ("LayerNormalization", "RMSNormalization"):
        return math.prod(first[attributes.get("axis", -1) :])
    if "Norm" in node.op_type and node.op_type != "BatchNormalization":
        return math.prod(first[1:])
    if node.op_type in ("Softmax", "LogSoftmax", "CumSum", "Einsum", "Gemm", "Attention"):
        return max(max(shape) for shape in shapes)
    if node.op_type in ("If", "LSTM", "GRU", "RNN"):
        return 256**2  # whole networks get the usual tolerance
    return max(
        math.prod(first) / max(output.size, 1), math.prod(attributes.get("kernel_shape", ()))
    )


def _drift(node: NodeProto, feed: Values, terms: int) -> float:
    """How far a left-to-right sum of these values strays. Like values round all one way."""
    data = feed.get(node.input[0])
    is_sum = any(part in node.op_type for part in _SUMMING)
    if not is_sum or terms < _LONG_SUM or not isinstance(data, np.ndarray) or data.size % terms:
        return 0.0
    rows, drift = data.reshape(-1, terms), 0.0
    with np.errstate(all="ignore"):
        is_exponential = "Softmax" in node.op_type or "Exp" in node.op_type
        forms = [np.exp(rows - rows.max(1, keepdims=True))] if is_exponential else [rows, rows**2]
        for form in forms:
            gap = np.abs(widen(np.cumsum(form, 1)[:, -1]) - widen(form).sum(1))
            shares = np.nan_to_num(gap / np.abs(widen(form)).sum(1), posinf=0.0)
            drift = max(drift, float(shares.max(initial=0.0)))
    return drift


def _sensitivity(
    node: NodeProto, reference: Reference, feed: Values, name: str, expected: Array
) -> Array:
    random = np.random.default_rng(0)
    spread = np.zeros(expected.shape)
    for direction in (1, -1, 0, 0, 0, 0):
        try:
            moved = reference.run(nudged(feed, random, direction))[name]
        except RefusalError:
            continue
        if moved.shape == expected.shape:
            spread = np.maximum(spread, np.nan_to_num(distance(expected, moved), posinf=0.0))
    # Where elements mix, a few trials show the size of the effect but not its place.
    is_elementwise = node.op_type in _ARITHMETIC or node.op_type in ("Tan", "Exp", "Pow")
    relative = spread / scale_of(expected)
    return spread if is_elementwise else relative.max(initial=0.0) * scale_of(expected)


def _onnxruntime_is_coarse(
    single: ModelProto, feed: Values, name: str, expected: Array, actual: Array
) -> bool:
    """A slight difference in which onnx.reference sides with TVM is onnxruntime's rounding."""
    if expected.size > 100_000 or compare_value(name, expected, actual, 1e-4):
        return False
    other = (second_opinion(single, feed) or {}).get(name)
    return other is not None and not compare_value(
        name, other, actual, _SLACK * epsilon(actual.dtype)
    )
