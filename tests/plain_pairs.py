"""Holds rewritten models to their originals, with only onnxruntime and TVM.

As a script, it reads {name: (original, rewritten, feeds)} from pairs.pickle beside it, runs the
rewritten models in TVM, and writes what is wrong to faults.json.
"""

import json
import os
import pickle
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

REFUSALS = state.Fail, state.InvalidArgument, state.InvalidGraph, state.NotImplemented
REFUSALS += (state.RuntimeException,)
TOLERANCES = {"float16": 6e-3, "float32": 1e-4, "float64": 1e-6}  # attributes are float32


def in_onnxruntime(model):
    """A function from a feed to the outputs, or to None where onnxruntime refuses."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except REFUSALS:
        return lambda feed: None

    def run(feed):
        try:
            return session.run(None, feed)
        except REFUSALS:
            return None

    return run


def in_tvm(model):
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    module = relax.transform.DecomposeOpsForInference()(from_onnx(model))
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())

    def run(feed):
        results = machine["main"](*(tvm.runtime.tensor(feed[v.name]) for v in model.graph.input))
        return [each.numpy() for each in (results if model.graph.output[1:] else [results])]

    return run


def difference(expected, actual):
    if actual is None:
        return "it is refused"
    for index, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
            return f"output {index} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
        right = wanted == got
        if wanted.dtype.kind == "f":
            scale = max(float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)), 1e-3)
            limit = scale * TOLERANCES[wanted.dtype.name]
            right = np.isclose(got.astype(float), wanted.astype(float), 0, limit, equal_nan=True)
        if not right.all():
            return f"output {index} has {got[~right][:3]} for {wanted[~right][:3]}"
    return None


def faults(original, rewritten, feeds, runtime=in_onnxruntime):
    """By the name of each feed that the original accepts, what the rewritten model gets wrong."""
    expected = dict(zip(feeds, map(in_onnxruntime(original), feeds.values()), strict=True))
    accepted = [name for name, outputs in expected.items() if outputs is not None]
    run = accepted and runtime(rewritten)
    return {name: difference(expected[name], run(feeds[name])) for name in accepted}


if __name__ == "__main__":
    pairs = pickle.loads(Path(__file__).with_name("pairs.pickle").read_bytes())
    found = {name: faults(*pair, in_tvm) for name, pair in pairs.items()}
    Path(__file__).with_name("faults.json").write_text(json.dumps(found), "utf-8")
