"""Operators that go between floats and integer steps."""

from dataclasses import replace

import numpy as np

from pytest_tvm.models.compare import widen
from pytest_tvm.models.operators.operator import NodeView, Operator, Role, Rounding, table

_SCALE = Role(low=0.02, high=0.1, integers=(1, 10))
_QUANTIZING = Operator(Rounding.QUANTIZING)


def _quantizes_nan(view: NodeView) -> str | None:
    values = view.value(0)
    return "a NaN is quantized" if values is not None and np.isnan(widen(values)).any() else None


def _has_no_range(view: NodeView) -> str | None:
    values = view.value(0)
    is_finite = values is None or np.isfinite(widen(values)).all()
    return None if is_finite else "a scale is taken from a NaN or an infinity"


OPERATORS = table(
    ("QuantizeLinear", replace(_QUANTIZING, roles={1: _SCALE}, undefined=_quantizes_nan)),
    ("DynamicQuantizeLinear", replace(_QUANTIZING, undefined=_has_no_range)),
    (
        "QLinearConv QLinearMatMul",
        replace(_QUANTIZING, roles=dict.fromkeys((1, 4, 6), _SCALE), is_exact_on_integers=True),
    ),
    ("DequantizeLinear", Operator(Rounding.ARITHMETIC, roles={1: _SCALE})),
    ("DequantizePacked", Operator(Rounding.FUNCTION)),
)
