"""Results whose type in TVM says less, or something else, than ONNX does."""

import numpy as np
from onnx import GraphProto, NodeProto

from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.imported import Kind, RelaxType, RelaxTypes
from pytest_tvm.models.cutting import ancestors
from pytest_tvm.models.graph import reads, writes


def odd_result(graph: GraphProto, node: NodeProto, types: RelaxTypes) -> str | None:
    """The name of a result that has lost its shape or a size, or that is a shape for no reason."""
    used = {name for each in graph.node for name in reads(each)} | {o.name for o in graph.output}
    for name in (name for name in writes(node) if name in types and name in used):
        sources = {graph.node[index].op_type for index in ancestors(graph, [name])}
        is_made_up = types[name].kind is Kind.SHAPE and "Shape" not in sources
        if is_made_up or types[name].kind in (Kind.SHAPELESS, Kind.UNSIZED):
            return name
    return None


def mistyped_result(node: NodeProto, types: RelaxTypes, expected: Values) -> str | None:
    """The name of a result whose type in TVM contradicts the value that it should have."""
    names = (name for name in writes(node) if name in types and name in expected)
    return next((name for name in names if _contradicts(types[name], expected[name])), None)


def first_odd_node(graph: GraphProto, types: RelaxTypes) -> NodeProto | None:
    return next((node for node in graph.node if odd_result(graph, node, types)), None)


def _contradicts(kind: RelaxType, value: Value) -> bool:
    if not isinstance(value, np.ndarray):
        return isinstance(value, list) and kind.dtype is not None
    # TVM has other names than numpy for some of the rarer types.
    is_other_dtype = value.dtype.kind in "biuf" and kind.dtype not in (None, value.dtype.name)
    return is_other_dtype or kind.shape not in (None, value.shape)
