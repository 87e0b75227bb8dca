"""A failing model, and the one question that reduction asks: does this one fail the same way?"""

import contextlib
import hashlib
import math
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from onnx import ModelProto

from pytest_tvm.core.case import ShapeMode, Value, Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import SaveValues, SymbolicShapes, Vary
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Sample, SampleSet, Trial, open_shelf, store
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.judging.refusals import REFUSALS
from pytest_tvm.models.cutting import Cutter
from pytest_tvm.models.graph import all_nodes, all_tensors, count_nodes
from pytest_tvm.models.weights import weight_bytes, weights_as_inputs

#: From here on, moving a candidate's weights takes longer than TVM's converters do.
_HEAVY_BYTES = 4 * 10**6
#: A probe costs this many nodes besides its own, and so many times that if it compiles.
_NODES_TO_START, _COMPILING = 10, 20

K = TypeVar("K")


@dataclass(frozen=True)
class Budget:
    """What a search may spend. Unlike time, work runs out at the same place on any machine."""

    seconds: float = math.inf
    #: In nodes that TVM imports.
    work: float = math.inf

    def share(self, part: float) -> "Budget":
        return Budget(self.seconds * part, self.work * part)


@dataclass(frozen=True)
class Candidate:
    """A model that may show the fault too."""

    model: ModelProto
    feed: Values
    shape_mode: ShapeMode | None = None
    must_shrink: bool = True
    #: Whether it is a plain cut, in which every value is as it was. Rewiring may fit by chance.
    keeps_values: bool = False

    @cached_property
    def digest(self) -> str:
        facts = self.model.SerializeToString(), self.shape_mode, self.feed
        return hashlib.sha256(pickle.dumps(facts)).hexdigest()


class _SpentError(Exception):
    """The budget is spent. The smallest failing model so far stands."""


def elements_in(model: ModelProto, feed: Values) -> int:
    fed = sum(value.size for value in feed.values() if isinstance(value, np.ndarray))
    return fed + sum(math.prod(tensor.dims) for tensor in all_tensors(model))


def size_of(model: ModelProto, feed: Values) -> tuple[int, ...]:
    """Every accepted cut makes this smaller, so reduction ends."""
    working = sum(node.op_type != "Identity" for node in all_nodes(model.graph))
    return working, count_nodes(model), len(model.graph.output), elements_in(model, feed)


