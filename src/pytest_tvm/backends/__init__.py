"""The only code that imports TVM or onnxruntime. It runs in the worker alone."""
