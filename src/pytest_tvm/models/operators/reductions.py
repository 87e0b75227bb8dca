"""Operators that add up, multiply or search along axes."""

import math
from dataclasses import replace

import numpy as np

from pytest_tvm.models.operators import formulas
from pytest_tvm.models.operators.formulas import across_inputs, reduction
from pytest_tvm.models.operators.operator import NodeView, Operator, Rounding, table


def inputs_per_output(view: NodeView, output: list[int]) -> float:
    return math.prod(view.shape(0)) / max(math.prod(output), 1)


def longest_axis(view: NodeView, output: list[int]) -> float:
    """An upper bound, for operators whose summed axis is hard to tell."""
    return max((size for i in range(len(view.node.input)) for size in view.shape(i)), default=1)


def _squares_overflow(view: NodeView) -> str | None:
    """ONNX's own body for it squares in the input's type."""
    x = view.value(0)
    if x is None or x.dtype != np.float16:
        return None
    is_over = (np.square(x, dtype=float) > np.finfo(x.dtype).max) & np.isfinite(x)
    return "a square overflows float16" if is_over.any() else None


SUM = Operator(Rounding.LINEAR, can_overflow=True, is_exact_on_integers=True)
_AROUND_A_SUM = Operator(Rounding.NONLINEAR, can_overflow=True)
_LOGARITHM = replace(_AROUND_A_SUM, ends_in_logarithm=True)

_TABLE = table(
    ("ReduceMax ReduceMin", Operator(is_exact_on_integers=True)),
    ("ArgMax ArgMin Hardmax", Operator(hides_nan=True, has_rule_for_ties=True)),
    ("ReduceSum", replace(SUM, formula=reduction(formulas.total))),
    ("ReduceL1", replace(SUM, formula=reduction(formulas.sum_of_sizes))),
    ("ReduceSumSquare", replace(SUM, formula=reduction(formulas.sum_of_squares))),
    ("ReduceMean", replace(SUM, formula=reduction(formulas.mean), is_exact_on_integers=False)),
    ("Sum", replace(SUM, formula=across_inputs(formulas.total))),
    ("Mean", replace(SUM, formula=across_inputs(formulas.mean))),
    ("CumSum", replace(SUM, formula=formulas.cumulative_sum)),
    ("GroupedMatMul", replace(SUM, terms=longest_axis)),
    ("MatMul", replace(SUM, formula=formulas.matmul)),
    ("MatMulInteger", SUM),
    ("Gemm", replace(SUM, formula=formulas.gemm)),
    ("Einsum", replace(SUM, formula=formulas.einsum)),
    ("ReduceProd", replace(_AROUND_A_SUM, terms=inputs_per_output, is_exact_on_integers=True)),
    (
        "ReduceL2",
        replace(_AROUND_A_SUM, formula=reduction(formulas.p_norm), undefined=_squares_overflow),
    ),
    ("ReduceLogSum", replace(_LOGARITHM, formula=reduction(formulas.log_sum))),
    ("ReduceLogSumExp", replace(_LOGARITHM, formula=reduction(formulas.log_sum_exp))),
    ("CumProd LogCumSumExp Det DFT STFT", replace(_AROUND_A_SUM, terms=longest_axis)),
)
OPERATORS = {
    name: replace(each, family="Reduce") if name.startswith("Reduce") else each
    for name, each in _TABLE.items()
}
