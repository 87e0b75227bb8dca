"""Operators that add up, multiply or search along axes."""

import math
from dataclasses import replace

import numpy as np

from pytest_tvm.models.operators.operator import NodeView, Operator, Rounding, table


def inputs_per_output(view: NodeView, output: list[int]) -> float:
    return math.prod(view.shape(0)) / max(math.prod(output), 1)


def longest_axis(view: NodeView, output: list[int]) -> float:
    """An upper bound, for operators whose summed axis is hard to tell."""
    return max((size for i in range(len(view.node.input)) for size in view.shape(i)), default=1)


def _inner_size(view: NodeView, output: list[int]) -> float:
    return view.size_along(0 if view.attributes.get("transA") else -1) + 1


def _einsum_terms(view: NodeView, output: list[int]) -> float:
    operands = view.attributes["equation"].decode().replace(" ", "").partition("->")[0].split(",")
    sizes: dict[object, int] = {}
    for position, letters in enumerate(operands):
        before, _, after = letters.partition("...")
        shape = view.shape(position)
        # An ellipsis's axes are numbered from the right, as they broadcast.
        labels = [*before, *range(len(before + after) - len(shape), 0), *after]
        for label, size in zip(labels, shape, strict=False):
            sizes[label] = max(size, sizes.get(label, 1))
    return math.prod(sizes.values()) / max(math.prod(output), 1)


def _squares_overflow(view: NodeView) -> str | None:
    """ONNX's own body for it squares in the input's type."""
    x = view.value(0)
    if x is None or x.dtype != np.float16:
        return None
    is_over = (np.square(x, dtype=float) > np.finfo(x.dtype).max) & np.isfinite(x)
    return "a square overflows float16" if is_over.any() else None


SUM = Operator(Rounding.LINEAR, inputs_per_output, can_overflow=True, is_exact_on_integers=True)
_AROUND_A_SUM = Operator(Rounding.NONLINEAR, inputs_per_output, can_overflow=True)

_TABLE = table(
    ("ReduceMax ReduceMin", Operator(is_exact_on_integers=True)),
    ("ArgMax ArgMin Hardmax", Operator(hides_nan=True, has_rule_for_ties=True)),
    ("ReduceSum ReduceL1 ReduceSumSquare", SUM),
    ("ReduceMean", replace(SUM, is_exact_on_integers=False)),
    ("Sum Mean", replace(SUM, terms=lambda view, output: len(view.node.input))),
    ("CumSum GroupedMatMul", replace(SUM, terms=longest_axis)),
    ("MatMul Gemm MatMulInteger", replace(SUM, terms=_inner_size)),
    ("Einsum", replace(SUM, terms=_einsum_terms)),
    ("ReduceProd", replace(_AROUND_A_SUM, is_exact_on_integers=True)),
    ("ReduceL2", replace(_AROUND_A_SUM, undefined=_squares_overflow)),
    ("ReduceLogSum ReduceLogSumExp", replace(_AROUND_A_SUM, ends_in_logarithm=True)),
    ("CumProd LogCumSumExp Det DFT STFT", replace(_AROUND_A_SUM, terms=longest_axis)),
)
OPERATORS = {
    name: replace(each, family="Reduce") if name.startswith("Reduce") else each
    for name, each in _TABLE.items()
}
