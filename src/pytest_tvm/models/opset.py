"""Converting a model to another opset."""

import re

import onnx
from onnx import ModelProto, helper, version_converter

from pytest_tvm.core.result import Status
from pytest_tvm.core.text import shorten
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.graph import opset_of
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.models.weights import put_weights_back, weights_as_inputs


def unconvertible(model: ModelProto, opset: int, reason: str) -> NoVerdictError:
    message = f"converting opset {opset_of(model)} to {opset} {shorten(reason, 300)}"
    return NoVerdictError(Status.UNCONVERTIBLE, message)


def convert(model: ModelProto, opset: int) -> ModelProto:
    if opset > onnx.defs.onnx_opset_version():
        newest = onnx.defs.onnx_opset_version()
        raise unconvertible(model, opset, f"is impossible: onnx knows opsets up to {newest}")
    hollow = weights_as_inputs(model)
    # Adapters add initializers, which IR version 3 would want listed as inputs.
    hollow.ir_version = max(hollow.ir_version, 4)
    try:
        converted = version_converter.convert_version(hollow, opset)
    except Exception as error:  # the converter raises several unrelated types
        reason = re.sub(r"\S+\.(cc|h):\d+: \w+: (Assertion `.*?` failed: )?", "", str(error))
        raise unconvertible(model, opset, f"failed: {' '.join(reason.split())}") from None
    put_weights_back(converted, model)
    needed = helper.find_min_ir_version_for(converted.opset_import, ignore_unknown=True)
    converted.ir_version = max(converted.ir_version, needed)
    if opset_of(converted) != opset:
        raise unconvertible(model, opset, "changed nothing: it has no standard operators")
    if flaw := flaw_in(converted):
        raise unconvertible(model, opset, f"gave an invalid model: {flaw}")
    return converted
