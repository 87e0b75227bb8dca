"""Further samples at the same shapes, with the values that people feed."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Values
from pytest_tvm.core.trial import Edge, Sample
from pytest_tvm.models.compare import compare
from pytest_tvm.models.graph import STANDARD_DOMAINS, all_nodes, writes
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.operator import Operator, Rounding
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.value_edges import LARGE_SIZES, MILD, InputEdges, Kind
from pytest_tvm.models.weights import weight_bytes
from pytest_tvm.worker.prepare.worth import Appraiser, Undefined

#: A model with more weights or input than this gets one sample for each edge, and not several.
_CHEAP_BYTES = 2**20


class ValueEdges:
    """The edges of one ordinary sample that the reference accepts and ONNX defines."""

    def __init__(
        self,
        usage: Usage,
        reference: Reference,
        appraiser: Appraiser,
        ordinary: Sample,
        names: Collection[str],
        seed: int,
    ) -> None:
        """Only the inputs in `names` change."""
        self._model = usage.model
        self._reference = reference
        self._appraiser = appraiser
        self._ordinary = ordinary
        arrays = {n: v for n, v in ordinary.feed.items() if isinstance(v, np.ndarray)}
        shapes = {name: list[int]() for name in ordinary.feed} | ordinary.shapes
        self._inputs = {n: InputEdges(usage, n, shapes, seed) for n in names if n in arrays}
        size = weight_bytes(self._model) + sum(each.nbytes for each in arrays.values())
        self._is_cheap = size <= _CHEAP_BYTES

    def samples(self) -> list[Sample]:
        # One edge that the reference refuses must not take the others with it.
        found = self._defined(MILD) or [each for kind in MILD for each in self._defined([kind])]
        for kind in (Kind.ENDS, Kind.TIES, Kind.NAN, Kind.INFINITE, Kind.SHORT):
            found += self._defined([kind])
        kept = [self._ordinary]
        for sample in (*found, *self._large()):
            if all(compare(each.feed, sample.feed, 0.0) for each in kept):
                kept.append(sample)
        return kept[1:]

    def _defined(self, kinds: Sequence[Kind]) -> list[Sample]:
        samples = (self._sample(*each) for each in self._feeds(kinds))
        defined = (s for s in samples if s and not self._appraiser.undefined(s.feed))
        return list(defined) if self._is_cheap else list(filter(None, [next(defined, None)]))

    def _large(self) -> list[Sample]:
        """The largest values at which the model's own float16 holds, and some at which it fails."""
        found = list[Sample]()
        for size, (feed, changed) in zip(LARGE_SIZES, self._feeds([Kind.LARGE]), strict=False):
            is_largest = size == LARGE_SIZES[0]
            if is_largest and not self._is_cheap:
                continue
            undefined = self._appraiser.undefined(feed)
            is_noted = undefined is Undefined.FLOAT16_OVERFLOW
            if undefined and (not is_noted or is_largest or found or not self._is_cheap):
                continue
            if (sample := self._sample(feed, changed)) and sample.edge:
                found.append(replace(sample, edge=replace(sample.edge, is_only_noted=is_noted)))
                if not (is_noted or is_largest):
                    break
        return found

    def _feeds(self, kinds: Sequence[Kind]) -> Iterator[tuple[Values, dict[Kind, list[str]]]]:
        """Each with the inputs that each kind has changed in it."""
        turn, has_more = 0, True
        while has_more:
            feed, changed, has_more = dict(self._ordinary.feed), dict[Kind, list[str]](), False
            for kind in kinds:
                for name, edges in self._inputs.items():
                    draws = edges.draws(kind, feed[name])
                    has_more |= len(draws) > turn + 1
                    if len(draws) > turn:
                        feed[name] = draws[turn]
                        changed.setdefault(kind, []).append(name)
            if changed:
                yield feed, changed
            turn += 1

    def _sample(self, feed: Values, changed: dict[Kind, list[str]]) -> Sample | None:
        ordinary = self._ordinary
        around = [ordinary.edge.what] if ordinary.edge else []
        excused = (
            (node.op_type, output)
            for node in all_nodes(self._model.graph)
            if node.domain in STANDARD_DOMAINS and _is_left_open(operator_of(node), changed)
            for output in writes(node)
        )
        edge = Edge(
            " and ".join([*around, *(kind.value for kind in changed)]),
            is_only_noted=bool(ordinary.edge and ordinary.edge.is_only_noted),
            dims=ordinary.edge.dims if ordinary.edge else (),
            needs_proof=True,
            excused=frozenset(excused),
        )
        # The model's constants are the user's own.
        public = (n for n in ordinary.origins.public if n not in changed.get(Kind.LANDMARKS, ()))
        origins = replace(ordinary.origins, public=tuple(public))
        with contextlib.suppress(RefusalError):
            return replace(self._reference.sample(feed), origins=origins, edge=edge)
        return None


def _is_left_open(operator: Operator, kinds: Collection[Kind]) -> bool:
    """Whether ONNX leaves open what the operator does with such values."""
    if Kind.LARGE in kinds:  # in which type it adds up
        adds_up = operator.rounding in (Rounding.LINEAR, Rounding.NONLINEAR)
        return adds_up and not (operator.has_float32_parts or operator.is_scale_free)
    is_nonfinite = Kind.NAN in kinds or Kind.INFINITE in kinds
    return is_nonfinite and operator.hides_nan and not operator.undefined  # where NaN sorts
