"""Small questions about ONNX graphs."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper

STANDARD_DOMAINS = ("", "ai.onnx")


def opset_of(model: ModelProto) -> int | None:
    return next((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), None)


def copy_of(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from all_graphs(body)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for each in all_graphs(graph):
        yield from each.node


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """The main graph's initializers first."""
    function_nodes = [node for function in model.functions for node in function.node]
    roots = [model.graph, *(body for node in function_nodes for body in subgraphs(node))]
    graphs = [graph for root in roots for graph in all_graphs(root)]
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for node in (*(node for graph in graphs for node in graph.node), *function_nodes):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
            yield from attribute.tensors
    for each in sparse:
        yield from (each.values, each.indices)


def function_of(model: ModelProto, node: NodeProto) -> onnx.FunctionProto | None:
    """The model's own function that a node calls, if it calls one."""
    key = node.domain, node.op_type, node.overload
    return next((f for f in model.functions if (f.domain, f.name, f.overload) == key), None)


def called_functions(model: ModelProto, graph: GraphProto) -> list[onnx.FunctionProto]:
    called: list[onnx.FunctionProto] = []
    waiting = list(all_nodes(graph)) if model.functions else []
    while waiting:
        if (function := function_of(model, waiting.pop())) and function not in called:
            called.append(function)
            waiting += all_nodes(GraphProto(node=function.node))
    return [function for function in model.functions if function in called]


def operators_of(model: ModelProto) -> tuple[str, ...]:
    return tuple(sorted({node.op_type for node in all_nodes(model.graph)}))


def count_nodes(model: ModelProto) -> int:
    return sum(1 for _ in all_nodes(model.graph))


def reads(node: NodeProto) -> list[str]:
    """The values a node needs, with those that its bodies take from outside."""
    names = [name for name in node.input if name]
    for body in subgraphs(node):
        names += captures(body)
    return list(dict.fromkeys(names))


def writes(node: NodeProto) -> list[str]:
    return [name for name in node.output if name]


def rename_reads(graph: GraphProto, old: str, new: str) -> None:
    for node in all_nodes(graph):
        node.input[:] = [new if name == old else name for name in node.input]


def fresh_names(graph: GraphProto) -> Callable[[str], str]:
    """Makes a name from a stem, unlike each other and any that the graph or its bodies have now."""
    taken, numbers = set[str](), itertools.count()
    for each in all_graphs(graph):
        taken.update(own_values(each), (node.name for node in each.node))
    return lambda stem: next(n for i in numbers if (n := f"{stem}_{i}") not in taken)


def own_values(graph: GraphProto) -> set[str]:
    """The names that the graph itself defines, without those of its bodies."""
    given = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    return given.union(*map(writes, graph.node))


def captures(body: GraphProto) -> list[str]:
    own = own_values(body)
    used = [name for node in body.node for name in reads(node)] + [v.name for v in body.output]
    return [name for name in used if name not in own]


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that a caller must supply. Old models list their weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in weights]


def label_of(node: NodeProto) -> str:
    return str(node.name or next(iter(writes(node)), ""))


def holds(node: NodeProto, op: str | None, label: str | None) -> bool:
    """Whether the node is the one named, or has it in a body."""
    inner = (each for body in subgraphs(node) for each in all_nodes(body))
    return any((each.op_type, label_of(each)) == (op, label) for each in (node, *inner))


def constants_of(graphs: Iterable[GraphProto]) -> dict[str, TensorProto]:
    tensors = {}
    for graph in graphs:
        tensors.update({tensor.name: tensor for tensor in graph.initializer})
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                tensors[node.output[0]] = node.attribute[0].t
    return tensors


def small_array(tensor: TensorProto | None, limit: int = 64) -> NDArray[np.generic] | None:
    if tensor is None or tensor.external_data or np.prod(tensor.dims) > limit:
        return None
    return numpy_helper.to_array(tensor)


def attributes_of(node: NodeProto) -> dict[str, object]:
    return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}


def frozen(model: ModelProto, shapes: Mapping[str, Sequence[int | str]]) -> ModelProto:
    """A copy whose inputs have these shapes."""
    model = copy_of(model)
    for value in model.graph.input:
        if value.name in shapes and value.type.HasField("tensor_type"):
            element = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shapes[value.name]))
    return model


def forget_inner_shapes(model: ModelProto) -> None:
    """Drop what the bodies declare of their shapes, which a change of sizes would outdate."""
    for body in list(all_graphs(model.graph))[1:]:
        del body.value_info[:]
        for value in (*body.input, *body.output):
            if value.type.tensor_type.shape.dim:
                value.type.tensor_type.ClearField("shape")
