"""Differences that come of a stock pass's right to round otherwise."""

import contextlib
from collections.abc import Iterator

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.stock.table import Rounding
from pytest_tvm.models.compare import arrays_in, epsilon, is_float, widen
from pytest_tvm.models.cutting import data_dependent, exposing, used_values
from pytest_tvm.models.graph import copy_of
from pytest_tvm.models.inference import infer

_HALF = np.finfo(np.float16)
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
#: In the last place.
_UNITS = 2
_DRAWS = 16


def outputs_rounded_otherwise(finding: Finding) -> Iterator[Values]:
    """The reference's, with each value moved about as far as the passes may round it."""
    is_half = finding.trial.toolchain.rounding is Rounding.FLOAT16
    random = np.random.default_rng(0)

    def moved(value: Value) -> Value:
        if not (isinstance(value, np.ndarray) and is_float(value.dtype)):
            return value
        unit = epsilon(_HALF.dtype if is_half else value.dtype)
        factors = 1 + _UNITS * unit * random.choice([-1, 1], value.shape)
        with np.errstate(all="ignore"):
            return np.asarray(widen(value) * factors).astype(value.dtype)

    model, results = _with_factors(finding.model)
    with contextlib.suppress(RefusalError):
        reference = Reference(model)
        for _ in range(_DRAWS):
            feed = finding.sample.feed | results
            yield reference.run({name: moved(value) for name, value in feed.items()})


def _with_factors(model: ModelProto) -> tuple[ModelProto, Values]:
    """The model with each float result multiplied by an input of its own, and 1 for each of those.

    What follows from constants and shapes alone may be a setting, such as a scale, and stays.
    """
    types, model, ones = infer(model, {}), copy_of(model), {}
    graph = model.graph
    movable = data_dependent(graph, through_shapes=False) | {each.name for each in graph.output}
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for at, name in enumerate(node.output):
            if name in movable and name in types and (element := types[name].element) in _FLOATS:
                node.output[at], factor = f"{name}: exact", f"{name}: factor"
                nodes.append(helper.make_node("Mul", [node.output[at], factor], [name]))
                graph.input.append(helper.make_tensor_value_info(factor, element, []))
                ones[factor] = np.ones((), helper.tensor_dtype_to_np_dtype(element))
    copied = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copied.node)
    return model, ones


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
