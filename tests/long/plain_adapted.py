"""Checks a model that `adapt` wrote against its original, with TVM and onnxruntime alone.

python plain_adapted.py ORIGINAL ADAPTED. It prints each output's worst relative error.
"""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

#: A prompt, then one step of decoding.
SIZES = [
    {"batch": 5, "seq": 6, "past": 10, "total": 16, "frames": 12},
    {"batch": 1, "seq": 1, "past": 21, "total": 22, "frames": 20},
]
LARGE = {"height": 80, "width": 48, "samples": 5000}


def make_input(declared, sizes, random):
    tensor = declared.type.tensor_type
    shape = [dim.dim_value or (LARGE | sizes).get(dim.dim_param, 3) for dim in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype.kind == "f":
        return random.standard_normal(shape).astype(dtype)
    values = random.integers(
        0, 2 if "mask" in declared.name or "type" in declared.name else 100, shape
    )
    values[..., 0] = 1
    return values.astype(dtype)


def main(original, adapted):
    model, session = onnx.load(adapted), onnxruntime.InferenceSession(original)
    for own, theirs in zip(
        (model.graph.input, model.graph.output),
        (session.get_inputs(), session.get_outputs()),
        strict=True,
    ):
        assert [each.name for each in own] == [each.name for each in theirs]
    machine = relax.VirtualMachine(tvm.compile(from_onnx(model), "llvm"), tvm.cpu())
    errors, random = [], np.random.default_rng(7)
    for sizes in SIZES:
        feed = {each.name: make_input(each, sizes, random) for each in model.graph.input}
        wanted, got = (
            session.run(None, feed),
            machine["main"](*map(tvm.runtime.tensor, feed.values())),
        )
        for right, found in zip(wanted, [got] if len(wanted) == 1 else got, strict=True):
            assert (found.numpy().shape, found.numpy().dtype) == (right.shape, right.dtype)
            errors.append(float(np.abs(found.numpy() - right).max() / np.abs(right).max()))
    dims = {d.dim_param for each in model.graph.input for d in each.type.tensor_type.shape.dim}
    print(json.dumps({"error": float(np.max(errors)), "symbolic": sorted(dims - {""})}))


if __name__ == "__main__":
    main(*sys.argv[1:])
