"""A failing model, and the one question that reduction asks: does this one fail the same way?"""

import contextlib
import math
import pickle
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto

from pytest_tvm.core.case import ShapeMode, Value, Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import SaveValues, SymbolicShapes, Vary
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Trial, open_shelf
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import all_nodes, all_tensors, count_nodes


class _OutOfTimeError(Exception):
    """The budget is spent. The smallest failing model so far stands."""


def elements_in(model: ModelProto, feed: Values) -> int:
    fed = sum(value.size for value in feed.values() if isinstance(value, np.ndarray))
    return fed + sum(math.prod(tensor.dims) for tensor in all_tensors(model))


def size_of(model: ModelProto, feed: Values) -> tuple[int, ...]:
    """Every accepted cut makes this smaller, so reduction ends."""
    working = sum(node.op_type != "Identity" for node in all_nodes(model.graph))
    return working, count_nodes(model), len(model.graph.output), elements_in(model, feed)


class Reducer:
    """Holds the smallest failing model so far, and tries candidates against the clock."""

    def __init__(
        self, judge: Judge, start: Finding, scratch: Path, *, kept_op: str | None = None
    ) -> None:
        """No candidate may lose `kept_op`, the operator that the cause is named after."""
        self._judge = judge
        self._scratch = scratch
        scratch.mkdir(parents=True, exist_ok=True)
        self._kept_op = kept_op
        self._tried: set[int] = set()
        self._values: Mapping[str, Value] | None = None
        self._deadline = math.inf
        self._best = start
        self.start = start

    @property
    def best(self) -> Finding:
        return self._best

    @property
    def model(self) -> ModelProto:
        return self.best.model

    @property
    def feed(self) -> Values:
        return self.best.sample.feed

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """The block ends early, and in silence, once the time is up."""
        self._deadline = time.monotonic() + seconds
        with contextlib.suppress(_OutOfTimeError):
            yield

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    @property
    def values(self) -> Mapping[str, Value]:
        """The real values in the best model, each read from disk when asked for."""
        self._check_clock()  # a cut whose values are missing never comes to an attempt
        if self._values is None:
            path = self._scratch / "values"
            timed = replace(self.best, trial=self._timed())
            try:
                self._judge.ask(SaveValues(timed, path))
                self._values = open_shelf(path, "r")
            except WorkerDiedError:
                self._check_clock()  # if time was all that it lacked, a later step asks again
                self._values = {}
        return self._values

    @cached_property
    def dims(self) -> dict[str, list[int | str]]:
        """The symbolic shapes that inner values may have as inputs."""
        try:
            return self._judge.ask(SymbolicShapes(self.start))
        except WorkerDiedError:
            return {}

    def attempt(
        self,
        model: ModelProto,
        feed: Values,
        *,
        shape_mode: ShapeMode | None = None,
        must_shrink: bool = True,
        keeps_values: bool = False,
    ) -> bool:
        """Adopt the candidate if it is valid and fails in the same way."""
        self._check_clock()
        if must_shrink and size_of(model, feed) >= size_of(self.model, self.feed):
            return False
        if self._kept_op and all(node.op_type != self._kept_op for node in all_nodes(model.graph)):
            return False
        key = hash((model.SerializeToString(), shape_mode, pickle.dumps(feed)))
        if key in self._tried:
            return False
        self._tried.add(key)
        before, after = (count_nodes(each.model) for each in (self.start, self.best))
        self._judge.tell(f"reducing {self.start.trial.label}: {before:,} nodes → {after:,}")
        folder = self._scratch / f"candidate-{len(self._tried)}"
        # A plain cut keeps every value as it was. Rewiring may fit by chance.
        job = Vary(self._timed(shape_mode), folder, model, feed, must_scale=not keeps_values)
        found = self._fault_in(job, self.start.status)
        if not (found and self.start.shows_in(found)):
            shutil.rmtree(folder, ignore_errors=True)
            return False
        self._best = found
        if not keeps_values:
            self._values = None
        return True

    def probe(self, model: ModelProto, feed: Values, like: Status | None = None) -> Finding | None:
        """How another model fails, if it is valid and does."""
        return self._fault_in(Vary(self._timed(), self._scratch, model, feed), like)

    def _fault_in(self, job: Vary, like: Status | None) -> Finding | None:
        try:
            trial = self._judge.make(job)
        except NoVerdictError:
            return None
        found = self._judge.probe(trial, like=like).finding
        return found and replace(found, trial=replace(trial, limits=self.start.trial.limits))

    def _check_clock(self) -> None:
        # A candidate that is cut short would look like the timeout that is being reduced.
        is_timeout = self.start.status is Status.TIMEOUT
        if self.seconds_left <= (self.start.trial.limits.seconds if is_timeout else 0):
            raise _OutOfTimeError

    def _timed(self, shape_mode: ShapeMode | None = None) -> Trial:
        trial, limits = self.best.trial, self.start.trial.limits
        limits = replace(limits, seconds=min(limits.seconds, self.seconds_left))
        return replace(trial, limits=limits, shape_mode=shape_mode or trial.shape_mode)
