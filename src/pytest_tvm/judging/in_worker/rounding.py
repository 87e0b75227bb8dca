"""How far one node's result is from the exact one, and how far rounding could take it."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Values
from pytest_tvm.core.trial import ONNX_REFERENCE, Sample
from pytest_tvm.judging.in_worker.exact import in_wider_floats
from pytest_tvm.judging.in_worker.summing import Measured, measure, smallest_step
from pytest_tvm.models.compare import (
    TOLERANCES,
    Array,
    arrays_in,
    distance,
    epsilon,
    has_scale,
    is_float,
    scale_of,
    widen,
)
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.formulas import stash_type
from pytest_tvm.models.operators.operator import Operator, Rounding
from pytest_tvm.models.traits import view_in

#: For an operator whose sums cannot be measured: the share that they may lose at most.
_MOST_DRIFT = 0.05
_SLACK = 4
#: Units in the last place that an approximated function may lose.
_FUNCTION_ULPS = 16
#: So many errors do not share a sign by chance.
_MANY_VALUES = 16


@dataclass(frozen=True)
class Accuracy:
    """One output of one node, measured against its exact value."""

    #: Within what careful code loses to rounding.
    is_usual: bool
    #: Within what a likely order of summing loses on these inputs.
    is_possible: bool
    #: The distances from the exact result, as shares of its scale. None if that is not known.
    tvm: float | None = None
    onnxruntime: float | None = None
    #: What turns a share into the figure that is shown, which is absolute for a result of zeros.
    shown_in: float = 1.0

    def __str__(self) -> str:
        tvm, reference = ((each or 0) * self.shown_in for each in (self.tvm, self.onnxruntime))
        return f"TVM is {tvm:.2g} from the exact result, and the reference {reference:.2g}"


def nudged(feed: Values, random: np.random.Generator, direction: int = 0) -> Values:
    """Each float moved by about two units in the last place: `direction` times, or at random."""

    def nudge(array: Array) -> Array:
        signs = direction or random.choice([-1, 1], array.shape)
        with np.errstate(all="ignore"):
            moved = widen(array) * (1 + 2 * epsilon(array.dtype) * signs)
            return np.asarray(moved).astype(array.dtype)

    return {
        name: nudge(value) if isinstance(value, np.ndarray) and is_float(value.dtype) else value
        for name, value in feed.items()
    }


def accuracy_of(single: ModelProto, local: Sample, name: str, actual: Array) -> Accuracy:
    """`single` holds one node, `local` is the reference's run of it, and `name` its output."""
    node, feed, expected = single.graph.node[0], local.feed, local.expected[name]
    operator = operator_of(node)
    floats = [a.dtype for a in (*arrays_in(feed), expected) if is_float(a.dtype)]
    # onnx.reference writes the constants of its formulas in float32.
    is_rough = local.source == ONNX_REFERENCE and _is_composite(operator)
    if not floats or is_rough or operator.has_float32_parts:
        floats.append(np.dtype("f"))
    view = view_in(single, node, feed)
    if (stash := stash_type(view)) is not None and is_float(stash):
        floats.append(stash)
    unit = max(map(epsilon, floats))
    if not is_float(expected.dtype) or (operator.rounding is Rounding.QUANTIZING and expected.ndim):
        is_flip = (
            operator.rounding is Rounding.QUANTIZING
            and _is_rare_step(expected, actual, unit)
            and _lies_on_ties(single, feed, name, actual)
        )
        return Accuracy(is_flip, is_flip)
    if expected.itemsize == 1:  # only a cast gives such a float, and ONNX says how that rounds
        return Accuracy(False, False)
    last_digits = _SLACK * (unit * _finite_size(expected) + smallest_step(expected.dtype))
    if (distance(expected, actual) <= last_digits).all():
        return Accuracy(True, True)
    if operator.rounding is Rounding.NONE:
        return Accuracy(False, False)
    if operator.formula and name == node.output[0]:
        # Or each element would unpack the weights again.
        view = replace(view, value_of=functools.cache(view.value_of))
        measured = measure(operator.formula, view, expected, actual)
        return _as_measured(
            measured, expected, actual, last_digits + _steps(operator, expected, unit)
        )
    return _as_estimated(single, feed, name, expected, actual, unit, last_digits)


