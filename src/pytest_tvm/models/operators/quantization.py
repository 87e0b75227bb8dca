"""Operators that go between floats and integer steps."""

from dataclasses import replace

from pytest_tvm.models.operators.operator import Operator, Role, Rounding, table

_SCALE = Role(low=0.02, high=0.1, integers=(1, 10))
_QUANTIZING = Operator(Rounding.QUANTIZING)

OPERATORS = table(
    ("QuantizeLinear", replace(_QUANTIZING, roles={1: _SCALE})),
    ("DynamicQuantizeLinear", _QUANTIZING),
    (
        "QLinearConv QLinearMatMul",
        replace(_QUANTIZING, roles=dict.fromkeys((1, 4, 6), _SCALE), is_exact_on_integers=True),
    ),
    ("DequantizeLinear", Operator(Rounding.ARITHMETIC, roles={1: _SCALE})),
    ("DequantizePacked", Operator(Rounding.FUNCTION)),
)
