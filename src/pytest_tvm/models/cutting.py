"""Cutting a set of nodes out of a model, with real values in place of what is cut away."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from pytest_tvm.core.case import Value, Values
from pytest_tvm.models.graph import (
    all_nodes,
    called_functions,
    copy_of,
    fed_inputs,
    reads,
    rename_reads,
    writes,
)


def ancestors(graph: GraphProto, values: Iterable[str], depth: int | None = None) -> list[int]:
    """The nodes that these values depend on, at most `depth` steps back, in graph order."""
    producers = {name: index for index, node in enumerate(graph.node) for name in writes(node)}
    found: set[int] = set()
    frontier = set(values)
    for _ in range(len(graph.node) if depth is None else depth):
        fresh = {producers[name] for name in frontier if name in producers} - found
        if not fresh:
            break
        found |= fresh
        frontier = {name for index in fresh for name in reads(graph.node[index])}
    return sorted(found)


def used_values(graph: GraphProto) -> list[str]:
    """What nodes produce and something needs. A missing optional output is no fault."""
    used = {name for node in graph.node for name in reads(node)}
    used.update(output.name for output in graph.output)
    return [name for node in graph.node for name in writes(node) if name in used]


def data_dependent(graph: GraphProto, *, through_shapes: bool) -> set[str]:
    """The values that a compiler cannot know in advance."""
    values = {value.name for value in fed_inputs(graph)}
    for node in graph.node:
        is_static = node.op_type in ("Shape", "Size") and not through_shapes
        if not is_static and not values.isdisjoint(reads(node)):
            values.update(writes(node))
    return values


def exposing(model: ModelProto, names: Iterable[str]) -> ModelProto:
    """A copy with these values as outputs too."""
    exposed = copy_of(model)
    present = {output.name for output in model.graph.output}
    exposed.graph.output.extend(ValueInfoProto(name=name) for name in names if name not in present)
    return exposed


def computing(model: ModelProto, names: Collection[str]) -> ModelProto:
    """A copy with only these outputs, and only the nodes and the weights that they need."""
    part, graph = copy_of(model), model.graph
    nodes = [graph.node[index] for index in ancestors(graph, names)]
    kept = {*names, *(value.name for value in graph.input), *(n for e in nodes for n in reads(e))}
    del part.graph.node[:], part.graph.output[:], part.graph.initializer[:]
    part.graph.node.extend(nodes)
    part.graph.output.extend(ValueInfoProto(name=name) for name in names)
    part.graph.initializer.extend(each for each in graph.initializer if each.name in kept)
    return part


def declare(name: str, value: Value, dims: Sequence[Any] | None = None) -> ValueInfoProto:
    if isinstance(value, list) and value and isinstance(value[0], dict):  # from ZipMap
        key = TensorProto.STRING if any(isinstance(k, str) for k in value[0]) else TensorProto.INT64
        entry = helper.make_map_type_proto(
            key, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        )
        return helper.make_value_info(name, helper.make_sequence_type_proto(entry))
    if isinstance(value, list):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("f"))
        return helper.make_tensor_sequence_value_info(name, element, None)
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element, value.shape if dims is None else dims)


def lifted(model: ModelProto, index: int, body: GraphProto) -> ModelProto:
    """The body in place of its node. For a Loop that is the first iteration, and the end."""
    node, changed = model.graph.node[index], copy_of(model)
    graph = changed.graph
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
    return changed


class Cutter:
    """Makes many small models out of one."""

    def __init__(self, model: ModelProto) -> None:
        self._model = model
        graph = model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._inputs = {value.name: value for value in fed_inputs(graph)}
        self._outputs = {output.name for output in graph.output}
        self._used = set(used_values(graph))

    @cached_property
    def variable(self) -> set[str]:
        """The values that the inputs' content can change."""
        return data_dependent(self._model.graph, through_shapes=False)

    def cut(
        self,
        nodes: Sequence[NodeProto],
        values: Mapping[str, Value],
        *,
        as_constants: Collection[str] = (),
        dims: Mapping[str, list[int | str]] | None = None,
    ) -> tuple[ModelProto, Values] | None:
        """The model of these nodes alone, and its inputs. None if a value is missing.

        A value from a node that is cut away becomes an input, or a constant if it is named in
        `as_constants`. With `dims`, an input has the symbolic shape given there, and a value that
        has none cannot be cut. The outputs get no types.
        """
        made = [name for node in nodes for name in writes(node)]
        needed = dict.fromkeys(name for node in nodes for name in reads(node))
        part = ModelProto(ir_version=max(self._model.ir_version, 4))
        graph, feed = part.graph, {}
        graph.name = "model"
        graph.node.extend(nodes)
        own = set(made)
        for name in needed:
            if name in own:
                continue
            if name in self._weights:
                graph.initializer.append(self._weights[name])
                continue
            value = values.get(name)
            if name in self._inputs and name in values:
                graph.input.append(self._inputs[name])
                feed[name] = value
            elif isinstance(value, np.ndarray) and name in as_constants:
                graph.initializer.append(numpy_helper.from_array(value, name))
            elif isinstance(value, list) or (
                isinstance(value, np.ndarray) and _fits(value, name, dims)
            ):
                graph.input.append(declare(name, value, (dims or {}).get(name)))
                feed[name] = value
            else:
                return None
        ends = [n for n in made if n in self._outputs or (n in self._used and n not in needed)]
        graph.output.extend(ValueInfoProto(name=name) for name in ends or made[-1:])
        domains = {"", "ai.onnx", *(node.domain for node in all_nodes(graph))}
        if functions := called_functions(self._model, graph):
            part.functions.extend(functions)
            domains.update(opset.domain for each in functions for opset in each.opset_import)
        part.opset_import.extend(o for o in self._model.opset_import if o.domain in domains)
        return part, feed


def _fits(value: Value, name: str, dims: Mapping[str, list[int | str]] | None) -> bool:
    if dims is None:
        return True
    if name not in dims or len(dims[name]) != value.ndim:
        return False
    return all(isinstance(d, str) or d == s for d, s in zip(dims[name], value.shape, strict=True))
