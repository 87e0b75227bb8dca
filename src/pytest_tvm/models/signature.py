"""What a model takes and gives, as far as its declarations say."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, TypeProto, helper

from pytest_tvm.core.case import Shapes
from pytest_tvm.core.text import quoted
from pytest_tvm.models.graph import fed_inputs, opset_of


@dataclass(frozen=True)
class Input:
    name: str
    #: None for a type that numpy cannot hold, such as a map.
    dtype: np.dtype[Any] | None
    #: A size or a dim's name for each axis; None if even the rank is unknown.
    #: An unnamed dim is called "<input>[<axis>]".
    dims: tuple[int | str, ...] | None
    is_sequence: bool = False

    @property
    def is_symbolic(self) -> bool:
        return self.dims is None or any(isinstance(dim, str) for dim in self.dims)

    def is_unnamed(self, axis: int) -> bool:
        return self.dims is not None and self.dims[axis] == f"{self.name}[{axis}]"

    def __str__(self) -> str:
        dims = ["…"] if self.dims is None else [str(dim) for dim in self.dims]
        if self.dims is not None:
            dims = ["?" if self.is_unnamed(axis) else dim for axis, dim in enumerate(dims)]
        text = f"{self.dtype or 'unknown'}[{','.join(dims)}]"
        return f"sequence of {text}" if self.is_sequence else text

    def misfit(self, shape: list[int]) -> str | None:
        """Why this input cannot have that shape."""
        if self.dims is None or (
            len(shape) == len(self.dims)
            and all(isinstance(d, str) or d == s for d, s in zip(self.dims, shape, strict=True))
        ):
            return None
        return f"input {quoted(self.name)} is {self}, so it cannot have the shape {shape}"


@dataclass(frozen=True)
class Signature:
    opset: int | None
    inputs: dict[str, Input]
    outputs: tuple[str, ...]

    @property
    def dims(self) -> list[str]:
        """The symbolic dims, in order of appearance."""
        names = (d for each in self.inputs.values() for d in each.dims or () if isinstance(d, str))
        return list(dict.fromkeys(names))

    @property
    def is_symbolic(self) -> bool:
        return any(each.is_symbolic and not each.is_sequence for each in self.inputs.values())

    def sizes_in(self, shapes: Shapes) -> dict[str, set[int]]:
        """The sizes that these shapes give to each dim."""
        sizes: dict[str, set[int]] = {}
        for name, shape in shapes.items():
            for dim, size in zip(self.inputs[name].dims or (), shape, strict=False):
                if isinstance(dim, str):
                    sizes.setdefault(dim, set()).add(size)
        return sizes


def signature_of(model: ModelProto) -> Signature:
    return Signature(
        opset=opset_of(model),
        inputs={value.name: _input(value.name, value.type) for value in fed_inputs(model.graph)},
        outputs=tuple(value.name for value in model.graph.output),
    )


def _input(name: str, declared: TypeProto) -> Input:
    if declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    is_sequence = declared.HasField("sequence_type")
    tensor = (declared.sequence_type.elem_type if is_sequence else declared).tensor_type
    try:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    except KeyError:
        dtype = None
    if not tensor.HasField("shape"):
        return Input(name, dtype, None, is_sequence)
    dims = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (dim.dim_param if dim.dim_param not in ("", "?") else f"{name}[{axis}]")
        for axis, dim in enumerate(tensor.shape.dim)
    )
    return Input(name, dtype, dims, is_sequence)
