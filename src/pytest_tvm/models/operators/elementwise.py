"""Operators that treat each element by itself."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np
from onnx import helper

from pytest_tvm.models.compare import is_float, widen
from pytest_tvm.models.operators.operator import NodeView, Operator, Role, Rounding, table

POSITIVE = Role(low=0.1, high=3.0, integers=(1, math.inf))
ABOVE_ONE = Role(low=1.1, high=3.0, integers=(1, math.inf))
NONZERO = Role(nonzero=True)
COMPARISONS = frozenset("Equal Less LessOrEqual Greater GreaterOrEqual".split())
LOGIC = frozenset("Not And Or Xor".split())

_OPSET_THAT_DEFINES_EVERY_SHIFT = 28
_SMALL_INTEGER = Role(integers=(1, 4))
_BINARY = Operator(Rounding.ARITHMETIC, family="Binary")
_ARITHMETIC = replace(_BINARY, can_overflow=True, is_exact_on_integers=True)
_FUNCTION = Operator(Rounding.FUNCTION)


def _base_of_pow(view: NodeView) -> Role:
    is_whole = (view.scalar(1) or 0.5) % 1 == 0
    return Role() if is_whole else replace(POSITIVE, integers=(-math.inf, math.inf))


def _divides_by_zero(view: NodeView) -> str | None:
    divisor = view.value(1)
    is_zero = divisor is not None and not is_float(divisor.dtype) and not divisor.all()
    return "an integer is divided by zero" if is_zero else None


def _negative_integer_power(view: NodeView) -> str | None:
    base, exponent = view.value(0), view.value(1)
    if base is None or exponent is None or is_float(base.dtype) or (widen(exponent) >= 0).all():
        return None
    return "an integer is raised to a negative power"


def _shifts_too_far(view: NodeView) -> str | None:
    if (view.opset or 0) >= _OPSET_THAT_DEFINES_EVERY_SHIFT:
        return None
    steps = view.value(1)
    if steps is None or ((steps >= 0) & (steps < 8 * steps.itemsize)).all():
        return None
    return "a shift is as wide as the type, or negative"


def _does_not_fit(view: NodeView) -> str | None:
    source, like = view.value(0), view.value(1)
    wanted = view.attributes.get("to")
    if (
        source is None
        or not is_float(source.dtype)
        or (like is None and not isinstance(wanted, int))
    ):
        return None
    dtype = helper.tensor_dtype_to_np_dtype(wanted or 0) if like is None else like.dtype
    if "int" not in dtype.name:
        return None
    limits, whole = ml_dtypes.iinfo(dtype), np.trunc(widen(source))
    fits = (whole >= limits.min) & (whole < limits.max + 1.0)
    return None if fits.all() else f"a NaN, an infinity or a value out of range is cast to {dtype}"


_CAST = Operator(hands_on="first", undefined=_does_not_fit, hides_nan=True)

OPERATORS = table(
    (" ".join(COMPARISONS | LOGIC), replace(_BINARY, rounding=Rounding.NONE)),
    ("BitCast BitwiseAnd BitwiseNot BitwiseOr BitwiseXor IsInf IsNaN Where", Operator()),
    ("Ceil Clip Floor Relu Round Sign ThresholdedRelu", Operator()),
    ("Max Min", Operator(is_exact_on_integers=True)),
    ("Abs Neg", Operator(can_overflow=True)),
    ("Cast", replace(_CAST, is_plumbing=True)),
    ("CastLike", _CAST),
    ("BitShift", Operator(roles={1: _SMALL_INTEGER}, undefined=_shifts_too_far)),
    ("Add Sub Mul", _ARITHMETIC),
    ("PRelu Shrink", Operator(Rounding.ARITHMETIC)),
    # ONNX writes a default such as 0.01 in decimal, and stores it in float32.
    ("LeakyRelu", Operator(Rounding.ARITHMETIC, has_float32_parts=True)),
    ("Div", replace(_BINARY, roles={1: NONZERO}, undefined=_divides_by_zero)),
    ("Mod", replace(_FUNCTION, roles={1: NONZERO}, undefined=_divides_by_zero)),
    ("Reciprocal", Operator(Rounding.ARITHMETIC, roles={0: NONZERO})),
    ("Sqrt", Operator(Rounding.ARITHMETIC, roles={0: POSITIVE})),
    ("Asinh Atan Celu Cos Cosh Elu Erf Exp Expm1 GeGLU", _FUNCTION),
    ("Gelu HardSigmoid HardSwish Selu", replace(_FUNCTION, has_float32_parts=True)),
    ("Mish Sigmoid Sin Sinh Softplus Softsign SwiGLU Swish Tan Tanh", _FUNCTION),
    ("Log Log1p", replace(_FUNCTION, roles={0: POSITIVE})),
    ("Acos Asin Atanh", replace(_FUNCTION, roles={0: Role(low=-0.95, high=0.95)})),
    ("Acosh", replace(_FUNCTION, roles={0: ABOVE_ONE})),
    (
        "Pow",
        replace(
            _FUNCTION,
            roles={0: _base_of_pow, 1: _SMALL_INTEGER},
            undefined=_negative_integer_power,
            can_overflow=True,
        ),
    ),
)
