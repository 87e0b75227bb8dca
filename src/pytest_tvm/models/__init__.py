"""ONNX itself: reading, cutting and comparing models, and making inputs for them."""
