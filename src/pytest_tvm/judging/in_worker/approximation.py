"""Differences that come of a stock pass's right to round otherwise."""

import contextlib
from collections.abc import Iterator

import numpy as np
from onnx import ModelProto, numpy_helper

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.stock.table import Rounding
from pytest_tvm.models.compare import arrays_in, epsilon, is_float, widen
from pytest_tvm.models.cutting import exposing, used_values
from pytest_tvm.models.graph import all_tensors, copy_of
from pytest_tvm.models.weights import is_small

_HALF = np.finfo(np.float16)
#: A pass rounds inner values too, so the inputs move by several units in the last place.
_UNITS = 2
_DRAWS = 8


def outputs_rounded_otherwise(finding: Finding) -> Iterator[Values]:
    """The reference's, with inputs and weights moved as far as the passes may round them."""
    is_half = finding.trial.toolchain.rounding is Rounding.FLOAT16
    random = np.random.default_rng(0)

    def moved(value: Value) -> Value:
        if not (isinstance(value, np.ndarray) and is_float(value.dtype)):
            return value
        unit = epsilon(_HALF.dtype if is_half else value.dtype)
        factors = 1 + _UNITS * unit * random.choice([-1, 1], value.shape)
        with np.errstate(all="ignore"):
            return np.asarray(widen(value) * factors).astype(value.dtype)

    def with_weights_moved(model: ModelProto) -> ModelProto:
        model = copy_of(model)
        for tensor in all_tensors(model) if is_small(model) else ():
            array = moved(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        return model

    for _ in range(_DRAWS):
        feed = {name: moved(value) for name, value in finding.sample.feed.items()}
        # A weight may be a setting, such as a scale, which must not move.
        for model in (with_weights_moved(finding.model), finding.model):
            with contextlib.suppress(RefusalError):
                yield Reference(model).run(feed)


def overflows_float16(finding: Finding) -> bool:
    """Whether a pass may compute in float16, and some value of the model does not fit that."""
    model, feed = finding.model, finding.sample.feed
    if finding.trial.toolchain.rounding is not Rounding.FLOAT16:
        return False
    with contextlib.suppress(RefusalError):
        values = feed | Reference(exposing(model, used_values(model.graph))).run(feed)
        floats = (widen(each) for each in arrays_in(values) if is_float(each.dtype))
        return any((np.abs(each[np.isfinite(each)]) > _HALF.max).any() for each in floats)
    return False
