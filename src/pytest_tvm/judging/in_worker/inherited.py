"""Telling a node that magnifies the rounding in its inputs from one that is off by itself."""

import contextlib
from dataclasses import replace

import numpy as np
from onnx import ModelProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Values
from pytest_tvm.models.compare import is_float
from pytest_tvm.models.cutting import Cutter, exposing
from pytest_tvm.models.graph import reads, writes
from pytest_tvm.models.sketches import Sketch, noise_in, sketch

#: Times the largest effect that the noise had in the experiment.
_MARGIN = 2
#: A value that needs more than this many times its slack is left to a second build.
_MOST_WIDENING = 10


def with_inherited_slack(
    model: ModelProto, feed: Values, names: set[str], wanted: dict[str, Sketch], seen: list[Sketch]
) -> dict[str, Sketch]:
    """The sketches of these values, with room for what their nodes make of noisy inputs.

    Each node runs in the reference, on inputs that are as far off as TVM's were seen to be.
    """
    nodes = [node for node in model.graph.node if not names.isdisjoint(writes(node))]
    made = {name for node in model.graph.node for name in writes(node)}
    read = dict.fromkeys(name for node in nodes for name in reads(node) if name in made)
    values = feed | Reference(exposing(model, read)).run(feed)
    cutter, random, widened = Cutter(model), np.random.default_rng(0), dict[str, Sketch]()
    for node in nodes:
        noisy = {
            name: np.asarray(value + random.normal(0, noise, value.shape)).astype(value.dtype)
            for name in reads(node)
            if name in read and name in wanted and is_float((value := values[name]).dtype)
            if (noise := noise_in(widened.get(name, wanted[name]), seen))
        }
        if not noisy or not (part := cutter.cut([node], values | noisy)):
            continue
        with contextlib.suppress(RefusalError):
            moved = Reference(part[0]).run(part[1])
            for name in names.intersection(moved):
                widened[name] = _widened(wanted[name], sketch(moved[name]))
    return widened


def _widened(right: Sketch, moved: Sketch) -> Sketch:
    if moved.kind != right.kind:
        return right
    effect = np.abs(moved.sums - right.sums).max(axis=1, keepdims=True)
    slack = np.minimum(right.slack + _MARGIN * effect, _MOST_WIDENING * right.slack)
    return replace(right, slack=slack)
