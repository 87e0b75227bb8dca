"""What sets one use of an operator apart, so that two bugs in it stay two causes."""

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, NodeProto

from pytest_tvm.core.case import Values
from pytest_tvm.core.trial import shapes_of
from pytest_tvm.models.compare import Array
from pytest_tvm.models.graph import constants_of, opset_of
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.operator import NodeView
from pytest_tvm.models.weights import array_of

#: Integer attributes that hold a size or a place, not a choice of behaviour.
_NOT_A_MODE = frozenset(
    "axis keepdims blocksize block_size size k hidden_size num_outputs num_groups group start end "
    "q_num_heads kv_num_heads batch_axis time_axis to dtype output_height output_width".split()
)


def traits_of(node: NodeProto, model: ModelProto, feed: Values | None = None) -> tuple[str, ...]:
    """The modes and flags that differ from their defaults."""
    try:
        schema = onnx.defs.get_schema(node.op_type, opset_of(model) or 1, node.domain)
        defaults = {name: each.default_value for name, each in schema.attributes.items()}
    except onnx.defs.SchemaError:
        defaults = {}
    traits = []
    for attribute in node.attribute:
        default = defaults.get(attribute.name, AttributeProto())
        if attribute.type == AttributeProto.STRING and attribute.s != default.s:
            traits.append(f"{attribute.name}={attribute.s.decode(errors='replace')}")
        elif attribute.type == AttributeProto.INT and attribute.name not in _NOT_A_MODE:
            traits += [f"{attribute.name}={attribute.i}"] if attribute.i != default.i else []
        elif attribute.name == "dilations" and set(attribute.ints) - {1}:
            traits.append("dilated")
    return tuple(sorted(traits + operator_of(node).traits(view_in(model, node, feed))))


def view_in(model: ModelProto, node: NodeProto, feed: Values | None = None) -> NodeView:
    """A node that reads only the model's inputs and constants."""
    constants, known = constants_of([model.graph]), feed or {}
    shapes = {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in model.graph.input
    }
    shapes |= {name: list(tensor.dims) for name, tensor in constants.items()} | shapes_of(known)

    def value_of(name: str) -> Array | None:
        value = array_of(constants[name]) if name in constants else known.get(name)
        return value if isinstance(value, np.ndarray) else None

    return NodeView(node, shapes.get, value_of, opset_of(model))
