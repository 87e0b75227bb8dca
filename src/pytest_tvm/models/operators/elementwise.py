"""Operators that treat each element by itself."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np
from onnx import helper

from pytest_tvm.models.compare import is_float, widen
from pytest_tvm.models.operators.operator import (
    Landmark,
    NodeView,
    Operator,
    Role,
    Rounding,
    in_attributes,
    table,
)

POSITIVE = Role(low=0.1, high=3.0, integers=(1, math.inf))
ABOVE_ONE = Role(low=1.1, high=3.0, integers=(1, math.inf))
NONZERO = Role(nonzero=True)
COMPARISONS = frozenset("Equal Less LessOrEqual Greater GreaterOrEqual".split())
LOGIC = frozenset("Not And Or Xor".split())

_OPSET_THAT_DEFINES_EVERY_SHIFT = 28
#: A constant above this stands for "no limit", and an input near it would only exhaust memory.
_LARGEST_LANDMARK = 1e6
_SMALL_INTEGER = Role(integers=(1, 4))
_BINARY = Operator(Rounding.ARITHMETIC, family="Binary")
_ARITHMETIC = replace(_BINARY, can_overflow=True, is_exact_on_integers=True)
_FUNCTION = Operator(Rounding.FUNCTION)


def _base_of_pow(view: NodeView) -> Role:
    is_whole = (view.scalar(1) or 0.5) % 1 == 0
    return Role() if is_whole else replace(POSITIVE, integers=(-math.inf, math.inf))


def _compared_with(view: NodeView, position: int) -> list[Landmark]:
    """The numbers in the node's other inputs, where those are constants."""
    others = (view.value(i) for i in range(len(view.node.input)) if i != position)
    arrays = (a for a in others if a is not None and (is_float(a.dtype) or a.dtype.kind in "iu"))
    numbers = (number for array in arrays for number in widen(array).ravel().tolist())
    return [Landmark(n) for n in numbers if abs(n) <= _LARGEST_LANDMARK or math.isinf(n)]


def _bounds(view: NodeView, position: int) -> list[Landmark]:
    found = _compared_with(view, position) + in_attributes("min", "max")(view, position)
    return [each for each in found if abs(each.value) <= _LARGEST_LANDMARK]


def _threshold(view: NodeView, position: int) -> list[Landmark]:
    return [Landmark(view.attributes.get("alpha", 1.0))]


def _dead_zone(view: NodeView, position: int) -> list[Landmark]:
    return [Landmark(sign * view.attributes.get("lambd", 0.5)) for sign in (1, -1)]


def _has_no_quotient(view: NodeView) -> str | None:
    dividend, divisor = view.value(0), view.value(1)
    if divisor is None or is_float(divisor.dtype):
        return None
    if not divisor.all():
        return "an integer is divided by zero"
    is_signed = dividend is not None and dividend.dtype.kind == "i"
    if is_signed and ((dividend == np.iinfo(divisor.dtype).min) & (divisor == -1)).any():
        return "the least integer is divided by -1"
    return None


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
    (" ".join(COMPARISONS), replace(_BINARY, rounding=Rounding.NONE, landmarks=_compared_with)),
    (" ".join(LOGIC), replace(_BINARY, rounding=Rounding.NONE)),
    ("BitCast BitwiseAnd BitwiseNot BitwiseOr BitwiseXor IsInf IsNaN Where", Operator()),
    ("Ceil Floor Relu", Operator()),
    ("Clip", Operator(landmarks=_bounds)),
    ("Round", Operator(has_rule_for_ties=True)),
    ("Sign", Operator(landmarks=lambda view, position: [Landmark(0)])),
    ("ThresholdedRelu", Operator(landmarks=_threshold)),
    ("Max Min", Operator(is_exact_on_integers=True, landmarks=_bounds)),
    ("Abs Neg", Operator(can_overflow=True)),
    ("Cast", replace(_CAST, is_plumbing=True)),
    ("CastLike", _CAST),
    ("BitShift", Operator(roles={1: _SMALL_INTEGER}, undefined=_shifts_too_far)),
    ("Add Sub Mul", _ARITHMETIC),
    ("PRelu", Operator(Rounding.ARITHMETIC)),
    ("Shrink", Operator(Rounding.ARITHMETIC, landmarks=_dead_zone)),
    # ONNX writes a default such as 0.01 in decimal, and stores it in float32.
    ("LeakyRelu", Operator(Rounding.ARITHMETIC, has_float32_parts=True)),
    ("Div", replace(_BINARY, roles={1: NONZERO}, undefined=_has_no_quotient)),
    ("Mod", replace(_FUNCTION, roles={1: NONZERO}, undefined=_has_no_quotient)),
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