def _as_measured(measured: Measured, expected: Array, actual: Array, besides: Array) -> Accuracy:
    """`besides` is what each element may lose outside its sums."""
    reference, tvm, besides, scale = (
        widen(np.ravel(each)[measured.places])
        for each in (expected, actual, besides, scale_of(expected))
    )
    usual, possible = measured.usual + besides, measured.possible + besides
    # Where the reference itself strays from the formula, only the witnesses can say who is right.
    is_exact = distance(measured.exact, reference) <= possible
    exact = np.where(is_exact, measured.exact, reference)
    gap = np.minimum(distance(exact, tvm), distance(reference, tvm))
    verdicts = bool((gap <= usual).all()), bool((gap <= possible).all())
    if not is_exact.all() or expected.itemsize == 8:
        return Accuracy(*verdicts)
    return Accuracy(*verdicts, *_distances(exact, scale, tvm, reference), _shown_in(expected))


def _as_estimated(
    single: ModelProto,
    feed: Values,
    name: str,
    expected: Array,
    actual: Array,
    unit: float,
    last_digits: Array,
) -> Accuracy:
    """For an operator with no formula in the table, by the number of its terms."""
    node = single.graph.node[0]
    operator = operator_of(node)
    exact = (in_wider_floats(single, feed) or {}).get(name)
    # No type is wider than float64.
    is_exact = exact is not None and exact.shape == expected.shape and expected.itemsize < 8
    exact = _without_overflow(exact, expected) if exact is not None and is_exact else expected
    # Agreeing with the reference is never a fault, whatever the wider types give.
    gap = np.minimum(distance(exact, actual), distance(expected, actual))
    terms = max(operator.terms(view_in(single, node, feed), list(expected.shape)), 1)
    usual, possible = _allowances(single, feed, name, expected, unit, terms)
    # Without an exact result, the reference's own error is part of the gap.
    usual, possible = ((each + last_digits) * (1 if is_exact else 2) for each in (usual, possible))
    if _is_composite(operator) and (gap > usual).any():
        conditioning = _SLACK * _sensitivity(single, feed, name, expected)
        usual, possible = usual + conditioning, possible + conditioning
    verdicts = bool((gap <= usual).all()), bool((gap <= np.maximum(usual, possible)).all())
    bias = _drift(terms, unit) + max(_SLACK * unit, TOLERANCES.get(expected.dtype.name, 0.0))
    if _is_biased(exact, actual, bias, unit) and _is_biased(expected, actual, bias, unit):
        verdicts = False, False
    if not is_exact:
        return Accuracy(*verdicts)
    distances = _distances(exact, scale_of(expected), actual, expected)
    return Accuracy(*verdicts, *distances, _shown_in(expected))


def _shown_in(expected: Array) -> float:
    return 1.0 if has_scale(expected) else float(scale_of(expected).max(initial=0.0))


def _distances(exact: Array, scale: Array, tvm: Array, reference: Array) -> tuple[float, float]:
    with np.errstate(over="ignore"):
        ours, theirs = (float((distance(exact, each) / scale).max()) for each in (tvm, reference))
    return ours, theirs


def _allowances(
    single: ModelProto, feed: Values, name: str, expected: Array, unit: float, terms: float
) -> tuple[Array, Array]:
    """What each element usually loses at most, and what it possibly could."""
    node = single.graph.node[0]
    operator, size, scale = operator_of(node), _finite_size(expected), scale_of(expected)
    if operator.rounding in (Rounding.ARITHMETIC, Rounding.QUANTIZING):
        return np.zeros(()), np.zeros(())
    worst = _drift(terms, unit)
    if operator.rounding is Rounding.LINEAR:
        total = (in_wider_floats(single, feed, absolute=True) or {}).get(name)
        is_known = total is not None and total.shape == size.shape
        total = (
            np.maximum(_finite_size(total), size)
            if total is not None and is_known
            else _SLACK * scale
        )
        # In the worst order, all terms of one sign come first. Usually errors partly cancel.
        possible = worst * (total + size) / 2 + unit * total
        return np.minimum(unit * (math.sqrt(terms) * size + total), possible), possible
    usual = _steps(operator, expected, unit) + min(math.sqrt(terms) * unit, worst) * scale
    possible = _steps(operator, expected, unit, _FUNCTION_ULPS)
    return usual, possible + worst * (scale + operator.ends_in_logarithm)


