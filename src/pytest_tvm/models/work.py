"""How much work each node of a model is."""

import math

from onnx import GraphProto, NodeProto

from pytest_tvm.core.case import Shapes
from pytest_tvm.models.cutting import data_dependent
from pytest_tvm.models.gauge import MULTIPLYING, kernel_shape
from pytest_tvm.models.graph import attributes_of, reads, subgraphs, writes

_RECURRENT = ("LSTM", "GRU", "RNN")


def work_by_node(graph: GraphProto, shapes: Shapes) -> list[int]:
    """In multiply-adds. A node that has none counts one for each element that it writes.

    What follows from constants alone is no work. A Loop's body counts once.
    """
    moving = data_dependent(graph, through_shapes=True)
    return [0 if moving.isdisjoint(reads(node)) else _work(node, shapes) for node in graph.node]


def _work(node: NodeProto, shapes: Shapes) -> int:
    def elements(*names: str) -> int:
        return sum(math.prod(shapes[name]) for name in names if name in shapes)

    if bodies := list(subgraphs(node)):
        return max(sum(_work(each, shapes) for each in body.node) for body in bodies)
    kernel, is_product = kernel_shape(node, shapes), any(w in node.op_type for w in MULTIPLYING)
    if not (kernel or is_product):
        return elements(*writes(node))
    first, result = shapes.get(node.input[0]), writes(node)[0]
    if not first or result not in shapes:  # as in a body. Each weight is used at least once
        return elements(*reads(node))
    if kernel:
        places = elements(node.input[0] if "Transpose" in node.op_type else result)
        return places * math.prod(kernel[1:])
    if node.op_type in _RECURRENT:
        return math.prod(first[:-1]) * elements(*node.input[1:3])
    return elements(result) * first[0 if attributes_of(node).get("transA") else -1]
