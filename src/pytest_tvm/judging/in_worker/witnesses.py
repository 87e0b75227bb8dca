"""Asking ONNX itself about a node on which TVM and the reference disagree."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from onnx import ModelProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference, second_opinion
from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.trial import Sample
from pytest_tvm.judging.in_worker.exact import can_ask_onnx_reference, in_onnxruntimes_float32
from pytest_tvm.models.compare import TOLERANCES, arrays_in, compare_value
from pytest_tvm.models.graph import copy_of
from pytest_tvm.models.inference import infer
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.traits import view_in

_DISPUTED = "the witnesses disagree, and the specification has not settled it"
_FLOAT32 = TOLERANCES["float32"]


@dataclass(frozen=True)
class Testimony:
    """What shape inference, the specification's formulas and onnx.reference say of one output."""

    #: "tvm" or "reference" if the specification settles who is right, or no one speaks for TVM.
    #: "disputed" if a witness speaks for TVM, and that is no proof, or if all three differ.
    winner: Literal["tvm", "reference", "disputed"]
    text: str = ""


def testimony_on(single: ModelProto, reference: Sample, name: str, actual: Value) -> Testimony:
    """`single` holds one node, and `reference` its inputs and the outputs that TVM differs from."""
    node, feed, expected = single.graph.node[0], reference.feed, reference.expected[name]
    operator, who = operator_of(node), reference.source
    asks = who != "onnx.reference" and can_ask_onnx_reference(single, feed)
    second = (second_opinion(single, feed) or {}).get(name) if asks else None
    backs_tvm = second is not None and not compare_value(name, second, actual)
    shares = "onnx.reference shares TVM's mistake: " if backs_tvm else ""

    if (spelled_out := _with_rules_spelled_out(single, feed).get(name)) is not None:
        if not compare_value(name, spelled_out, actual):
            return Testimony("tvm", "it gives TVM's result once the padding is written out")
        if not compare_value(name, spelled_out, expected):
            return Testimony("reference", f"{shares}ONNX's rule for padding agrees with {who}")
    if isinstance(actual, np.ndarray) and actual.shape != np.shape(expected):
        inferred = infer(single, reference.shapes).get(name)
        shape = operator.specified_shape(view_in(single, node, feed)) or (
            inferred and inferred.shape
        )
        if shape == list(actual.shape):
            if not actual.size:
                return Testimony("tvm", "by ONNX's rule for its shape, the result is empty")
            if backs_tvm:
                return Testimony("tvm", "ONNX's shape inference and onnx.reference agree with TVM")
            return Testimony("disputed", f"{_DISPUTED}: ONNX's shape inference agrees with TVM")
        if shape == list(np.shape(expected)):
            return Testimony("reference", f"{shares}ONNX's shape inference agrees with {who}")
    if backs_tvm:
        is_integer = operator.is_exact_on_integers and any(
            each.dtype.kind in "iu" for each in arrays_in([expected])
        )
        if is_integer and np.shape(actual) == np.shape(expected):
            return Testimony(
                "tvm", "integer arithmetic has one answer, and onnx.reference has TVM's"
            )
        if _is_float64(expected) and not compare_value(name, expected, actual, _FLOAT32):
            return Testimony("tvm", f"{who} has only float32's digits, and onnx.reference TVM's")
        return Testimony("disputed", f"{_DISPUTED}: onnx.reference agrees with TVM")
    if who == "onnx.reference":
        return _testimony_in_float32(single, reference, name, actual)
    if second is None:
        return Testimony("reference")
    if compare_value(name, expected, second):
        return Testimony("disputed", f"{_DISPUTED}: onnx.reference agrees with neither")
    return Testimony("reference", f"onnx.reference agrees with {who}")


def _testimony_in_float32(
    single: ModelProto, reference: Sample, name: str, actual: Value
) -> Testimony:
    """onnx.reference stands in only for a missing kernel, so the float32 one has the last word."""
    expected = reference.expected[name]
    other = (in_onnxruntimes_float32(single, reference.feed) or {}).get(name)
    if not isinstance(other, np.ndarray) or not isinstance(expected, np.ndarray):
        return Testimony("reference", "onnxruntime cannot run it, so onnx.reference stands alone")
    other = other.astype(expected.dtype)
    tolerance = _FLOAT32 if _is_float64(expected) else None
    backs_reference, backs_tvm = (
        not compare_value(name, other, each, tolerance) for each in (expected, actual)
    )
    if backs_reference == backs_tvm:
        whom = "both" if backs_tvm else "neither"
        return Testimony("disputed", f"{_DISPUTED}: in float32, onnxruntime agrees with {whom}")
    if backs_tvm:
        return Testimony("tvm", "in float32, onnxruntime agrees with TVM")
    return Testimony("reference", "in float32, onnxruntime agrees with onnx.reference")


def differ_only_at_ties(single: ModelProto, feed: Values, expected: Value, actual: Value) -> bool:
    """Whether TVM has the exact result, and the reference too except where rounding decides."""
    node = single.graph.node[0]
    if not isinstance(expected, np.ndarray):
        return False
    found = operator_of(node).with_ties(view_in(single, node, feed), list(expected.shape))
    if found is None:
        return False
    exact, is_tie = found
    is_exact = not compare_value("", exact, actual, 0.0)
    return is_exact and not compare_value("", exact[~is_tie], expected[~is_tie], 0.0)


def _is_float64(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float64


def _with_rules_spelled_out(single: ModelProto, feed: Values) -> Values:
    node = single.graph.node[0]
    if (explicit := operator_of(node).spelled_out(view_in(single, node, feed))) is None:
        return {}
    model = copy_of(single)
    model.graph.node[0].CopyFrom(explicit)
    try:
        return Reference(model).run(feed)
    except RefusalError:
        return {}
