"""A failing model, and the one question that reduction asks: does this one fail the same way?"""

import math
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from pytest_tvm.core.case import Case, Outcome, ShapeMode, ShapeSet, Value, Values
from pytest_tvm.core.result import Status
from pytest_tvm.isolation.checker import Checker
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.models.graph import all_nodes, all_tensors, count_nodes

Progress = Callable[[str], None]


class OutOfTimeError(Exception):
    """The budget is spent. The best specimen so far stands."""


@dataclass(frozen=True, eq=False)
class Specimen:
    model: ModelProto
    feed: Values
    shape_mode: ShapeMode
    outcome: Outcome

    def as_case(self, original: Case) -> Case:
        return replace(
            original,
            source=self.model.SerializeToString(),
            feeds=(self.feed,),
            shape_mode=self.shape_mode,
            shape_sets=(ShapeSet(),),
            opset=None,
            inputs={},
            is_trial=True,
        )

    @property
    def elements(self) -> int:
        fed = sum(value.size for value in self.feed.values() if isinstance(value, np.ndarray))
        return fed + sum(math.prod(tensor.dims) for tensor in all_tensors(self.model))

    @property
    def size(self) -> tuple[int, ...]:
        """Every accepted cut makes this smaller, so reduction ends."""
        working = sum(node.op_type != "Identity" for node in all_nodes(self.model.graph))
        return working, count_nodes(self.model), len(self.model.graph.output), self.elements


class SavedValues(Mapping[str, Value]):
    """Every value in a graph, read from disk when asked for."""

    def __init__(self, path: Path, offsets: dict[str, int], dims: dict[str, list[Any]]) -> None:
        self._path = path
        self._offsets = offsets
        #: Symbolic shapes, in dynamic mode.
        self.dims = dims

    def __getitem__(self, name: str) -> Value:
        offset = self._offsets[name]
        with self._path.open("rb") as file:
            file.seek(offset)
            return pickle.load(file)

    def __contains__(self, name: object) -> bool:
        return name in self._offsets

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)


class Bench:
    """Holds the smallest specimen so far, and tries candidates against the clock."""

    def __init__(
        self, checker: Checker, case: Case, start: Specimen, scratch: Path, progress: Progress
    ) -> None:
        self._checker = checker
        self._case = case
        self._scratch = scratch
        self._progress = progress
        self._tried: set[int] = set()
        self._values: SavedValues | None = None
        self._deadline = 0.0
        self.start = self.best = start

    def allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    @property
    def values(self) -> SavedValues:
        """The real values in the best specimen."""
        self._check_clock()  # a cut whose values are missing never comes to an attempt
        if self._values is None:
            path = self._scratch / "values.pickle"
            try:
                offsets, dims = self._checker.call("save_values", self._timed(self.best), path)
            except WorkerDiedError:
                self._check_clock()  # if time was all that it lacked, a later step asks again
                offsets, dims = {}, {}
            self._values = SavedValues(path, offsets, dims)
        return self._values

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
        candidate = Specimen(model, feed, shape_mode or self.best.shape_mode, self.best.outcome)
        if must_shrink and candidate.size >= self.best.size:
            return False
        case = self._timed(candidate)
        key = hash((case.source, case.shape_mode, pickle.dumps(feed)))
        if key in self._tried:
            return False
        self._tried.add(key)
        before, after = (count_nodes(each.model) for each in (self.start, self.best))
        self._progress(f"reducing {self._case.model}: {before:,} nodes → {after:,}")
        symptom = self.start.outcome.symptom
        assert symptom
        outcome = self._checker.probe(case, like=symptom)
        if not symptom.shows_in(outcome.symptom):
            return False
        self.best = replace(candidate, outcome=outcome)
        if not keeps_values:
            self._values = None
        return True

    def _check_clock(self) -> None:
        # A candidate that is cut short would look like the timeout that is being reduced.
        is_timeout = self.start.outcome.status is Status.TIMEOUT
        if self.seconds_left <= (self._case.timeout if is_timeout else 0):
            raise OutOfTimeError

    def _timed(self, specimen: Specimen) -> Case:
        seconds = min(self._case.timeout, self.seconds_left)
        return replace(specimen.as_case(self._case), timeout=seconds)
