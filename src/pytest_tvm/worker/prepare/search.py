"""Finding shapes and values that onnxruntime accepts and that test something."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Case, InputSetting, Shapes, ShapeSet, Value, Values
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import quoted, shorten
from pytest_tvm.core.trial import Edge, Origins, Sample
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.compare import arrays_in, compare, is_float
from pytest_tvm.models.inference import infer
from pytest_tvm.models.signature import Signature
from pytest_tvm.models.sizes import ShapeSpace, Sizes
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.values import FILLS, TAMER_FILLS, Fill, make_value
from pytest_tvm.worker.prepare.value_edges import ValueEdges
from pytest_tvm.worker.prepare.worth import Appraiser, Undefined
from pytest_tvm.zoo.plan import settings_lines

SEARCH_SECONDS = 60
#: So many sets of sizes are tried with the usual values, before any is with odd ones.
_LIKELY_PROPOSALS = 6
#: How many other seeds are tried for a sample that would prove little.
_REDRAWS = 4
_MOST_SWITCHED = 6
Fills = dict[str, Fill]


@dataclass(frozen=True)
class Found:
    """A sample, and the choices that led to it."""

    space: ShapeSpace
    sizes: Sizes
    fills: Fills
    sample: Sample
    #: Added to the case's seed.
    draw: int = 0


class Search:
    """Tries sizes and values for the inputs that the user has left open."""

    def __init__(
        self, usage: Usage, reference: Reference, appraiser: Appraiser, case: Case, given: Values
    ) -> None:
        self._usage = usage
        self._reference = reference
        self._appraiser = appraiser
        self._case = case
        self._given = given
        inputs = usage.signature.inputs
        self._open = [name for name in inputs if name not in given and name not in case.inputs]
        self._integers = [n for n in self._open if not is_float(inputs[n].dtype or np.dtype("f"))]
        self._first_refusal: tuple[Shapes, str] | None = None
        for name, declared in inputs.items():
            if declared.dtype is None and name not in given:
                message = f"input {quoted(name)} is not a tensor, so no value can be made for it"
                raise NoVerdictError(Status.NO_REFERENCE, message)

    def find(self, fixed: ShapeSet) -> Found | None:
        """None if onnxruntime rejects everything that was tried."""
        found = self._find_shapes(self._with_given_shapes(fixed))
        return found and self._best_values(self._for_each_branch(self._spread(self._grown(found))))

    def other_sizes(self, found: Found) -> Sample | None:
        for sizes in found.space.variations(found.sizes):
            if sizes != found.sizes and (sample := self.at_sizes(found, sizes)):
                return sample
        return None

    def at_sizes(self, found: Found, sizes: Sizes) -> Sample | None:
        """A sample with values of the same kind as `found`'s, at these sizes."""
        sample = self._try(found.space, sizes, found.fills)
        if not sample or not all(map(math.prod, sample.shapes.values())):
            return sample
        return self._best_values(Found(found.space, sizes, found.fills, sample)).sample

    def feed(self, space: ShapeSpace, sizes: Sizes, fills: Fills, draw: int = 0) -> Values:
        shapes, seed = space.shapes(sizes), self._case.seed + draw
        ways: dict[str, Fill | InputSetting] = {**fills, **self._case.inputs}
        return {
            name: self._given[name]
            if name in self._given
            else make_value(self._usage, name, shapes, seed, ways[name])
            for name in shapes
        }

    def other_branches(self, found: Found) -> list[Sample]:
        """The same inputs with each switch set otherwise, so that both sides of an If run."""
        return self._run_switched(found.sample.feed, found.space.shapes(found.sizes))

    def each_branch(self, found: Found, sizes: Sizes) -> list[Sample]:
        """A sample at these sizes for each setting of the switches that gives other results."""
        samples = list(filter(None, [self.at_sizes(found, sizes)]))
        feed = samples[0].feed if samples else self.feed(found.space, sizes, found.fills)
        for other in self._run_switched(feed, found.space.shapes(sizes)):
            if all(compare(each.expected, other.expected, 0.0) for each in samples):
                samples.append(other)
        return samples

    def switched(self, feed: Values, shapes: Shapes) -> list[tuple[str, Values]]:
        """Copies of the feed, each with the name of the one switch that it sets otherwise."""
        return [
            (name, feed | {name: np.full(feed[name].shape, value).astype(feed[name].dtype)})
            for name in self._open
            if isinstance(feed[name], np.ndarray) and feed[name].size == 1
            for value in self._usage.deciding_values(name, shapes)
            if value != feed[name].item()
        ][:_MOST_SWITCHED]

    def edge_values(self, ordinary: Sample) -> list[Sample]:
        """Samples of the same shapes with the values that people feed, such as NaN or a tie."""
        if self._case.is_example:
            return []
        parts = self._usage, self._reference, self._appraiser
        return ValueEdges(*parts, ordinary, self._open, self._case.seed).samples()

    def untamed(self, found: Found) -> list[Sample]:
        """The natural values, where they gave way to tamer ones because float16 overflows."""
        if self._case.is_example or set(found.fills.values()) <= {"natural"}:
            return []
        sample = self._try(found.space, found.sizes, dict.fromkeys(self._open, "natural"))
        if not sample or self._appraiser.undefined(sample.feed) is not Undefined.FLOAT16_OVERFLOW:
            return []
        return [replace(sample, edge=Edge("normally distributed inputs", is_only_noted=True))]

    def other_values(self, found: Found) -> Sample | None:
        if not self._open:
            return None
        return self._try(found.space, found.sizes, found.fills, found.draw + 1)

    def explain_refusal(self) -> str:
        if not self._first_refusal:
            return "no sizes were found that lie in all the ranges that are set"
        shapes, reason = self._first_refusal
        # An error in a body comes wrapped in one for each If and Loop around it.
        reason = reason[max(reason.rfind("Non-zero status code"), 0) :]
        names, signature = self._usage.inputs_behind(reason), self._usage.signature
        integers = [name for name in names if name in self._integers]
        if not names:
            return f"onnxruntime cannot run the model: {shorten(reason, 300)}"
        names = integers or names
        listed = ", ".join(map(quoted, names[:3]))
        is_of_sizes = not integers and any(signature.inputs[name].is_symbolic for name in names)
        advice = advice_on(self._case, signature, shapes, [] if is_of_sizes else names)
        return (
            f"onnxruntime rejects all that was tried for input {listed}: "
            f"{shorten(reason, 300)}\n{advice}"
        )

    def _with_given_shapes(self, fixed: ShapeSet) -> ShapeSet:
        shapes = {
            name: list(np.shape(setting.value))
            for name, setting in self._case.inputs.items()
            if isinstance(setting.value, list) and _is_regular(setting.value)
        }
        inputs = self._usage.signature.inputs
        shapes = {n: shape for n, shape in shapes.items() if not inputs[n].misfit(shape)}
        given = {n: list(getattr(value, "shape", ())) for n, value in self._given.items()}
        return replace(fixed, shapes=shapes | fixed.shapes | given)

    def _find_shapes(self, fixed: ShapeSet) -> Found | None:
        inputs = self._usage.signature.inputs
        is_rankless = any(e.dims is None and n not in fixed.shapes for n, e in inputs.items())
        spaces = [
            ShapeSpace(self._usage, fixed, r) for r in ((2, 4, 3, 1) if is_rankless else (2,))
        ]
        # The ranks take turns, or a wrong one would use up the time on its largest sizes.
        turns = itertools.zip_longest(*(space.proposals() for space in spaces))
        proposals = (
            (number, space, sizes)
            for number, turn in enumerate(turns)
            for space, sizes in zip(spaces, turn, strict=True)
            if sizes is not None
        )
        # Wrong sizes are likelier than odd values, and the odd values are many runs each.
        likely = list(itertools.islice(proposals, _LIKELY_PROPOSALS * len(spaces)))
        odd = self._odd_fills()
        attempts = itertools.chain(
            ((space, sizes, self._usual_fills(thorough=n < 2)) for n, space, sizes in likely),
            ((space, sizes, odd) for n, space, sizes in likely if n < 2),
            ((space, sizes, self._usual_fills(thorough=False)) for _, space, sizes in proposals),
        )
        deadline = time.monotonic() + min(SEARCH_SECONDS, self._case.limits.seconds / 3)
        empty: list[Found] = []
        for space, sizes, choices in attempts:
            for fills in choices:
                if sample := self._try(space, sizes, fills):
                    if any(array.size for array in arrays_in(sample.expected)):
                        return Found(space, sizes, fills, sample)
                    empty.append(Found(space, sizes, fills, sample))
                    break
            if len(empty) > 5 or time.monotonic() > deadline:
                break
        return empty[0] if empty else None

    def _usual_fills(self, *, thorough: bool) -> list[Fills]:
        """All integer inputs get the same kind of values."""
        natural: Fills = dict.fromkeys(self._open, "natural")
        fills: Sequence[Fill] = FILLS if thorough else ("natural", "ones")
        tries = [natural | dict.fromkeys(self._integers, fill) for fill in fills]
        return tries if self._integers else [natural]

    def _odd_fills(self) -> list[Fills]:
        """Each integer input gets its own kind of values, or the floats get plain ones too."""
        tries = self._usual_fills(thorough=True)
        usual = len(tries)
        if 1 < len(self._integers) <= 4:
            plain: tuple[Fill, ...] = ("zeros", "ones", "large")
            mixes = itertools.product(plain, repeat=len(self._integers))
            tries += [tries[0] | dict(zip(self._integers, mix, strict=True)) for mix in mixes]
        tries += [dict.fromkeys(self._open, fill) for fill in FILLS]
        return [fills for i, fills in enumerate(tries) if i >= usual and fills not in tries[:i]]

    def _grown(self, found: Found) -> Found:
        """Strides can shrink an axis to a single row or frame, over which Softmax is always 1."""
        space = found.space

        def single_axes(sizes: Sizes) -> int:
            inferred = infer(self._usage.model, space.shapes(sizes)).values()
            return sum((each.dims or []).count(1) for each in inferred)

        larger = list(space.enlarged(found.sizes))
        if not larger or single_axes(found.sizes) <= (fewest := single_axes(larger[-1])):
            return found
        enough = [sizes for sizes in larger if single_axes(sizes) <= fewest]
        # Two frames hide much too, so take up to four times the least that would do.
        most = 4 * math.prod(enough[0].values())
        for sizes in reversed([each for each in enough if math.prod(each.values()) <= most]):
            if sample := self._try(space, sizes, found.fills):
                return Found(space, sizes, found.fills, sample)
        return found

    def _spread(self, found: Found) -> Found:
        """Equal sizes and size 1 hide bugs, so keep them only where the model insists."""
        for dim in found.space.free[:8]:
            sizes = found.space.more_distinct(found.sizes, dim)
            if sizes and (sample := self._try(found.space, sizes, found.fills)):
                found = Found(found.space, sizes, found.fills, sample)
        return found

    def _for_each_branch(self, found: Found) -> Found:
        """Another branch may need a longer input, as a higher sample rate does."""
        wanted = len(self.switched(found.sample.feed, found.space.shapes(found.sizes)))
        taken = len(self.other_branches(found))
        for sizes in found.space.lengthened(found.sizes):
            if taken < wanted and (sample := self._try(found.space, sizes, found.fills)):
                longer = Found(found.space, sizes, found.fills, sample)
                if (more := len(self.other_branches(longer))) > taken:
                    found, taken = longer, more
        return found

    def _best_values(self, found: Found) -> Found:
        """Draw again while the sample has flaws. Then give back natural values where they work."""
        if not self._open:
            return found
        flaws = self._appraiser.flaws(found.sample)

        def attempt(fills: Fills, draw: int, *, must_improve: bool) -> None:
            nonlocal found, flaws
            if sample := self._try(found.space, found.sizes, fills, draw):
                new = self._appraiser.flaws(sample)
                if new < flaws or (new == flaws and not must_improve):
                    found, flaws = Found(found.space, found.sizes, fills, sample, draw), new

        tries = [(found.fills, draw) for draw in range(1, _REDRAWS + 1)]
        tries += [(dict.fromkeys(self._open, fill), 0) for fill in TAMER_FILLS]
        for fills, draw in tries:
            if any(flaws):
                attempt(fills, draw, must_improve=True)
        for name in [name for name, fill in found.fills.items() if fill != "natural"][:8]:
            attempt(found.fills | {name: "natural"}, found.draw, must_improve=False)
        return found

    def _try(self, space: ShapeSpace, sizes: Sizes, fills: Fills, draw: int = 0) -> Sample | None:
        if not space.allows(sizes):
            return None
        return self._run(self.feed(space, sizes, fills, draw), space.shapes(sizes))

    def _run_switched(self, feed: Values, shapes: Shapes) -> list[Sample]:
        # Such a value is taken from one of the model's constants, so it is not drawn.
        runs = (self._run(each, shapes, name) for name, each in self.switched(feed, shapes))
        return list(filter(None, runs))

    def _run(self, feed: Values, shapes: Shapes, *not_drawn: str) -> Sample | None:
        settings = self._case.inputs.items()
        stated = [n for n, each in settings if each.value is not None or each.pattern == "edges"]
        drawn = tuple(name for name in feed if name not in (*self._given, *stated, *not_drawn))
        try:
            return replace(self._reference.sample(feed), origins=Origins(public=drawn))
        except RefusalError as refusal:
            self._first_refusal = self._first_refusal or (shapes, str(refusal))
            return None


def advice_on(case: Case, signature: Signature, shapes: Shapes, names: list[str]) -> str:
    ranges = {name: {"range": [0, 2]} for name in names[:3]}
    lines = settings_lines(case.label, shapes if signature.is_symbolic else {}, ranges)
    return f"Put this in the tvm-zoo.toml beside the model, with your numbers for these:\n{lines}"


def _is_regular(nested: list[Value]) -> bool:
    try:
        np.shape(nested)
    except ValueError:
        return False
    return True
