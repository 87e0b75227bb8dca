"""Whether a model is well-formed. A broken model must not be charged to TVM."""

import contextlib
import copy
import graphlib
import re
from collections.abc import Iterator

import onnx
from onnx import ModelProto, NodeProto

from pytest_tvm.core.text import quoted, shorten
from pytest_tvm.models.graph import (
    STANDARD_DOMAINS,
    all_graphs,
    all_nodes,
    label_of,
    opset_of,
    reads,
    writes,
)
from pytest_tvm.models.weights import weights_as_inputs


def flaw_in(model: ModelProto, *, strict: bool = False) -> str | None:
    """What onnx.checker objects to. `strict` adds type and shape inference."""
    model = weights_as_inputs(model)
    # Exporters leave these out, and every runtime copes.
    model.graph.name = model.graph.name or "model"
    model.ir_version = min(model.ir_version, onnx.IR_VERSION)
    try:
        if strict:
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        for value in (*model.graph.input, *model.graph.output):
            if value.type.WhichOneof("value") in (None, "tensor_type"):
                tensor = value.type.tensor_type
                tensor.elem_type = tensor.elem_type or onnx.TensorProto.FLOAT
                tensor.shape.SetInParent()
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        reason = " ".join(str(error).split())
        # onnxruntime keeps some operators of its own in the standard domain.
        return None if "No Op registered" in reason and not strict else shorten(reason, 300)
    return None


def sort_nodes(model: ModelProto) -> bool:
    """Put each node after those that it reads from, as ONNX demands. False if all were."""
    was_unsorted = False
    for graph in reversed(list(all_graphs(model.graph))):
        producers = {name: i for i, node in enumerate(graph.node) for name in writes(node)}
        needs = [[producers[n] for n in reads(node) if n in producers] for node in graph.node]
        if all(need < index for index, each in enumerate(needs) for need in each):
            continue
        with contextlib.suppress(graphlib.CycleError):  # the checker will say so
            order = graphlib.TopologicalSorter(dict(enumerate(needs))).static_order()
            nodes = [copy.deepcopy(graph.node[index]) for index in order]
            del graph.node[:]
            graph.node.extend(nodes)
            was_unsorted = True
    return was_unsorted


def later_opset_values(model: ModelProto) -> Iterator[tuple[NodeProto, str]]:
    """Nodes with a mode that only a later opset defines, such as Pad's "wrap" before 19.

    onnx.checker and onnxruntime let these through. Schemas list the modes only in their prose.
    """
    opset = opset_of(model) or 1
    for node in (node for node in all_nodes(model.graph) if node.domain in STANDARD_DOMAINS):
        for attribute in node.attribute:
            mode = attribute.s.decode(errors="replace")
            if not mode.isidentifier() or attribute.name == "equation":
                continue
            later = range(opset, onnx.defs.onnx_opset_version() + 1)
            first = next((o for o in later if _describes(node.op_type, o, attribute.name, mode)), 0)
            if first > opset:
                what = (
                    f"{node.op_type} {quoted(label_of(node))} has {attribute.name}={quoted(mode)}"
                )
                yield node, f"{what}, which ONNX defines from opset {first} on, and not at {opset}"


def _describes(op_type: str, opset: int, attribute: str, mode: str) -> bool:
    if not onnx.defs.has(op_type, opset):
        return False
    schema = onnx.defs.get_schema(op_type, opset)
    described = schema.attributes.get(attribute)
    return bool(described and re.search(rf"\b{mode}\b", f"{described.description} {schema.doc}"))
