"""--tvm-explore: Hypothesis looks for the shapes and values that nobody listed."""

import contextlib
import random
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import hypothesis
import msgspec
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample, Unsatisfiable

from pytest_tvm.core.case import Case, InputSetting, Shapes, ShapeSet, Values
from pytest_tvm.core.outdir import write_atomically
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import count
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.engine import draws
from pytest_tvm.engine.trials import Trials
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.signature import signature_of
from pytest_tvm.models.usage import Usage
from pytest_tvm.zoo.plan import settings_lines

Example = tuple[Shapes, dict[str, InputSetting]]
_SHRINK_SECONDS = 120
_MOSTLY = 0.9
_LISTED_ELEMENTS = 32
#: With frozen dims each example is compiled anew, so they get one for this many symbolic ones.
_EXAMPLES_PER_FROZEN = 10
_MOST_DIMS_AT_ONE = 8


class Explorer:
    """Runs one case on many drawn examples."""

    def __init__(
        self,
        judge: Judge,
        trials: Trials,
        case: Case,
        last_failure: Path | None,
        nonfinite: bool,
    ) -> None:
        """`last_failure` is the file that holds the failure found last time."""
        self._judge = judge
        self._trials = trials
        self._case = case
        self._last_failure = last_failure
        self._nonfinite = nonfinite
        self._seen: dict[str, Verdict] = {}
        self._tally: Counter[Status] = Counter()
        self._ranges = ShapeSet(ranges=case.shape_sets[0].ranges)
        self._first: Verdict | None = None
        self._deadline = float("inf")

    def explore(self) -> Verdict:
        """The verdict on the simplest failing example, or a summary of all that were tried."""
        notes: list[str] = []
        verdict = self._examine(self._case)
        if (
            self._case.shape_mode == "dynamic"
            and self._fails_to_build(verdict)
            and self._case.explore_static
        ):
            notes.append("explored with frozen dims, since the dynamic build fails")
            self._case = replace(self._case, shape_mode="static")
            verdict = self._examine(self._case)
        if verdict.status.is_error or verdict.status in (Status.SKIPPED, Status.UNCONVERTIBLE):
            return verdict
        if failure := self._simplest_failure(notes):
            return failure
        if verdict.status.is_fault:
            return verdict
        summary = self._summary(verdict, notes)
        if self._case.shape_mode == "static" or not self._case.explore_static:
            return summary
        examples = self._case.explore // _EXAMPLES_PER_FROZEN
        self._case = replace(self._case, shape_mode="static", explore=examples)
        self._seen, self._tally, self._first, self._deadline = {}, Counter(), None, float("inf")
        if failure := self._simplest_failure(notes):
            return failure.noting("it was found with frozen dims; the dynamic build passes")
        message = f"{summary.message}; with frozen dims, {self._tally[Status.PASSED]} more passed"
        return replace(summary, message=message, notes=tuple(notes))

    def _simplest_failure(self, notes: list[str]) -> Verdict | None:
        example = self._remembered_failure() or self._search() or self._failure_at_size_one()
        if example is None:
            return None
        failure = self._examine(self._as_case(example))
        if not failure.status.is_fault:
            notes.append("one example failed, but not when it ran alone")
            return None
        self._remember(example)
        return failure.noting(*notes, f"pin it in tvm-zoo.toml:\n{self._pin(example, failure)}")

    def _failure_at_size_one(self) -> Example | None:
        """Passes treat a frozen 1 specially. Hypothesis would try it, but mostly with zeros."""
        is_frozen = self._case.shape_mode == "static"
        dims = signature_of(load_model(self._case.path)).dims if is_frozen else []
        ranges = self._ranges.ranges
        dims = [dim for dim in dims if dim not in ranges or 1 in ranges[dim]]
        choices = [tuple(dims), *((dim,) for dim in dims[:_MOST_DIMS_AT_ONE])]
        for ones in filter(None, dict.fromkeys(choices)):
            sets = (replace(self._ranges, dims=dict.fromkeys(ones, 1)),)
            case = replace(self._case, shape_sets=sets, feeds=(), is_example=True)
            verdict = self._examine(case, is_probe=True)
            if verdict.finding:
                return verdict.finding.whole_sample.shapes, {}
            self._tally[verdict.status] += 1
        return None

    def _examine(self, case: Case, *, is_probe: bool = False) -> Verdict:
        try:
            trial = self._trials.for_case(case)
        except NoVerdictError as error:
            return error.verdict
        verdict = self._judge.probe(trial) if is_probe else self._judge.examine(trial)
        return replace(verdict, shape_mode=case.shape_mode, runs=())

    def _probe(self, example: Example) -> Verdict:
        return self._examine(self._as_case(example), is_probe=True)

    @staticmethod
    def _fails_to_build(verdict: Verdict) -> bool:
        return bool(verdict.finding and verdict.finding.position.stage in ("import", "compile"))

    def _as_case(self, example: Example) -> Case:
        shapes, patterns = example
        inputs = patterns | self._case.inputs
        sets = (ShapeSet(shapes=shapes),)
        return replace(self._case, shape_sets=sets, inputs=inputs, feeds=(), is_example=True)

    def _search(self) -> Example | None:
        if not self._case.explore:
            return None
        usage = Usage(load_model(self._case.path))
        names = [name for name in usage.signature.inputs if name not in self._case.inputs]
        shapes = draws.shapes(usage, self._ranges, draws.MAX_ELEMENTS)
        edges = self._edges() if usage.signature.is_symbolic else []
        examples = st.tuples(
            st.one_of(shapes, st.sampled_from(edges)) if edges else shapes,
            draws.patterns(usage, names, self._nonfinite),
        )
        settings = hypothesis.settings(
            max_examples=2 * self._case.explore,  # some come twice, and count once
            database=None,
            deadline=None,
            derandomize=False,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            verbosity=hypothesis.Verbosity.quiet,
        )
        with contextlib.suppress(NoSuchExample, Unsatisfiable):
            source = random.Random(self._case.seed)
            return hypothesis.find(examples, self._fails, settings=settings, random=source)
        return None

    def _edges(self) -> list[Shapes]:
        """The shapes at which a dynamic case can fail, the smallest first."""
        try:
            trial = self._trials.for_case(replace(self._case, shape_mode="dynamic"))
        except NoVerdictError:
            return []
        edges = (s for s in trial.samples if s.edge and s.edge.dims and not s.edge.is_only_noted)
        return [sample.shapes for sample in edges][::-1]

    def _fails(self, example: Example) -> bool:
        key = repr(example)
        if key not in self._seen:
            has_enough = self._first is None and len(self._seen) >= self._case.explore
            if has_enough or time.monotonic() > self._deadline:
                return False
            self._judge.tell(f"exploring {self._case.label}: {count(len(self._seen), 'example')}")
            self._seen[key] = self._probe(example)
            self._tally[self._seen[key].status] += 1
        verdict = self._seen[key]
        if not verdict.status.is_fault:
            return False
        if self._first is None:
            self._first, self._deadline = verdict, time.monotonic() + _SHRINK_SECONDS
        return _essence(verdict) == _essence(self._first)

    def _summary(self, ordinary: Verdict, notes: list[str]) -> Verdict:
        green = Status.COMPILED if self._tally[Status.COMPILED] else Status.PASSED
        tried, passed = self._tally.total(), self._tally[green]
        unclear = self._tally[Status.INCONCLUSIVE]
        discarded = (
            sum(n for status, n in self._tally.items() if not status.is_fault) - passed - unclear
        )
        counts = f"{passed} {green}, {unclear} inconclusive, {discarded} discarded"
        message = f"{count(tried, 'example')}: {counts}"
        if discarded >= _MOSTLY * tried:
            notes.append("onnxruntime rejected nearly every example, so little was explored")
        status = green if passed else Status.INCONCLUSIVE
        return replace(
            ordinary, status=status, message=message, notes=tuple(notes), shared_build=False
        )

    def _remembered_failure(self) -> Example | None:
        try:
            stored = self._last_failure.read_bytes() if self._last_failure else b""
            example: Example = msgspec.json.decode(stored, type=Example)
        except (OSError, msgspec.DecodeError):
            return None
        signature = signature_of(load_model(self._case.path))
        inputs = signature.inputs
        fits = example[0].keys() == inputs.keys() >= example[1].keys()
        if not fits or any(inputs[name].misfit(shape) for name, shape in example[0].items()):
            return None
        is_wanted = signature.meets(example[0], self._ranges)
        return example if is_wanted and self._probe(example).status.is_fault else None

    def _remember(self, example: Example) -> None:
        if self._last_failure:
            with contextlib.suppress(OSError):
                write_atomically(self._last_failure, msgspec.json.encode(example))

    def _pin(self, example: Example, failure: Verdict) -> str:
        feed: Values = failure.finding.whole_sample.feed if failure.finding else {}
        inputs = {name: _as_setting(how, feed.get(name)) for name, how in example[1].items()}
        return settings_lines(self._case.label, example[0], inputs)


def _essence(verdict: Verdict) -> tuple[object, ...]:
    """A mismatch may go from values to shape as it shrinks, but must stay with its operator."""
    assert verdict.finding
    symptom = verdict.finding.symptom
    return symptom.status, symptom.op, symptom.status is Status.MISMATCH or symptom.how


def _as_setting(how: InputSetting, value: object) -> dict[str, Any]:
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf":
        if (value == value.flat[0]).all():
            return {"value": value.flat[0].item()}
        if value.size <= _LISTED_ELEMENTS:
            return {"value": value.tolist()}
    return {"pattern": how.pattern, "scale": how.scale, "seed": how.seed}
