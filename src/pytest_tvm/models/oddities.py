"""Results whose type in TVM says less, or something else, than ONNX does."""

from onnx import GraphProto, NodeProto

from pytest_tvm.core.imported import Kind, RelaxTypes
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


def first_odd_node(graph: GraphProto, types: RelaxTypes) -> NodeProto | None:
    return next((node for node in graph.node if odd_result(graph, node, types)), None)
