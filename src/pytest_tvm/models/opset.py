"""Converting a model to another opset."""

import onnx
from onnx import ModelProto, helper, version_converter

from pytest_tvm.models.graph import opset_of
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.models.weights import put_weights_back, weights_as_inputs


def convert(model: ModelProto, opset: int) -> ModelProto:
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise ValueError(f"onnx knows opsets up to {newest}")
    hollow = weights_as_inputs(model)
    # Adapters add initializers, which IR version 3 would want listed as inputs.
    hollow.ir_version = max(hollow.ir_version, 4)
    converted = version_converter.convert_version(hollow, opset)
    put_weights_back(converted, model)
    needed = helper.find_min_ir_version_for(converted.opset_import, ignore_unknown=True)
    converted.ir_version = max(converted.ir_version, needed)
    if opset_of(converted) != opset:
        raise ValueError("the model has no standard operators")
    if flaw := flaw_in(converted):
        raise ValueError(f"the result is invalid: {flaw}")
    return converted
