"""Reducing If and Loop: lifting a body out, or emptying it."""

import itertools

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from pytest_tvm.graph import all_graphs, copy_of, subgraphs, writes
from pytest_tvm.reproduce.cuts import keep_needed, rename_reads
from pytest_tvm.reproduce.specimen import Bench
from pytest_tvm.zoo.excerpt import ancestors


def lift_bodies(bench: Bench) -> bool:
    model = bench.best.model
    for index, node in enumerate(model.graph.node):
        for body in subgraphs(node) if node.op_type in ("If", "Loop") else ():
            if keep_needed(bench, _lifted(model, index, body)):
                return True
    return False


def empty_bodies(bench: Bench) -> None:
    """Bypass each node in each body, last first."""
    for number in itertools.count(1):
        graphs = list(all_graphs(bench.best.model.graph))
        if number >= len(graphs):
            return
        for name in [name for node in graphs[number].node for name in writes(node)[:1]][::-1]:
            model = copy_of(bench.best.model)
            if _bypass(list(all_graphs(model.graph))[number], name):
                keep_needed(bench, model)


def _lifted(model: ModelProto, index: int, body: GraphProto) -> ModelProto:
    """The body in place of its node. For a Loop that is the first iteration, and the end."""
    node, lifted = model.graph.node[index], copy_of(model)
    graph = lifted.graph
    inner = GraphProto()
    inner.CopyFrom(body)
    graph.initializer.extend(inner.initializer)
    after: list[NodeProto] = []
    if node.op_type == "If":
        pairs = zip(inner.output, node.output, strict=False)
        after = [helper.make_node("Identity", [made.name], [name]) for made, name in pairs]
        after += model.graph.node[index + 1 :]
    else:
        for value, start in zip(inner.input, (np.array(0, np.int64), np.array(True)), strict=False):
            graph.initializer.append(numpy_helper.from_array(start, value.name))
        for value, outer in zip(inner.input[2:], node.input[2:], strict=False):
            rename_reads(inner, value.name, outer)
        del graph.output[:]
        graph.output.extend(ValueInfoProto(name=value.name) for value in inner.output)
    del graph.node[index:]
    graph.node.extend([*inner.node, *after])
    return lifted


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
