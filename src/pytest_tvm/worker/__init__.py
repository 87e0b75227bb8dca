"""The child processes in which TVM and onnxruntime run."""