def _steps(operator: Operator, expected: Array, unit: float, ulps: int | None = None) -> Array:
    """What the steps of a formula lose, apart from its sums."""
    if not _is_composite(operator):
        return np.zeros(())
    # Sixteen units of a float16 are too much to call a result right.
    ulps = ulps or (_SLACK if unit > epsilon(np.dtype("f")) else _FUNCTION_ULPS)
    # Approximations have an absolute error near one unit, however small the result.
    is_approximated = operator.rounding is Rounding.FUNCTION or operator.ends_in_logarithm
    return ulps * unit * (scale_of(expected) + (_SLACK / _FUNCTION_ULPS if is_approximated else 0))


def _is_composite(operator: Operator) -> bool:
    return operator.rounding in (Rounding.FUNCTION, Rounding.NONLINEAR)


def _drift(terms: float, unit: float) -> float:
    """Each addition loses at most half a unit of the sum so far."""
    return min(terms * unit / 2, _MOST_DRIFT)


def _is_biased(right: Array, actual: Array, bias: float, unit: float) -> bool:
    """Whether nearly all large values are too large, or too small, by more than that share.

    Rounding may take one value far off, but it does not take many different ones the same way.
    """
    values, places = np.unique(widen(right), return_index=True)
    size = _finite_size(values)
    is_large = size > size.max(initial=0.0) / 8
    if is_large.sum() < _MANY_VALUES:
        return False
    excess = (widen(actual).ravel()[places] - values)[is_large] * np.sign(values[is_large])
    allowed = bias * size[is_large] + unit  # an approximation's error need not shrink with it
    return bool(max((excess > allowed).mean(), (-excess > allowed).mean()) >= 0.9)


def _finite_size(array: Array) -> Array:
    return np.nan_to_num(np.abs(widen(array)), posinf=0.0)


def _without_overflow(exact: Array, expected: Array) -> Array:
    return np.where(np.isfinite(widen(expected)), exact, widen(expected))


def _is_rare_step(expected: Array, actual: Array, unit: float) -> bool:
    """x / scale and x * (1 / scale) round apart in a rare element, by one step."""
    gap = np.abs(widen(expected) - widen(actual))
    rare = max(gap.size >= 100, gap.size * max(1e-3, 100 * unit))
    return bool(gap.max() <= 1 and np.count_nonzero(gap) <= rare)


def _lies_on_ties(single: ModelProto, feed: Values, name: str, actual: Array) -> bool:
    """Whether the input's last digits can tip each step that differs. True if that is unknown."""
    node = single.graph.node[0]
    data = feed.get(node.input[0])
    # A scale that is taken from the data would move with it.
    if len(node.input) == 1 or data is None or not is_float(data.dtype):
        return True
    random, ends = np.random.default_rng(0), []
    for direction in (_SLACK, -_SLACK):
        try:
            moved = feed | nudged({node.input[0]: data}, random, direction)
            ends.append(widen(Reference(single).run(moved)[name]))
        except RefusalError:
            return True
    return bool(((np.minimum(*ends) <= widen(actual)) & (widen(actual) <= np.maximum(*ends))).all())


def _sensitivity(single: ModelProto, feed: Values, name: str, expected: Array) -> Array:
    """How far the result moves when the inputs move by their last digit."""
    random, reference = np.random.default_rng(0), Reference(single)
    spread = np.zeros(expected.shape)
    for direction in (1, -1, 0, 0, 0, 0):
        try:
            moved = reference.run(nudged(feed, random, direction))[name]
        except RefusalError:
            continue
        if moved.shape == expected.shape:
            spread = np.maximum(spread, np.nan_to_num(distance(expected, moved), posinf=0.0))
    if operator_of(single.graph.node[0]).rounding is Rounding.FUNCTION:
        return spread
    # Where elements mix, a few tries show the size of the effect but not its place.
    return np.asarray((spread / scale_of(expected)).max(initial=0.0) * scale_of(expected))
