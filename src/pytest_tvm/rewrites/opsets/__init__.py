"""Converting a model to another opset, also where `onnx.version_converter` gives up."""
