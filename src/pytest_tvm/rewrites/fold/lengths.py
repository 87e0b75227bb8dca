"""A Range up to a number from the data, as in a mask from `arange(lengths.max())`.

TVM cannot follow such a length. But where the result is broadcast against an axis, the two are
equal in every valid input, unless one of them is 1. So the length is read off the axis. With a
length of 1, only what is broadcast against that axis is sure to keep its values.
"""

from collections import defaultdict

import numpy as np
from onnx import ModelProto, TensorProto, helper

from pytest_tvm.models.cutting import ancestors, data_dependent
from pytest_tvm.models.graph import copy_of, fresh_names, opset_of, reads, rename_reads, writes
from pytest_tvm.models.inference import Inferred, infer
from pytest_tvm.models.validity import sort_nodes
from pytest_tvm.rewrites.fold.algebra import Algebra
from pytest_tvm.rewrites.fold.folder import OPSET_OF_THE_FORMS, Folder
from pytest_tvm.rewrites.fold.writer import Writer

_HAND_ON = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_INTEGERS = (TensorProto.INT32, TensorProto.INT64)


def tie_lengths_to_axes(model: ModelProto) -> None:
    """Edits the model in place. A folded copy, which has each length as a dim, shows the axes."""
    data = data_dependent(model.graph, through_shapes=False)
    ranges = [n for n in model.graph.node if n.op_type == "Range" and n.input[1] in data]
    if not ranges or (opset_of(model) or 0) < OPSET_OF_THE_FORMS:
        return
    types, counts = infer(model, {}, with_declared=True), defaultdict[str, list[str]](list)
    for node in ranges:
        if limit := _origin(model, node.input[1], types):
            counts[limit].append(node.output[0])
    if not counts:
        return
    probe, vectors = copy_of(model), {}
    for limit in counts:
        vectors[limit] = name = fresh_names(probe.graph)("length")
        probe.graph.input.append(helper.make_tensor_value_info(name, TensorProto.UINT8, [name]))
        _read_off(probe, limit, types[limit], (name, 0), [])
    folder = Folder(probe)
    folder.run()
    for limit, vector in vectors.items():
        usable = (p for p in folder.broadcast_against(vector) if _comes_without(model, p, limit))
        if place := next(usable, None):
            _read_off(model, limit, types[limit], place, counts[limit])


def _origin(model: ModelProto, name: str, types: dict[str, Inferred]) -> str | None:
    """The first value that holds this one integer. An Expand may take its length from there too."""
    producers = {each: node for node in model.graph.node for each in writes(node)}
    found = None
    while name in types and types[name].element in _INTEGERS and types[name].shape in ([], [1]):
        found, node = name, producers.get(name)
        name = node.input[0] if node and node.op_type in _HAND_ON else ""
    return found


def _comes_without(model: ModelProto, place: int | tuple[str, int], limit: str) -> bool:
    """Whether the model has that size before it uses the limit."""
    if isinstance(place, int):
        return True
    graph, name = model.graph, place[0]
    before = [graph.node[index] for index in ancestors(graph, [name])]
    is_there = bool(before) or any(value.name == name for value in graph.input)
    return is_there and not any(limit in reads(node) for node in before)


def _read_off(
    model: ModelProto, limit: str, kind: Inferred, place: int | tuple[str, int], counts: list[str]
) -> None:
    """Gives the readers of `limit` the size at `place`. `counts` are the Ranges among them."""
    graph = model.graph
    write = Writer(Algebra(), fresh_names(graph))
    if isinstance(place, int):
        size = write.constant(place)
    else:
        size = write.op("Gather", write.op("Shape", place[0]), place[1])
    size = write.op("Cast", size, to=kind.element)
    rename_reads(graph, limit, write.op("Unsqueeze", size, [0]) if kind.dims else size)
    for node in (node for node in graph.node if not set(counts).isdisjoint(node.output)):
        # A count of one is broadcast, so that each place gets the first number.
        is_one = write.op(
            "Equal", limit, np.ones((), helper.tensor_dtype_to_np_dtype(kind.element))
        )
        name, node.output[0] = node.output[0], write.fresh_name("Range")
        write.nodes.append(helper.make_node("Where", [is_one, node.input[0], *node.output], [name]))
    graph.node.extend(write.nodes)
    sort_nodes(model)
