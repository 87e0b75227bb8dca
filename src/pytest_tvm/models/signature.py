"""What a model takes and gives, as far as its declarations say.

A signature may come from --tvm-cache, so onnx and numpy are imported only where they are needed.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pytest_tvm.core.case import Shapes, ShapeSet
from pytest_tvm.core.text import quoted

if TYPE_CHECKING:
    import numpy as np
    from onnx import ModelProto, TypeProto, ValueInfoProto


@dataclass(frozen=True)
class Input:
    """One input, as it is declared."""

    name: str
    #: numpy's name for its elements. None for a type that numpy cannot hold, such as a map.
    type_name: str | None
    #: A size or a dim's name for each axis; None if even the rank is unknown.
    #: An unnamed dim is called "<input>[<axis>]".
    dims: tuple[int | str, ...] | None
    is_sequence: bool = False

    @property
    def dtype(self) -> "np.dtype[Any] | None":
        import ml_dtypes  # noqa: F401 (it teaches numpy names such as "bfloat16")
        import numpy as np

        return np.dtype(self.type_name) if self.type_name else None

    @property
    def is_symbolic(self) -> bool:
        return self.dims is None or any(isinstance(dim, str) for dim in self.dims)

    def is_unnamed(self, axis: int) -> bool:
        return self.dims is not None and self.dims[axis] == f"{self.name}[{axis}]"

    def __str__(self) -> str:
        dims = ["…"] if self.dims is None else [str(dim) for dim in self.dims]
        if self.dims is not None:
            dims = ["?" if self.is_unnamed(axis) else dim for axis, dim in enumerate(dims)]
        text = f"{self.type_name or 'unknown'}[{','.join(dims)}]"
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
    """A model's opset, inputs and outputs."""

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

    def meets(self, shapes: Shapes, wanted: ShapeSet) -> bool:
        """Whether inputs of these shapes contradict none of the sizes that the user set."""
        asked = self.sizes_in(wanted.shapes) | {dim: {size} for dim, size in wanted.dims.items()}
        given = self.sizes_in({name: shapes[name] for name in self.inputs if name in shapes})
        is_same = all(shapes.get(name, shape) == shape for name, shape in wanted.shapes.items())
        is_within = all(s in each for d, each in wanted.ranges.items() for s in given.get(d, ()))
        return (
            is_same
            and is_within
            and all(given.get(dim, sizes) == sizes for dim, sizes in asked.items())
        )

    def sizes_in(self, shapes: Shapes) -> dict[str, set[int]]:
        """The sizes that these shapes give to each dim."""
        sizes: dict[str, set[int]] = {}
        for name, shape in shapes.items():
            for dim, size in zip(self.inputs[name].dims or (), shape, strict=False):
                if isinstance(dim, str):
                    sizes.setdefault(dim, set()).add(size)
        return sizes


def declared_type(value: "ValueInfoProto") -> str:
    """As the model spells it, such as "float32[-1,6]"."""
    declared = _input(value.name, value.type)
    dims = zip(value.type.tensor_type.shape.dim, declared.dims or (), strict=False)
    spelled = tuple(dim.dim_value if dim.HasField("dim_value") else read for dim, read in dims)
    return str(replace(declared, dims=spelled or declared.dims))


def signature_of(model: "ModelProto") -> Signature:
    from pytest_tvm.models.graph import fed_inputs, opset_of

    return Signature(
        opset=opset_of(model),
        inputs={value.name: _input(value.name, value.type) for value in fed_inputs(model.graph)},
        outputs=tuple(value.name for value in model.graph.output),
    )


def _input(name: str, declared: "TypeProto") -> Input:
    from onnx import helper

    if declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    is_sequence = declared.HasField("sequence_type")
    tensor = (declared.sequence_type.elem_type if is_sequence else declared).tensor_type
    try:
        type_name = str(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    except KeyError:
        type_name = None
    if not tensor.HasField("shape"):
        return Input(name, type_name, None, is_sequence)
    dims = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (dim.dim_param if dim.dim_param not in ("", "?") else f"{name}[{axis}]")
        for axis, dim in enumerate(tensor.shape.dim)
    )
    return Input(name, type_name, dims, is_sequence)
