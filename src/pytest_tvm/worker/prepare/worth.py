"""What a pass on a sample would be worth."""

import enum
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.text import quoted
from pytest_tvm.core.trial import Sample, shapes_of
from pytest_tvm.judging.in_worker.exact import may_be_undefined, why_undefined
from pytest_tvm.models.compare import arrays_in, is_float, widen
from pytest_tvm.models.cutting import Cutter, data_dependent, exposing, used_values
from pytest_tvm.models.graph import all_graphs, constants_of, reads, small_array, writes
from pytest_tvm.models.inference import infer

_IGNORES_INPUT = "the outputs are the same for other inputs, so this pass proves little"
_ONLY_NAN = (
    "the NaN that was put in fills the outputs, so this pass proves only that NaN gets through"
)


class Undefined(enum.Enum):
    """Why runtimes may rightly disagree on a sample."""

    #: The model's own float16 overflows, and nothing else is amiss.
    FLOAT16_OVERFLOW = enum.auto()
    OTHER = enum.auto()


class Flaws(NamedTuple):
    """What is wrong with a sample, the gravest first, so that the lesser of two is the better."""

    is_undefined: bool
    #: 0 for no NaN or infinity in the outputs, 1 for some and 2 for nothing else.
    nonfinite: int
    blank_outputs: int


class Appraiser:
    """Looks at the values inside one model, as the reference computes them."""

    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self._variable = data_dependent(model.graph, through_shapes=False)

    def flaws(self, sample: Sample) -> Flaws:
        share = nonfinite_share(sample.expected)
        blank = sum(_is_blank(value) for value in sample.expected.values())
        return Flaws(bool(self.undefined(sample.feed)), (share > 0) + (share == 1), blank)

    @cached_property
    def _at_risk(self) -> list[NodeProto]:
        """The nodes whose result the inputs' values could make undefined."""
        nodes = [n for n in self._model.graph.node if not self._variable.isdisjoint(writes(n))]
        types = infer(self._model, {}, with_declared=True)
        return [n for n in nodes if may_be_undefined(n, types)]

    @cached_property
    def _watching(self) -> Reference:
        produced = set(used_values(self._model.graph))
        names = (name for node in self._at_risk for name in (*reads(node), *writes(node)))
        return Reference(exposing(self._model, dict.fromkeys(n for n in names if n in produced)))

    def undefined(self, feed: Values) -> Undefined | None:
        try:
            values = feed | self._watching.run(feed) if self._at_risk else {}
        except RefusalError:
            return None
        cutter = Cutter(self._model)
        parts = filter(None, (cutter.cut([node], values) for node in self._at_risk))
        nodes = (
            single.graph.node[0] for single, fed in parts if why_undefined(single, fed, values)
        )
        results = arrays_in([values.get(node.output[0]) for node in nodes])
        if any(each.dtype != np.float16 for each in results):
            return Undefined.OTHER
        return Undefined.FLOAT16_OVERFLOW if results else None


def caveats(model: ModelProto, samples: list[Sample], *, ignores_input: bool) -> list[str]:
    """Why a pass on these samples would prove less than it seems to."""
    first = samples[0]

    def always(is_poor: Callable[[Value], bool]) -> list[str]:
        return [n for n in first.expected if all(is_poor(s.expected[n]) for s in samples)]

    nan, empty, blank = always(_is_all_nan), always(_is_empty), always(_is_blank)
    found = []
    if nan and len(nan) == len(first.expected):
        found.append(_ONLY_NAN)
    elif ignores_input and not empty:
        found.append(_IGNORES_INPUT)
    elif blank and len(blank) == len(first.expected):
        found.append("the outputs are constant or empty, so this pass proves little")
    elif nan or empty:
        what = "all NaN" if nan else "empty"
        found.append(
            f"output {quoted((nan or empty)[0])} is {what}, so this pass says little of it"
        )
    inferred = infer(model, first.shapes)
    for name, shape in shapes_of(first.expected).items():
        if name in inferred and inferred[name].shape not in (None, shape):
            found.append(
                f"the reference gives output {quoted(name)} the shape {shape}, but by ONNX's shape "
                f"inference it is {inferred[name].shape}"
            )
    return found


def proves_nothing(model: ModelProto, samples: list[Sample]) -> bool:
    """Whether the outputs are nothing but NaN, and not because NaN is what is being tested.

    NaN is being tested if an input or a short constant holds it among numbers, as in [nan, 0, 1].
    """
    outputs = [value for sample in samples for value in sample.expected.values()]
    if not all(map(_is_all_nan, outputs)):
        return False
    given = [*map(small_array, constants_of(all_graphs(model.graph)).values())]
    given += [array for sample in samples for array in arrays_in(sample.feed)]
    holes = (np.isnan(widen(a)) for a in given if a is not None and is_float(a.dtype))
    return not any(each.any() and not each.all() for each in holes)


def nonfinite_share(values: Values) -> float:
    arrays = arrays_in(values)
    holes = sum(int((~np.isfinite(widen(a))).sum()) for a in arrays if is_float(a.dtype))
    return holes / max(1, sum(array.size for array in arrays))


def _is_empty(value: Value) -> bool:
    return value is not None and not isinstance(value, list) and not np.size(value)


def _is_all_nan(value: Value) -> bool:
    arrays = [array for array in arrays_in([value]) if array.size]
    return bool(arrays) and all(is_float(a.dtype) and np.isnan(widen(a)).all() for a in arrays)


def _is_blank(value: Value) -> bool:
    """Empty, or one number many times."""
    arrays = arrays_in([value])
    return bool(arrays) and all(a.size != 1 and (a == a.flat[:1]).all() for a in arrays if a.size)
