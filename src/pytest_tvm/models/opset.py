"""ONNX's own conversion of a model to another opset."""

import onnx
from onnx import ModelProto, helper, version_converter

from pytest_tvm.core.errors import RewriteError, foreign_errors
from pytest_tvm.models.graph import STANDARD_DOMAINS, all_nodes, copy_of, opset_of
from pytest_tvm.models.validity import flaw_in, later_opset_values
from pytest_tvm.models.weights import put_weights_back, weights_as_inputs

_OLDEST_IN_ONNXRUNTIME, _WIDELY_KNOWN_IR = 7, 10
#: Adapters add initializers, which IR version 3 would want listed as inputs.
_IR_WITH_PLAIN_INITIALIZERS = 4


def convert(model: ModelProto, opset: int) -> ModelProto:
    """All or nothing. `rewrites.opsets` goes on where this raises RewriteError."""
    hollow = weights_as_inputs(model)
    hollow.ir_version = max(hollow.ir_version, _IR_WITH_PLAIN_INITIALIZERS)
    with foreign_errors(RewriteError):
        converted = version_converter.convert_version(hollow, opset)
    put_weights_back(converted, model)
    return stamped(converted, opset)


def stamped(model: ModelProto, opset: int) -> ModelProto:
    """Declares the model to be of that opset, in place. Raises RewriteError if it is not."""
    for each in (each for each in model.opset_import if each.domain in STANDARD_DOMAINS):
        each.version = opset
    needed = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed, _IR_WITH_PLAIN_INITIALIZERS)
    if flaw := flaw_in(model):
        raise RewriteError(f"the result is invalid: {flaw}")
    for _, flaw in later_opset_values(model):
        raise RewriteError(flaw)
    return model


def restamped(model: ModelProto) -> ModelProto:
    """The same operators under an opset and an IR version that onnxruntime is likely to know."""
    if (opset := opset_of(model)) and opset < _OLDEST_IN_ONNXRUNTIME:
        return convert(model, _OLDEST_IN_ONNXRUNTIME)
    model = copy_of(model)
    model.ir_version = min(model.ir_version, _WIDELY_KNOWN_IR)
    used = {n.op_type for n in all_nodes(model.graph) if n.domain in STANDARD_DOMAINS}
    if opset and not model.functions and all(onnx.defs.has(op, opset) for op in used):
        # Each operator keeps its definition from the opset that last changed it.
        changes = [onnx.defs.get_schema(op, opset).since_version for op in used]
        for each in (each for each in model.opset_import if each.domain in STANDARD_DOMAINS):
            each.version = max([_OLDEST_IN_ONNXRUNTIME, *changes])
    return model
