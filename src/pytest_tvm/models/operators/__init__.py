"""The table of operators: one entry for each that ONNX defines, and one file for each family."""

from onnx import NodeProto

from pytest_tvm.models.graph import STANDARD_DOMAINS
from pytest_tvm.models.operators import (
    classical,
    control,
    elementwise,
    indexing,
    layers,
    quantization,
    reductions,
    shaping,
)
from pytest_tvm.models.operators.operator import Operator

FAMILIES = (classical, control, elementwise, indexing, layers, quantization, reductions, shaping)
OPERATORS: dict[str, Operator] = {
    name: operator for family in FAMILIES for name, operator in family.OPERATORS.items()
}


def operator_of(node: NodeProto) -> Operator:
    """One that ONNX does not define may compute anything, so it counts as a small network."""
    # onnxruntime's own Gelu or QuantizeLinear is much like the standard one.
    is_known = node.domain in (*STANDARD_DOMAINS, "com.microsoft") or node.domain.startswith(
        "ai.onnx"
    )
    found = OPERATORS.get(node.op_type) or layers.CONTRIB.get(node.op_type)
    return found if found and is_known else layers.NETWORK
