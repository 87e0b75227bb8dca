"""What sets one use of an operator apart, so that two bugs in it stay two causes."""

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, NodeProto

from pytest_tvm.models.graph import constants_of, opset_of, small_array

#: Integer attributes that hold a size or a place, not a choice of behaviour.
_NOT_A_MODE = frozenset(
    "axis keepdims blocksize block_size size k hidden_size num_outputs num_groups group start end "
    "q_num_heads kv_num_heads batch_axis time_axis to dtype output_height output_width".split()
)
_LEADING = "scales the first two axes"


def traits_of(node: NodeProto, model: ModelProto) -> tuple[str, ...]:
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
    return tuple(sorted(traits + _scale_traits(node, model)))


def _scale_traits(node: NodeProto, model: ModelProto) -> list[str]:
    """Resize takes its behaviour from an input."""
    if node.op_type not in ("Resize", "Upsample"):
        return []
    constants = constants_of([model.graph])
    scales = small_array(constants.get(node.input[min(2, len(node.input) - 1)]))
    sizes = small_array(constants.get(node.input[3])) if len(node.input) > 3 else None
    data = next((each for each in model.graph.input if each.name == node.input[0]), None)
    if (
        sizes is not None
        and data
        and len(dims := data.type.tensor_type.shape.dim) == sizes.size > 2
    ):
        pairs = zip(dims[:2], sizes.tolist(), strict=False)
        return [_LEADING] if any(0 < dim.dim_value != size for dim, size in pairs) else []
    if scales is None or scales.size < 3:
        return []
    if np.any(scales[:2] != 1):
        return [_LEADING]
    return ["fractional scale"] if np.any(scales.astype(float) % 1) else []
