"""A small model as the calls to onnx.helper that build it. Its names stay inside literals."""

import keyword
import textwrap
from collections.abc import Iterable

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from pytest_tvm.models.graph import STANDARD_DOMAINS, fed_inputs
from pytest_tvm.models.weights import is_external
from pytest_tvm.reproducer.script import array_literal

_WIDTH = 80


class UnwritableError(Exception):
    """The model holds something that is too large, or too unusual, to be written out."""


def model_code(model: ModelProto, *, keeps_initializers: bool) -> str:
    """Lines that assign `model`. Without `keeps_initializers`, Constant nodes stand for those."""
    if model.functions:
        raise UnwritableError
    opsets = sorted(model.opset_import, key=lambda each: each.domain not in STANDARD_DOMAINS)
    imports = _list(f"helper.make_opsetid({text_literal(o.domain)}, {o.version})" for o in opsets)
    arguments = ["graph", f"ir_version={model.ir_version}", f"opset_imports={imports}"]
    graph = _graph(model.graph, keeps_initializers)
    return f"graph = {graph}\nmodel = {_call('helper.make_model', arguments)}"


def _graph(graph: GraphProto, keeps_initializers: bool) -> str:
    if graph.sparse_initializer:
        raise UnwritableError
    constants = [
        helper.make_node("Constant", [], [each.name], value=each)
        for each in graph.initializer
        if not keeps_initializers
    ]
    arguments = [
        _list(map(_node, [*constants, *graph.node])),
        text_literal(graph.name or "graph"),
        f"inputs={_list(map(_declaration, fed_inputs(graph)))}",
        f"outputs={_list(map(_declaration, graph.output))}",
    ]
    if keeps_initializers and graph.initializer:
        arguments.append(f"initializer={_list(map(_tensor, graph.initializer))}")
    return _call("helper.make_graph", arguments)


def _node(node: NodeProto) -> str:
    arguments = [
        text_literal(node.op_type),
        _list(map(text_literal, node.input)),
        _list(map(text_literal, node.output)),
    ]
    arguments += [f"domain={text_literal(node.domain)}"] if node.domain else []
    for attribute in node.attribute:
        name, value = attribute.name, _attribute(attribute)
        is_keyword = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        arguments.append(
            f"{name}={value}" if is_keyword else f"**{{{text_literal(name)}: {value}}}"
        )
    return _call("helper.make_node", arguments)


def _attribute(attribute: AttributeProto) -> str:
    def written(value: object) -> str:
        match value:
            case TensorProto():
                return _tensor(value)
            case GraphProto():
                return _graph(value, keeps_initializers=True)
            case bytes():
                return text_literal(value.decode()) if value.isascii() else repr(value)
            case float():
                return str(np.float32(value)) if np.isfinite(value) else f'float("{value}")'
            case int():
                return str(value)
            case [_, *_]:  # make_node cannot tell the type of an empty list
                return _list(map(written, value))
        raise UnwritableError

    return written(helper.get_attribute_value(attribute))


def _tensor(tensor: TensorProto) -> str:
    literal = not is_external(tensor) and array_literal(numpy_helper.to_array(tensor))
    if not literal:
        raise UnwritableError
    return _call("onnx.numpy_helper.from_array", [literal, text_literal(tensor.name)])


def _declaration(value: ValueInfoProto) -> str:
    if not value.HasField("type"):
        return f"helper.make_empty_tensor_value_info({text_literal(value.name)})"
    if value.type.HasField("sequence_type"):
        arguments = _tensor_type(value.type.sequence_type.elem_type)
        return _call(
            "helper.make_tensor_sequence_value_info", [text_literal(value.name), *arguments]
        )
    return _call(
        "helper.make_tensor_value_info", [text_literal(value.name), *_tensor_type(value.type)]
    )


def _tensor_type(kind: TypeProto) -> list[str]:
    if not kind.HasField("tensor_type"):
        raise UnwritableError
    tensor = kind.tensor_type
    dims = (
        str(dim.dim_value) if dim.HasField("dim_value") else text_literal(dim.dim_param or None)
        for dim in tensor.shape.dim
    )
    shape = _list(dims) if tensor.HasField("shape") else "None"
    return [f"TensorProto.{TensorProto.DataType.Name(tensor.elem_type)}", shape]


def text_literal(text: str | None) -> str:
    literal = ascii(text)
    return literal if text is None or set(text) & set("'\"") else f'"{literal[1:-1]}"'


def _list(items: Iterable[str]) -> str:
    return _joined("[", list(items), "]")


def _call(function: str, arguments: list[str]) -> str:
    return _joined(f"{function}(", arguments, ")")


def _joined(start: str, items: list[str], end: str) -> str:
    line = f"{start}{', '.join(items)}{end}"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    lines = "".join(f"{item},\n" for item in items)
    return f"{start}\n{textwrap.indent(lines, '    ')}{end}"
