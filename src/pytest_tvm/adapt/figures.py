"""The error and the time of a file that has been verified."""

import contextlib

import numpy as np

from pytest_tvm.adapt.outcome import Figures
from pytest_tvm.adapt.search import Attempt
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.jobs import Measure
from pytest_tvm.core.latency import Latency
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.compare import arrays_in, distance, is_float, scale_of

_SECONDS = 0.3


def figures_of(judge: Judge, verified: Attempt) -> Figures:
    """The verdict of `verified` must have kept its runs."""
    if verified.trial.toolchain.only_compiles:
        return Figures()
    judge.tell("timing it against onnxruntime")
    measured = None
    with contextlib.suppress(WorkerDiedError, NoVerdictError, UsageError):
        measured = judge.ask(Measure(verified.trial, threads=1, seconds=_SECONDS))
    return Figures(_largest_error(verified), measured if isinstance(measured, Latency) else None)


def _largest_error(verified: Attempt) -> float:
    """Of the float outputs. The verdict has held the others to be equal."""
    random, errors = verified.trial.data.value.random_outputs, [0.0]
    for sample, actual in verified.verdict.runs:
        for name in (sample.expected.keys() & actual.keys()) - random:
            pairs = zip(arrays_in([sample.expected[name]]), arrays_in([actual[name]]), strict=False)
            with np.errstate(over="ignore"):
                errors += [
                    float((distance(right, found) / scale_of(right)).max(initial=0))
                    for right, found in pairs
                    if is_float(right.dtype) and right.shape == found.shape
                ]
    return max(errors)
