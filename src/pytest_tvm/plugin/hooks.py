"""Users' own inputs and comparisons. Whatever they do wrong, the case still gets a result."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import pytest

from pytest_tvm.core.case import Case, Value, Values
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import quoted, shorten
from pytest_tvm.core.trial import shapes_of
from pytest_tvm.judging.own_comparison import Opinion, OwnComparison
from pytest_tvm.models.signature import Input
from pytest_tvm.zoo.plan import Model

#: Arrays by name, or several such sets.
GivenInputs = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

_RAISED = (Exception, pytest.skip.Exception, pytest.fail.Exception)


def has_hooks(hooks: Any) -> bool:
    """Whether the user has a say in any case's inputs or comparison."""
    return bool(hooks.pytest_tvm_inputs.get_hookimpls() or hooks.pytest_tvm_compare.get_hookimpls())


def with_inputs(model: Model, case: Case, given: GivenInputs) -> Case:
    if given is None or case.settled:
        return case
    feeds: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(feed, Mapping) for feed in feeds):
        problem = 'The given inputs have no names. Give a dict such as {"x": array}.'
        return replace(case, settled=(Status.INVALID_MODEL, problem))
    declared = model.signature.inputs if model.signature else {}
    converted = []
    for feed in filter(None, feeds):
        values: Values = {}
        for name, value in feed.items():
            try:
                values[name] = _as_value(value, declared.get(name))
            except (ValueError, TypeError, OverflowError) as error:
                problem = f"The value given for input {quoted(name)} does not fit it: {error}."
                return replace(case, settled=(Status.INVALID_MODEL, problem))
        converted.append(values)
    return replace(case, feeds=tuple(converted))


def with_hook_inputs(hooks: Any, model: Model, case: Case, view: object) -> Case:
    """`view` is the case as the hooks see it."""
    if case.feeds or case.settled:
        return case
    try:
        given = hooks.pytest_tvm_inputs(case=view)
    except _RAISED as error:
        settled = _verdict_on("pytest_tvm_inputs", error)
        return replace(case, settled=settled, is_skipped_by_user=settled[0].is_skip)
    case = with_inputs(model, case, given)
    # A hook answers for every case of a model, and an id that names sizes must run at them.
    signature = model.signature
    fitting = [
        feed
        for feed in case.feeds
        if not signature or any(signature.meets(shapes_of(feed), each) for each in case.shape_sets)
    ]
    if len(fitting) == len(case.feeds):
        return case
    note = "pytest_tvm_inputs gave inputs of other sizes than this case's, so those were left out"
    return replace(case, feeds=tuple(fitting), notes=(note,))


def hook_comparison(hooks: Any, view: object, on_skip: Callable[[], None]) -> OwnComparison | None:
    def compare(expected: Values, actual: Values) -> Opinion:
        try:
            verdict = hooks.pytest_tvm_compare(case=view, expected=expected, actual=actual)
            return None if verdict is None else bool(verdict)
        except (AssertionError, pytest.fail.Exception) as error:
            return str(error).strip().partition("\n")[0]
        except _RAISED as error:
            if isinstance(error, pytest.skip.Exception):
                on_skip()
            return _verdict_on("pytest_tvm_compare", error)

    return compare if hooks.pytest_tvm_compare.get_hookimpls() else None


def _as_value(value: Any, declared: Input | None) -> Value:
    """Lists and numbers take the input's dtype. Arrays must have it already."""
    import numpy as np

    if value is None:
        return None
    if declared and declared.is_sequence:
        return [_as_value(each, replace(declared, is_sequence=False)) for each in value]
    if not (declared and isinstance(value, list | tuple | int | float | str)):
        return np.asarray(value)
    array = np.asarray(value, declared.dtype)
    if array.dtype.kind in "biu" and not np.array_equal(array, value):
        raise ValueError(f"{array.dtype} cannot hold it exactly")
    return array


def _verdict_on(hook: str, error: BaseException) -> tuple[Status, str]:
    if isinstance(error, pytest.skip.Exception):
        return Status.SKIPPED, f"by {hook}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    place = next(
        (f" at {PurePath(f.filename).name}:{f.lineno}" for f in frames if f.name == hook), ""
    )
    reason = shorten(f"{type(error).__name__}: {error}", 500)
    return Status.INVALID_MODEL, f"Your hook {hook} failed{place} with {reason}"
