"""What ONNX's shape inference says of a model's values."""

import contextlib
from typing import NamedTuple

import onnx
from onnx import GraphProto, ModelProto, TensorProto

from pytest_tvm.core.case import Shapes
from pytest_tvm.models.graph import (
    all_graphs,
    captures,
    constants_of,
    forget_inner_shapes,
    frozen,
    small_array,
    subgraphs,
)
from pytest_tvm.models.weights import weights_as_inputs


class Inferred(NamedTuple):
    """One tensor's type."""

    element: int
    #: A size or a dim's name for each axis, with "" where neither is known. None if no rank is.
    dims: list[int | str] | None

    @property
    def shape(self) -> list[int] | None:
        """None unless every size is known."""
        sizes = [dim for dim in self.dims or () if isinstance(dim, int)]
        return sizes if sizes == self.dims else None


def infer(model: ModelProto, shapes: Shapes, *, with_declared: bool = False) -> dict[str, Inferred]:
    """With the inputs in `shapes` frozen. What the model declares of other values may be stale."""
    model = weights_as_inputs(frozen(model, shapes))
    if not with_declared:
        forget_inner_shapes(model)
        del model.graph.value_info[:]
        for output in model.graph.output:
            output.ClearField("type")
    _lend_constants(model.graph, {})
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    tensors = {
        value.name: value.type.tensor_type
        for graph in all_graphs(model.graph)
        for value in (*graph.value_info, *graph.output, *graph.input)
    }
    return {
        name: Inferred(
            each.elem_type, list(map(_dim, each.shape.dim)) if each.HasField("shape") else None
        )
        for name, each in tensors.items()
    }


def _lend_constants(graph: GraphProto, outer: dict[str, TensorProto]) -> None:
    """Copies small constants into the bodies that read them. ONNX looks for axes only there."""
    bodies = [body for node in graph.node for body in subgraphs(node)]
    constants = outer | constants_of([graph]) if bodies else {}
    for body in bodies:
        lent = {
            n: constants[n] for n in captures(body) if small_array(constants.get(n)) is not None
        }
        _lend_constants(body, lent)
        for name, tensor in lent.items():
            body.initializer.append(tensor)
            body.initializer[-1].name = name


def _dim(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return "" if dim.dim_param.startswith("unk__") else str(dim.dim_param)
