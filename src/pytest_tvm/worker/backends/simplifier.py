"""onnxslim, from the simplify extra."""

from onnx import ModelProto


def simplified(model: ModelProto, input_shapes: list[str]) -> ModelProto:
    import onnxslim

    result: ModelProto = onnxslim.slim(model, input_shapes=input_shapes or None)
    return result
