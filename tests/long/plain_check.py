"""A verdict on each model of a zoo that shares no code with the plugin, to check the plugin by.

python plain_check.py ZOO OUT.json. It uses ONNX's own tolerances and forks once for each model.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tvm
from onnx import numpy_helper
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

VERDICTS = {0: "right", 10: "wrong", 11: "wrong, like onnxruntime", 12: "raises"}


def load(path, declared):
    if declared.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if declared.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def agrees(got, want):
    if isinstance(want, list):
        is_sequence = not hasattr(got, "numpy") and hasattr(got, "__len__")
        return is_sequence and len(got) == len(want) and all(map(agrees, got, want))
    if want is None:
        return got is None
    got = got.numpy() if hasattr(got, "numpy") else got
    got = got if isinstance(got, np.ndarray) else np.array(got, want.dtype)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if "float" not in want.dtype.name:
        return np.array_equal(got, want)
    return np.allclose(got.astype("f8"), want.astype("f8"), 1e-3, 1e-5, equal_nan=True)


def verdict(folder):
    model = onnx.load(folder / "model.onnx")
    data, graph = folder / "test_data_set_0", model.graph
    feed = {v.name: load(data / f"input_{i}.pb", v) for i, v in enumerate(graph.input)}
    wanted = [load(data / f"output_{i}.pb", v) for i, v in enumerate(graph.output)]
    try:
        shapes = {name: list(v.shape) for name, v in feed.items() if hasattr(v, "shape")}
        module = relax.transform.DecomposeOpsForInference()(from_onnx(model, shapes))
        machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        got = machine["main"](*map(tvm.runtime.tensor, feed.values()))
    except Exception:
        return 12
    if agrees([got] if len(wanted) == 1 else got, wanted):
        return 0
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return 10 if agrees(session.run(None, feed), wanted) else 11
    except Exception:
        return 11


def main(zoo, out):
    verdicts = {}
    for folder in sorted(zoo.iterdir()):
        if (child := os.fork()) == 0:
            signal.alarm(120)
            try:
                os._exit(verdict(folder))
            finally:
                os._exit(12)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        verdicts[folder.name] = VERDICTS.get(code, "crashes")
    out.write_text(json.dumps(verdicts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
