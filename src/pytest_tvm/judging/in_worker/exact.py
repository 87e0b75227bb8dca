"""One node's result without the limits of its types, and whether ONNX defines it at all."""

import contextlib
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper

from pytest_tvm.backends.onnxruntime_session import RefusalError, Session
from pytest_tvm.backends.reference import second_opinion
from pytest_tvm.core.case import Values
from pytest_tvm.core.errors import RewriteError
from pytest_tvm.models.compare import arrays_in, is_coarse, is_float, widen
from pytest_tvm.models.cutting import declare
from pytest_tvm.models.graph import copy_of, subgraphs
from pytest_tvm.models.inference import Inferred
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.operator import Rounding
from pytest_tvm.models.opset import restamped
from pytest_tvm.models.traits import view_in
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.models.weights import array_of

#: Many of onnx.reference's operators loop over the elements in Python.
_MOST_ELEMENTS_IN_PYTHON = 300_000
_LINEAR_ALGEBRA = (
    "MatMul MatMulInteger Gemm Einsum Conv ConvInteger QLinearMatMul QLinearConv".split()
)


def can_ask_onnx_reference(single: ModelProto, feed: Values) -> bool:
    node = single.graph.node[0]
    is_vectorised = node.op_type in _LINEAR_ALGEBRA or not node.attribute
    return is_vectorised or sum(a.size for a in arrays_in(feed)) <= _MOST_ELEMENTS_IN_PYTHON


def in_wider_floats(
    single: ModelProto, feed: Values, *, integers_too: bool = False, absolute: bool = False
) -> Values | None:
    """The outputs of a one-node model when it computes with twice the digits, if it can.

    With `absolute`, it runs on the inputs' magnitudes.
    """
    if not (retyped := _retyped(single, feed, None, integers_too=integers_too, absolute=absolute)):
        return None
    wide, values = retyped
    try:
        return Session(wide).run(values)
    except RefusalError:  # it has few float64 kernels
        is_doable = can_ask_onnx_reference(wide, values) and not flaw_in(wide, strict=True)
        return second_opinion(wide, values) if is_doable else None


def in_onnxruntimes_float32(single: ModelProto, feed: Values) -> Values | None:
    """The type for which onnxruntime has every kernel."""
    if retyped := _retyped(single, feed, np.float32):
        with contextlib.suppress(RewriteError, RefusalError):
            return Session(restamped(retyped[0])).run(retyped[1])
    return None


def _retyped(
    single: ModelProto,
    feed: Values,
    to: type | None,
    *,
    integers_too: bool = False,
    absolute: bool = False,
) -> tuple[ModelProto, Values] | None:
    """With its data in another float: by default, one of twice the digits."""
    node = single.graph.node[0]
    values = {tensor.name: array_of(tensor) for tensor in single.graph.initializer} | feed
    if len(arrays_in(values)) != len(values) or list(subgraphs(node)):
        return None
    data = values.get(node.input[0]) if node.input else None
    dtype = data.dtype if data is not None else np.dtype("f")
    to_all, to = to is not None, to or (np.float32 if is_coarse(dtype) else np.float64)
    # Inputs of another type are settings, such as axes or Resize's scales.
    constraints = _type_constraints(single)
    for name, constraint in zip(node.input, constraints, strict=False):
        is_data = constraint == constraints[0] or (name and is_coarse(values[name].dtype))
        if name and (is_data or to_all) and (is_float(values[name].dtype) or integers_too):
            values[name] = np.asarray(abs(widen(values[name])) if absolute else values[name], to)
    model = copy_of(single)
    del model.graph.input[:], model.graph.initializer[:]
    model.graph.input.extend(declare(name, value) for name, value in values.items())
    return model, values


def may_be_undefined(node: NodeProto, types: Mapping[str, Inferred]) -> bool:
    """Whether `why_undefined` could object to the node, going by its types alone."""
    operator = operator_of(node)
    elements = [types[name].element for name in node.output[:1] if name in types]
    if not any(elements):
        return False
    dtype = helper.tensor_dtype_to_np_dtype(elements[0])
    if "int" in dtype.name:
        return operator.can_overflow or operator.undefined is not None
    is_scatter = operator.undefined is not None and operator.rounding is Rounding.LINEAR
    return is_scatter or (dtype == np.float16 and operator.rounding is not Rounding.NONE)


def why_undefined(single: ModelProto, feed: Values, outputs: Values) -> str | None:
    """Why runtimes may rightly disagree from this node on. `outputs` holds its results."""
    node = single.graph.node[0]
    operator, view = operator_of(node), view_in(single, node, feed)
    if operator.undefined and (reason := operator.undefined(view)):
        return f"{reason}, which ONNX leaves undefined"
    result = outputs.get(node.output[0])
    if not isinstance(result, np.ndarray):
        return None
    if result.dtype.kind in "iu" and operator.can_overflow:
        exact = (in_wider_floats(single, feed, integers_too=True) or {}).get(node.output[0])
        limits = np.iinfo(result.dtype)
        if exact is not None and ((exact < limits.min) | (exact >= limits.max + 1.0)).any():
            return f"the result overflows {result.dtype}, which ONNX leaves undefined"
    if result.dtype == np.float16 and np.isinf(result).any():
        exact = (in_wider_floats(single, feed) or {}).get(node.output[0])
        if exact is not None and (np.isinf(result) & np.isfinite(exact)).any():
            return "the result overflows float16, which onnxruntime may hide by using float32"
    return None


def _type_constraints(single: ModelProto) -> list[str]:
    """The name of each input's type in the operator's schema, such as "T"."""
    node = single.graph.node[0]
    version = next((o.version for o in single.opset_import if o.domain == node.domain), 1)
    if not onnx.defs.has(node.op_type, version, node.domain):
        return ["T"] * len(node.input)
    names = [
        each.type_str for each in onnx.defs.get_schema(node.op_type, version, node.domain).inputs
    ]
    return (names + names[-1:] * len(node.input))[: len(node.input)]
