"""Runs what `adapt` wrote, whole or split, beside its original. It uses none of the plugin's code.

python plain_chain.py ORIGINAL ADAPTED INPUTS.npz… prints each set of inputs' worst relative error,
and the share of the multiply-adds that TVM's file has.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM")


def in_onnxruntime(model, values, also=()):
    """The outputs, and the values in `also`."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    names = [each.name for each in model.graph.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in set(also) - set(names))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    outputs = session.run(None, {each.name: values[each.name] for each in session.get_inputs()})
    return {each.name: value for each, value in zip(session.get_outputs(), outputs, strict=True)}


def seeded(path):
    """A random node with a seed draws the same numbers in each new session."""
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type.startswith("Random"):
            node.attribute.append(onnx.helper.make_attribute("seed", float(len(node.output[0]))))
    return model


def multiply_adds(model, values):
    nodes = [node for node in model.graph.node if node.op_type in PRODUCTS]
    names = [name for node in nodes for name in (*node.input[:3], node.output[0]) if name]
    shapes = {n: np.shape(v) for n, v in in_onnxruntime(model, values, names).items() if n in names}
    total = 0
    for node in nodes:
        first, weight, result = (shapes[name] for name in (*node.input[:2], node.output[0]))
        if node.op_type == "LSTM":
            total += math.prod(first[:2]) * (math.prod(weight) + math.prod(shapes[node.input[2]]))
        elif "Conv" in node.op_type:
            total += math.prod(result if node.op_type == "Conv" else first) * math.prod(weight[1:])
        else:
            total += math.prod(result) * first[-1]
    return total


def error_in(right, found):
    if not isinstance(right, np.ndarray):  # ZipMap's list of dicts
        assert [list(row) for row in found] == [list(row) for row in right]
        right, found = (np.array([list(row.values()) for row in rows]) for rows in (right, found))
    assert (found.shape, found.dtype) == (right.shape, right.dtype)
    if right.dtype.kind != "f":
        return float((found != right).any())
    return float(np.abs(found - right).max(initial=0) / np.abs(right).max(initial=1e-30))


def main(original, adapted, *input_files):
    whole, model = seeded(original), onnx.load(adapted)
    paths = {side: Path(adapted).with_suffix(f".{side}.onnx") for side in ("before", "after")}
    sides = {side: seeded(path) for side, path in paths.items() if path.exists()}
    for each in (model, *sides.values()):
        onnx.checker.check_model(each)
    machine = relax.VirtualMachine(tvm.compile(from_onnx(model), "llvm"), tvm.cpu())
    errors, names = [], [each.name for each in model.graph.output]
    for file in input_files:
        feed = dict(np.load(file))
        values = feed | (in_onnxruntime(sides["before"], feed) if "before" in sides else {})
        got = machine["main"](*(tvm.runtime.tensor(values[i.name]) for i in model.graph.input))
        for name, value in zip(names, got if names[1:] else [got], strict=True):
            values[name] = value.numpy() if hasattr(value, "numpy") else np.array(value)
        values |= in_onnxruntime(sides["after"], values) if "after" in sides else {}
        wanted = in_onnxruntime(whole, feed)
        errors.append(max(error_in(right, values[name]) for name, right in wanted.items()))
    own, others = (
        multiply_adds(model, values),
        sum(multiply_adds(s, values) for s in sides.values()),
    )
    print(json.dumps({"errors": errors, "share": own / (own + others or 1)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
