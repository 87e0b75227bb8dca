"""Holding the files of `adapt` to their original with plain_chain.py."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from pytest_tvm.models.loading import load_model
from pytest_tvm.models.weights import with_weights


def run_plainly(original, adapted, feeds):
    """The error on each of the feeds, and TVM's share of the multiply-adds."""
    folder = Path(adapted).parent / "plain"
    folder.mkdir(exist_ok=True)
    onnx.save(with_weights(load_model(Path(original))), folder / "original.onnx")
    files = [folder / f"{number}.npz" for number in range(len(feeds))]
    for file, feed in zip(files, feeds, strict=True):
        np.savez(file, **feed)
    script = Path(__file__).with_name("plain_chain.py")
    command = [sys.executable, script, folder / "original.onnx", adapted, *files]
    found = json.loads(subprocess.check_output(command).splitlines()[-1])
    return found["errors"], found["share"]


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def operators_in(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def dims_in(path):
    inputs = onnx.load(path).graph.input
    shapes = {each.name: each.type.tensor_type.shape.dim for each in inputs}
    return {name: [d.dim_param or d.dim_value for d in dims] for name, dims in shapes.items()}
