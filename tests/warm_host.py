"""What the tests' shared host does once, so that none of its many workers has to."""

import os

import onnx.reference.ops
import onnxruntime
import tvm
from tvm.relax.frontend.onnx import from_onnx

import pytest_tvm.generating  # noqa: F401

os.environ["PYTEST_TVM_DEVICE_WAIT"] = "3"  # the tests of lost devices wait it out

_model = onnx.parser.parse_model(
    """<ir_version: 8, opset_import: ["" : 18]> g (float[2] x) => (float[2] y) { y = Relu (x) }"""
)
# Nothing is run, since a pool of threads would not survive a fork.
_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = 1
onnxruntime.InferenceSession(_model.SerializeToString(), _options)
tvm.compile(from_onnx(_model), "llvm")