class Reducer:
    """Holds the smallest failing model so far, and tries candidates within a budget."""

    def __init__(
        self, judge: Judge, start: Finding, scratch: Path, *, kept_op: str | None = None
    ) -> None:
        """No candidate may lose `kept_op`, the operator that the cause is named after."""
        self._judge = judge
        self._scratch = scratch
        scratch.mkdir(parents=True, exist_ok=True)
        self._kept_op = kept_op
        self._tried: set[str] = set()
        self._values: Mapping[str, Value] | None = None
        self._cutter: tuple[Finding, Cutter] | None = None
        self._deadline = self._work_left = math.inf
        #: The second is the last one that TVM was given with its weights.
        self._best = self._seen_whole = start
        #: Whether the fault shows with inputs in place of the weights. None until that is asked.
        self._shows_hollow: bool | None = None
        self.start = start

    @property
    def best(self) -> Finding:
        return self._best

    @property
    def model(self) -> ModelProto:
        return self.best.model

    @property
    def cutter(self) -> Cutter:
        """Of the best model. Making one takes a pass over all its nodes."""
        if self._cutter is None or self._cutter[0] is not self._best:
            self._cutter = self._best, Cutter(self.model)
        return self._cutter[1]

    @property
    def feed(self) -> Values:
        return self.best.sample.feed

    @contextlib.contextmanager
    def within(self, budget: Budget) -> Iterator[None]:
        """The block ends early, and in silence, once the budget is spent."""
        self._deadline, self._work_left = time.monotonic() + budget.seconds, budget.work
        with contextlib.suppress(_SpentError):
            yield

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    @property
    def values(self) -> Mapping[str, Value]:
        """The real values in the best model, each read from disk when asked for."""
        self._check_budget()  # a cut whose values are missing never comes to an attempt
        if self._values is None:
            path = self._scratch / "values"
            timed = replace(self.best, trial=self._timed())
            try:
                self._judge.ask(SaveValues(timed, path))
                self._values = open_shelf(path, "r")
            except WorkerDiedError:
                self._check_budget()  # if time was all that it lacked, a later step asks again
                self._values = {}
        return self._values

    @cached_property
    def dims(self) -> dict[str, list[int | str]]:
        """The symbolic shapes that inner values may have as inputs."""
        try:
            return self._judge.ask(SymbolicShapes(self.start))
        except WorkerDiedError:
            return {}

    def attempt(self, model: ModelProto, feed: Values, *, must_shrink: bool = True) -> bool:
        """Adopts the model if it is valid and fails in the same way."""
        return bool(self.first_of([(True, Candidate(model, feed, must_shrink=must_shrink))]))

    def first_of(self, candidates: Iterable[tuple[K, Candidate]]) -> K | None:
        """Adopts the first that is valid and fails in the same way, and gives its tag."""
        self._check_budget()
        taken: list[tuple[K, Candidate]] = []
        like = self._timed()

        def affordable() -> Iterator[tuple[Candidate, Trial, bool]]:
            work = 0
            for tag, each in candidates:
                if work >= self._work_left or self._is_out_of_time:
                    return
                if self._is_worth_trying(each) and all(each.digest != t.digest for _, t in taken):
                    taken.append((tag, each))
                    work += self._cost(each)
                    before, after = (count_nodes(f.model) for f in (self.start, self.best))
                    self._judge.tell(f"reducing {like.label}: {before:,} nodes → {after:,}")
                    yield each, self._timed(each.shape_mode), self._is_hollow(each.model)

        hit = self._judge.first(lambda each: self._same_fault_in(*each), affordable(), like)
        for _, each in taken[: hit[0] + 1] if hit else taken:
            self._tried.add(each.digest)
            self._work_left -= self._cost(each)
        if hit is None:
            self._check_budget()
            return None
        (tag, adopted), self._best = taken[hit[0]], hit[1]
        if not self._is_hollow(adopted.model):
            self._seen_whole = self._best
        if not adopted.keeps_values:
            self._values = None
        return tag

    def confirm(self) -> bool:
        """Whether the best model shows the fault with its weights too.

        If not, the last one that did is the best again, and later candidates keep their weights.
        """
        best = self._best
        if best is self._seen_whole or (
            best.shows_in(self._judge.refusal(best.trial, best.status))
            and self._is_still_news(best.trial)
        ):
            self._seen_whole = best
            return True
        self._best, self._shows_hollow = self._seen_whole, False
        self._tried, self._values = set(), None
        return False

    def shows_in(self, model: ModelProto, feed: Values) -> bool:
        """Whether a plain cut fails in the same way. It is not adopted."""
        if self.start.status not in REFUSALS:
            return self.start.shows_in(self.probe(model, feed, self.start.status))
        found = self._refusal(model, feed, self._timed(), self._is_hollow(model))
        return self.start.shows_in(found)

    def variant(self, model: ModelProto, feed: Values) -> Finding | None:
        """The same fault in another model, if that is valid and shows it. It is not adopted."""
        found = self.probe(model, feed, self.start.status)
        is_same = found and self.start.shows_in(found) and self._is_still_news(found.trial)
        return found if is_same else None

    def probe(self, model: ModelProto, feed: Values, like: Status | None = None) -> Finding | None:
        """How another model fails, if it is valid and does."""
        try:
            trial = self._judge.make(Vary(self._timed(), self._scratch, model, feed))
        except NoVerdictError:
            return None
        return self._in(trial, self._judge.probe(trial, like=like).finding)

    def _is_worth_trying(self, candidate: Candidate) -> bool:
        model, feed = candidate.model, candidate.feed
        if candidate.must_shrink and size_of(model, feed) >= size_of(self.model, self.feed):
            return False
        if self._kept_op and all(node.op_type != self._kept_op for node in all_nodes(model.graph)):
            return False
        return candidate.digest not in self._tried

    def _same_fault_in(self, candidate: Candidate, like: Trial, is_hollow: bool) -> Finding | None:
        """It may run in any thread. Most candidates do not fail, and then need no reference."""
        start, model, feed, found = self.start, candidate.model, candidate.feed, None
        if start.status in REFUSALS:
            found = self._refusal(model, feed, like, is_hollow)
            if not start.shows_in(found):
                return None
        folder = self._scratch / candidate.digest
        with contextlib.suppress(NoVerdictError):
            trial = self._judge.make(Vary(like, folder, model, feed, not candidate.keeps_values))
            found = found or self._judge.probe(trial, like=start.status).finding
            if start.shows_in(found) and (is_hollow or self._is_still_news(trial)):
                return self._in(trial, found)
        shutil.rmtree(folder, ignore_errors=True)
        return None

    def _is_still_news(self, trial: Trial) -> bool:
        """A fault must not slide into one that shows without its pass, or on the other build."""
        start = self.start
        if start.stock_pass and start.seen_in.pass_name != start.stock_pass:  # or only it can raise
            without = trial.with_passes(trial.toolchain.passes[:-1])
            if self._judge.probe(without).finding:
                return False
        if self.start.standing != "new":
            return True
        assert self._judge.rival
        assert self.start.on_rival
        there = self._judge.probe(self._judge.rival.taking(trial))
        had_passed = self.start.on_rival.status.is_green
        return there.status.is_green or there.is_rounding or not (had_passed or there.finding)

    def _refusal(
        self, model: ModelProto, feed: Values, like: Trial, is_hollow: bool
    ) -> Finding | None:
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            stored = store(weights_as_inputs(model) if is_hollow else model, Path(name))
            data = store(SampleSet([Sample(feed, None)]), Path(name))
            trial = replace(like, model=stored, original=stored, data=data, is_part=True)
            return self._judge.refusal(trial, self.start.status)

    def _is_hollow(self, model: ModelProto) -> bool:
        """Whether TVM gets inputs in place of this model's weights."""
        if self.start.status not in REFUSALS or weight_bytes(model) < _HEAVY_BYTES:
            return False
        if self._shows_hollow is None:
            found = self._refusal(self.model, self.feed, self._timed(), True)
            self._shows_hollow = self.start.shows_in(found)
        return self._shows_hollow

    def _in(self, trial: Trial, found: Finding | None) -> Finding | None:
        trial = replace(trial, limits=self.start.trial.limits)
        start = self.start
        return found and replace(
            found, trial=trial, on_rival=start.on_rival, stock_pass=start.stock_pass
        )

    def _cost(self, candidate: Candidate) -> int:
        factor = 1 if self.start.position.stage == "import" else _COMPILING
        return factor * (count_nodes(candidate.model) + _NODES_TO_START)

    @property
    def _is_out_of_time(self) -> bool:
        # A candidate that is cut short would look like the timeout that is being reduced.
        is_timeout = self.start.status is Status.TIMEOUT
        return self.seconds_left <= (self.start.trial.limits.seconds if is_timeout else 0)

    def _check_budget(self) -> None:
        if self._work_left <= 0 or self._is_out_of_time:
            raise _SpentError

    def _timed(self, shape_mode: ShapeMode | None = None) -> Trial:
        trial, limits = self.best.trial, self.start.trial.limits
        limits = replace(limits, seconds=min(limits.seconds, self.seconds_left))
        return replace(trial, limits=limits, shape_mode=shape_mode or trial.shape_mode)
