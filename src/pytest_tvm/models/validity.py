"""Whether a model is well-formed. A broken model must not be charged to TVM."""

import onnx
from onnx import ModelProto

from pytest_tvm.core.text import shorten
from pytest_tvm.models.weights import weights_as_inputs


def flaw_in(model: ModelProto, *, strict: bool = False) -> str | None:
    """What onnx.checker objects to. `strict` adds type and shape inference."""
    model = weights_as_inputs(model)
    # Exporters leave these out, and every runtime copes.
    model.graph.name = model.graph.name or "model"
    model.ir_version = min(model.ir_version, onnx.IR_VERSION)
    try:
        if strict:
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        for value in (*model.graph.input, *model.graph.output):
            if value.type.WhichOneof("value") in (None, "tensor_type"):
                tensor = value.type.tensor_type
                tensor.elem_type = tensor.elem_type or onnx.TensorProto.FLOAT
                tensor.shape.SetInParent()
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        reason = " ".join(str(error).split())
        # onnxruntime keeps some operators of its own in the standard domain.
        return None if "No Op registered" in reason and not strict else shorten(reason, 300)
    return None
