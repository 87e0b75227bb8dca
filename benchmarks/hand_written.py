"""The test that people write without the plugin. run.py gives it the cases that the plugin ran."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

CASES = json.loads(Path(os.environ["PLUGIN_REPORT"]).read_text())["cases"]


def inputs_for(path, model, shapes):
    if stored := sorted(path.parent.glob("test_data_set_0/input_*.pb")):
        arrays = (onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in stored)
        return dict(zip(shapes, arrays, strict=True))
    types = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
    random = np.random.default_rng(0)
    return {
        name: random.uniform(0, 2, shape).astype(onnx.helper.tensor_dtype_to_np_dtype(types[name]))
        for name, shape in shapes.items()
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_model(case):
    model = onnx.load(case["model"])
    if case["opset"] != model.opset_import[0].version:
        model = onnx.version_converter.convert_version(model, case["opset"])
    inputs = inputs_for(Path(case["model"]), model, case["shapes"])
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)

    module = relax.transform.DecomposeOpsForInference()(from_onnx(model, case["shapes"]))
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    actual = machine["main"](*map(tvm.runtime.tensor, inputs.values()))

    for got, want in zip([actual] if len(expected) == 1 else actual, expected, strict=True):
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-3, atol=1e-3)
