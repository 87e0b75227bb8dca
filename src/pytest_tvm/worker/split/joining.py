"""Running a chain with TVM's outputs in it, and comparing the result with the original's."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.chain import Chain, Joined, Side
from pytest_tvm.core.jobs import JoinChain
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Difference, Status
from pytest_tvm.core.text import shorten
from pytest_tvm.core.trial import Sample
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.judging.in_worker.bound import BOUND
from pytest_tvm.judging.in_worker.mismatch import ROUNDING_MARGIN
from pytest_tvm.models.compare import (
    TOLERANCES,
    as_array_like,
    compare,
    distance,
    is_float,
    largest_error,
    scale_of,
    widen,
)
from pytest_tvm.models.splitting import draws_random_numbers
from pytest_tvm.worker.split.imposed import Imposed

#: How often TVM's rounding is imitated, to see whether it explains a difference.
_SHAKES = 8


def join_chain(job: JoinChain) -> Joined:
    marker.stage("reference")
    try:
        return _joined(job)
    except RefusalError as refusal:
        reason = f"onnxruntime cannot run the written parts: {shorten(str(refusal), 300)}"
        raise NoVerdictError(Status.NO_REFERENCE, reason) from None


def _joined(job: JoinChain) -> Joined:
    """Rounding may tip a near tie on some inputs. If it does so on all, nothing is verified."""
    chain, ends, is_ever_near = job.chain, _Ends(job.chain), False
    rounded, error = list[Difference](), 0.0
    for index, sample in enumerate(chain.part.samples[: len(chain.whole.samples)]):
        ran = (actual for each, actual in job.runs if not compare(sample.feed, each.feed, 0.0))
        actual = sample.expected if chain.part.toolchain.only_compiles else next(ran, None)
        if actual is None:  # the verdict has a note on this edge
            continue
        actual = {n: as_array_like(right, actual[n]) for n, right in sample.expected.items()}
        if (one := ends.judged(index, actual)).wrong:
            return one
        rounded, error = [*rounded, *one.rounded], max(error, one.error)
        is_ever_near |= not sample.edge and all((e.error or 1) <= BOUND for e in one.rounded)
    return Joined(tuple(rounded), None if is_ever_near else next(iter(rounded), None), error)


class _Ends:
    """Runs the original and onnxruntime's parts, all on the same random numbers."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._sides = {s: Imposed(m.value, draws_random_numbers) for s, m in chain.sides.items()}
        self._original = Imposed(chain.whole.original.value, draws_random_numbers)

    def judged(self, index: int, actual: Values) -> Joined:
        """On one sample, for which TVM gave `actual`."""
        whole, sample = self._chain.whole, self._chain.part.samples[index]
        feed = whole.samples[index].feed
        values = self._through("before", feed | self._chain.draws.value[index])
        if differences := compare(sample.feed, values):  # then TVM ran on something else
            return Joined(wrong=differences[0])
        if (after := self._sides.get("after")) and after.nodes:
            values |= after.results_in(after.run_freely(values | sample.expected))
        ran = self._original.run(feed | self._original.results_in(values))
        expected = {each.name: ran[each.name] for each in whole.original.value.graph.output}

        def outputs(of_tvm: Values) -> Values:
            return self._through("after", values | of_tvm)

        found, limits = outputs(actual), (whole.tolerance, whole.output_tolerances)
        differences = compare(expected, found, *limits)
        if differences and compare(expected, outputs(sample.expected), *limits):
            return Joined(wrong=differences[0])
        # The verdict on TVM's part has the last word on the outputs that it gives itself.
        later = [each for each in differences if each.output not in actual]
        if later and (
            limits != (None, {})
            or not _explains(later, sample, actual, lambda v: compare(expected, outputs(v), 0.0))
        ):
            return Joined(wrong=later[0])
        return Joined(tuple(later[:1]), error=largest_error(expected, found))

    def _through(self, side: Side, values: Values) -> Values:
        return self._sides[side].run(values) if side in self._sides else values


def _explains(
    differences: list[Difference],
    sample: Sample,
    actual: Values,
    differing: Callable[[Values], list[Difference]],
) -> bool:
    """Whether the outputs differ as much once the right values are moved as TVM's may be."""
    random, left = np.random.default_rng(0), {each.output: each for each in differences}
    for _ in range(_SHAKES):
        with contextlib.suppress(RefusalError):
            shaken = {n: _shaken(right, actual[n], random) for n, right in sample.expected.items()}
            for noise in differing(shaken):
                found = left.get(noise.output)
                if found and _size(found) <= ROUNDING_MARGIN * _size(noise):
                    del left[noise.output]
        if not left:
            return True
    return False


def _size(difference: Difference) -> float:
    """Another index or another shape is as far off as can be."""
    return math.inf if difference.error is None else difference.error


def _shaken(right: Value, actual: Value, random: np.random.Generator) -> Value:
    """Each value moves in proportion to itself, so a small one that TVM has lost stays a fault."""
    if not is_float(right.dtype) or right.shape != actual.shape:
        return actual
    with np.errstate(all="ignore"):
        errors = distance(right, actual) / scale_of(right)
        level = errors[np.isfinite(errors)].max(initial=TOLERANCES.get(right.dtype.name, 0.0))
        moved = widen(right) * (1 + level * random.uniform(-1, 1, right.shape))
        return np.asarray(moved).astype(right.dtype)
