"""Reproduces a fault in Apache TVM (mismatch). Needs only tvm, onnx, onnxruntime and numpy.

Exits 1 while the fault shows, 0 once it is gone, and 125 where it cannot tell.
"""

import subprocess
import sys

MODEL = """
<
   ir_version: 8,
   opset_import: ["" : 18]
>
g (float[1,1,5] x) => (float[1,1,3] y) {
   y = MaxPool <auto_pad: string = "SAME_LOWER", kernel_shape: ints = [3], strides: ints = [2]> (x)
}
"""


def attempt():
    import numpy as np
    import onnx
    import onnxruntime
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    model = onnx.parser.parse_model(MODEL)
    inputs = {
        'x': np.array([1.375, 1.625, -0.125, 1.625, -1.0], "float32").reshape([1, 1, 5]),
    }
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    target = tvm.target.Target('llvm')
    device = tvm.runtime.device(int(target.get_target_device_type()), 0)
    assert device.exist, "the target's device is absent"

    print("stage: import", flush=True)
    mod = from_onnx(model)
    print("stage: compile", flush=True)
    mod = relax.transform.DecomposeOpsForInference()(mod)
    executable = tvm.compile(mod, target)
    print("stage: run", flush=True)
    arguments = [tvm.runtime.tensor(value, device) for value in inputs.values()]
    actual = relax.VirtualMachine(executable, device)["main"](*arguments)
    print("stage: compare", flush=True)
    actual = [actual] if len(expected) == 1 else actual
    for got, want, tolerance in zip(actual, expected, [3e-05], strict=True):
        got = got.numpy() if hasattr(got, "numpy") else np.array(got, want.dtype)
        assert got.shape == want.shape, f"shape {got.shape}, expected {want.shape}"
        assert got.dtype == want.dtype, f"dtype {got.dtype}, expected {want.dtype}"
        if "float" not in want.dtype.name:
            np.testing.assert_array_equal(got, want)
            continue
        got, want = got.astype("float64"), want.astype("float64")
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


if __name__ == "__main__":
    if "--attempt" in sys.argv:
        sys.exit(attempt())
    # In a process of its own, so that a crash is seen too.
    command = [sys.executable, __file__, "--attempt"]
    run = subprocess.run(command, stdout=subprocess.PIPE)
    if run.returncode == 0:
        print("The fault is gone: TVM gives the expected outputs.")
        sys.exit(0)
    stages = [line[7:] for line in run.stdout.splitlines() if line.startswith(b"stage: ")]
    stage = stages[-1].decode() if stages else "setup"
    shows = stage in ('run', 'compare')
    print(f"Failed in {stage} ({run.returncode}):", "the fault shows." if shows else "another problem.")
    sys.exit(1 if shows else 125)
