"""Reducing If and Loop: lifting a body out, or emptying it."""

import itertools

import onnx
from onnx import GraphProto, ModelProto, TypeProto, helper

from pytest_tvm.core.case import Values
from pytest_tvm.core.trial import shapes_of
from pytest_tvm.models.cutting import ancestors, lifted
from pytest_tvm.models.graph import (
    all_graphs,
    copy_of,
    forget_inner_shapes,
    frozen,
    rename_reads,
    subgraphs,
    writes,
)
from pytest_tvm.models.weights import weights_as_inputs
from pytest_tvm.reduce.cuts import keep_needed
from pytest_tvm.reduce.reducer import Reducer


def lift_bodies(reducer: Reducer) -> bool:
    model = reducer.model
    for index, node in enumerate(model.graph.node):
        for body in subgraphs(node) if node.op_type in ("If", "Loop") else ():
            if keep_needed(reducer, lifted(model, index, body)):
                return True
    return False


def empty_bodies(reducer: Reducer) -> None:
    """Bypass each node in each body, last first."""
    for number in itertools.count(1):
        graphs = list(all_graphs(reducer.model.graph))
        if number >= len(graphs):
            return
        for name in [name for node in graphs[number].node for name in writes(node)[:1]][::-1]:
            model = copy_of(reducer.model)
            if not _bypass(list(all_graphs(model.graph))[number], name):
                continue
            # Branches that differ in shape are a bug of their own, and may fail alike.
            symptom, feed = reducer.best.symptom, reducer.feed
            if symptom.op or _results(model, feed) == _results(reducer.model, feed):
                keep_needed(reducer, model)


def _results(model: ModelProto, feed: Values) -> list[list[TypeProto]]:
    """The types that each body returns for these inputs."""
    fixed = weights_as_inputs(frozen(model, shapes_of(feed)))
    forget_inner_shapes(fixed)
    inferred = onnx.shape_inference.infer_shapes(fixed, data_prop=True)
    return [[each.type for each in body.output] for body in list(all_graphs(inferred.graph))[1:]]


def _bypass(body: GraphProto, name: str) -> bool:
    node = next((node for node in body.node if name in node.output), None)
    if node is None or not node.input or not node.input[0]:
        return False
    if any(output.name == name for output in body.output):
        node.CopyFrom(helper.make_node("Identity", [node.input[0]], [name]))
    else:
        rename_reads(body, name, node.input[0])
    needed = set(ancestors(body, (output.name for output in body.output)))
    for index in reversed(range(len(body.node))):
        if index not in needed:
            del body.node[index]
    return True
