"""The error and the time of a file that has been verified."""

import contextlib

from pytest_tvm.adapt.outcome import Figures
from pytest_tvm.adapt.search import Attempt
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.jobs import Measure
from pytest_tvm.core.latency import Latency
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.compare import largest_error

_SECONDS = 0.3


def figures_of(judge: Judge, verified: Attempt) -> Figures:
    """For a split, the error is the whole chain's, and the time that of TVM's part."""
    if verified.trial.toolchain.only_compiles:
        return Figures()
    judge.tell("timing it against onnxruntime")
    measured = None
    with contextlib.suppress(WorkerDiedError, NoVerdictError, UsageError):
        measured = judge.ask(Measure(verified.trial, threads=1, seconds=_SECONDS))
    return Figures(_largest_error(verified), measured if isinstance(measured, Latency) else None)


def _largest_error(verified: Attempt) -> float:
    """Of the float outputs. The verdict has held the others to be equal."""
    if verified.joined:
        return verified.joined.error
    random = verified.trial.data.value.random_outputs
    errors = (
        largest_error({n: v for n, v in sample.expected.items() if n not in random}, actual)
        for sample, actual in verified.verdict.runs
    )
    return max(errors, default=0.0)
