"""What is known of each tensor before the model runs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from pytest_tvm.core.errors import RewriteError, foreign_errors
from pytest_tvm.models.graph import STANDARD_DOMAINS, opset_of, reads, subgraphs
from pytest_tvm.rewrites.fold.algebra import Algebra, Size, is_fixed

#: A larger result stays a node, so that folding does not bloat the file.
MOST_ELEMENTS = 2**16
_MOST_INFERRED_FROM = 64


class MisfitError(Exception):
    """By ONNX's rules a node cannot take the inputs that it gets, as for their rank."""


@dataclass(frozen=True)
class Tensor:
    """One value of the graph."""

    name: str
    #: 0 if it is not known, or if the value is no tensor.
    element: int = 0
    dims: tuple[Size, ...] | None = None
    #: Its elements, if they are known. Those that depend on dims make the dtype `object`.
    content: NDArray[Any] | None = None

    @property
    def shape(self) -> tuple[Size, ...]:
        assert self.dims is not None
        return self.dims

    @property
    def is_constant(self) -> bool:
        return self.content is not None and self.content.dtype != object

    @property
    def is_small(self) -> bool:
        is_static = self.dims is not None and all(map(is_fixed, self.dims))
        return is_static and math.prod(self.shape) <= MOST_ELEMENTS

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.element)

    @property
    def items(self) -> list[Size] | None:
        return None if self.content is None else list(self.content.ravel().tolist())


def constant_tensor(name: str, stored: TensorProto) -> Tensor:
    tensor = Tensor(name, stored.data_type, tuple(stored.dims))
    if stored.external_data or not tensor.is_small or tensor.dtype.kind not in "biuf":
        return tensor
    return Tensor(name, tensor.element, tensor.dims, numpy_helper.to_array(stored))


class Inference:
    """ONNX's own shape inference, one node at a time, with sizes for names."""

    def __init__(self, model: ModelProto, algebra: Algebra) -> None:
        self._model = model
        self._algebra = algebra
        self._declared = {value.name: value.type for value in model.graph.value_info}
        self._names: dict[Size, str] = {}
        self._sizes: dict[str, Size] = {}

    def outputs(self, node: NodeProto, known: dict[str, Tensor]) -> list[Tensor]:
        inputs = [known[name] for name in reads(node)]
        types = {each.name: self._type_of(each) for each in inputs}
        constants = {
            each.name: numpy_helper.from_array(each.content)
            for each in inputs
            if each.content is not None
            and each.is_constant
            and each.content.size <= _MOST_INFERRED_FROM
        }
        try:
            schema = self._schema(node)
            with foreign_errors(RewriteError):
                types = onnx.shape_inference.infer_node_outputs(
                    schema,
                    node,
                    types,
                    constants,
                    opset_imports=list(self._model.opset_import),
                    ir_version=self._model.ir_version,
                )
        except onnx.defs.SchemaError:
            return self.declared(node)
        except RewriteError:
            if all(each.element for each in inputs) and not any(subgraphs(node)):
                raise MisfitError from None
            return self.declared(node)
        return [self._tensor(name, types.get(name, TypeProto())) for name in node.output]

    def declared(self, node: NodeProto) -> list[Tensor]:
        return [self._tensor(name, self._declared.get(name, TypeProto())) for name in node.output]

    def _schema(self, node: NodeProto) -> onnx.defs.OpSchema:
        if node.domain in STANDARD_DOMAINS:
            return onnx.defs.get_schema(node.op_type, opset_of(self._model) or 1)
        versions = {each.domain: each.version for each in self._model.opset_import}
        return onnx.defs.get_schema(node.op_type, versions.get(node.domain, 1), node.domain)

    def _type_of(self, tensor: Tensor) -> TypeProto:
        dims = None if tensor.dims is None else [self._spelled(dim) for dim in tensor.dims]
        return helper.make_tensor_type_proto(tensor.element, dims)

    def _spelled(self, size: Size) -> int | str:
        if is_fixed(size):
            return int(size)
        name = self._names.setdefault(size, f"folded size {len(self._names)}")
        self._sizes[name] = size
        return name

    def _tensor(self, name: str, inferred: TypeProto) -> Tensor:
        kind = inferred.tensor_type
        if not kind.HasField("shape"):
            return Tensor(name, kind.elem_type)
        dims = (
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else self._sizes.get(dim.dim_param) or self._algebra.unknown()
            for dim in kind.shape.dim
        )
        return Tensor(name, kind.elem_type, tuple(dims))
