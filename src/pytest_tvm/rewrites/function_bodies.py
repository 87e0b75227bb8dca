"""Operators replaced by the bodies with which ONNX itself defines them."""

from collections.abc import Collection
from typing import Any

import onnx
import onnx_ir as ir
from onnx import FunctionProto, ModelProto, TypeProto, helper
from onnx_ir.convenience import get_const_tensor
from onnx_ir.passes.common import InlinePass

from pytest_tvm.rewrites.lowering import DROP_NAN, Builder, NoFormError, Outputs, in_float32, lower
from pytest_tvm.rewrites.normalization import layer_norm

_DOMAIN = "pytest_tvm.body"
#: Their bodies overflow, or subtract squares that are nearly equal, where onnxruntime does not.
_UNSTABLE = ("MeanVarianceNormalization", "ReduceLogSumExp", "Softplus")


def expand_function_bodies(model: ModelProto, only: Collection[str] | None = None) -> ModelProto:
    """Expand the operators in `only`, or all that have a body, also where a body uses one.

    Nodes that cannot be expanded stay. NoFormError says why, if no other node was expanded.
    """
    if only is None:
        only = {each.name for each in onnx.defs.get_all_schemas() if any(_versions(each))}
    return lower(model, {("", op_type): by_function_body for op_type in only}, partly=True)


def has_function_body(op_type: str, opset: int) -> bool:
    return onnx.defs.has(op_type, opset) and any(_versions(onnx.defs.get_schema(op_type, opset)))


def by_function_body(build: Builder) -> Outputs | None:
    return in_float32(_expand)(build)


def _versions(schema: Any) -> tuple[list[int], list[int]]:
    """The opsets with a fixed body, and those with one that depends on the node."""
    return schema.function_opset_versions, schema.context_dependent_function_opset_versions


def _expand(build: Builder) -> Outputs:
    node = build.node
    if not onnx.defs.has(node.op_type, build.opset):
        raise NoFormError(f"opset {build.opset} does not define it")
    if node.op_type in _UNSTABLE:
        raise NoFormError("ONNX's body for it is wrong on large values")
    if node.op_type == "LayerNormalization":  # its body is unstable too
        return layer_norm(build)
    schema = onnx.defs.get_schema(node.op_type, build.opset)
    build.ignore(*schema.attributes)  # the body reads them
    operands = build.inputs()
    body = _body(build, schema)
    # A body may list outputs that it does not make, since the node omits them.
    made = {name for each in body.node for name in each.output}
    listed = list(body.output)
    body.output[:] = [name for name in listed if name in made]
    function = ir.serde.deserialize_function(body)
    function.domain = _DOMAIN
    defaults = [
        ir.serde.deserialize_attribute(each.default_value)
        for name, each in schema.attributes.items()
        if each.default_value.name and name not in node.attributes
    ]

    # Inline one call in a model of its own, then move the nodes over.
    stand_ins = [each and ir.Value(name=f"input_{i}") for i, each in enumerate(node.inputs)]
    attributes = [*node.attributes.values(), *defaults]
    call = ir.Node(_DOMAIN, function.name, stand_ins, attributes, num_outputs=len(function.outputs))
    imports = {"": build.opset, _DOMAIN: 1}
    graph = ir.Graph([], call.outputs, nodes=[call], opset_imports=imports)
    InlinePass()(ir.Model(graph, ir_version=onnx.IR_VERSION, functions=[function]))
    results, nodes = dict(zip(body.output, graph.outputs, strict=True)), list(graph)
    outputs = [results.get(name) for name in listed]
    for each in graph.all_nodes():
        # Bodies write constants as `value_float` and the like, but TVM reads only `value`.
        if each.op_type == "Constant" and (tensor := get_const_tensor(each.outputs[0])):
            each.attributes.clear()
            each.attributes.add(ir.AttrTensor("value", tensor))
    graph.outputs.clear()
    graph.remove(nodes)
    for stand_in, actual in zip(stand_ins, operands, strict=True):
        if stand_in and actual:
            stand_in.replace_all_uses_with(actual)
    build.nodes += nodes
    is_activation = len(operands) == len(outputs) == 1 and any(n.op_type in DROP_NAN for n in nodes)
    if is_activation and outputs[0] and build.element(operands[0]).is_floating_point():
        return [build.keeping_nan(operands[0], outputs[0])]
    # A body lists either all of the operator's outputs, or only those that the node names.
    if len(outputs) < len(node.outputs):
        named = iter(outputs)
        return [next(named, None) if each.name else None for each in node.outputs]
    return outputs


def _body(build: Builder, schema: Any) -> FunctionProto:
    """The body for the latest opset up to the model's, or else the first that is valid in it."""
    fixed, dependent = _versions(schema)
    if not fixed and not dependent:
        raise NoFormError("ONNX gives it no function body")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": build.opset}
    by_fit = sorted({*fixed, *dependent}, key=lambda v: (v > build.opset, abs(v - build.opset)))
    for version in by_fit:
        if version in fixed:
            encoded = schema.get_function_with_opset_version(version)
        else:
            encoded = schema.get_context_dependent_function_with_opset_version(
                version,
                ir.serde.serialize_node(build.node).SerializeToString(),
                [_type_of(build, each).SerializeToString() for each in build.inputs()],
            )
        body = FunctionProto.FromString(encoded)
        del body.opset_import[:]
        body.opset_import.append(helper.make_opsetid("", build.opset))
        try:
            onnx.checker.check_function(body, context)
        except onnx.checker.ValidationError:
            continue
        return body
    raise NoFormError(f"ONNX has no body for it that suits its inputs and opset {build.opset}")


def _type_of(build: Builder, value: ir.Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    element, dims = build.element(value), build.inferred(value).dims
    shape = None if dims is None else [None if dim == "" else dim for dim in dims]
    return helper.make_tensor_type_proto(element, shape)
