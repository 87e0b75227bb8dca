"""At which size a dim is frozen, if it must be, and on whose word."""

import enum
import re
from dataclasses import dataclass

from onnx import ModelProto

from pytest_tvm.core.case import Case, Shapes
from pytest_tvm.core.result import Culprit
from pytest_tvm.core.trial import shapes_of
from pytest_tvm.models.inference import infer
from pytest_tvm.models.signature import Signature, signature_of
from pytest_tvm.zoo.stored import read_stats_shapes, read_stored_sets

_IMAGE_SIDE, _COLOURS = 224, 3


class Source(enum.Enum):
    """Who chose a size. Its value completes "the size of N …"."""

    USER = "is yours"
    STORED = "is that of the data stored with the model"
    DECLARED = "is declared in the model"
    GUESS = "was a guess"


@dataclass(frozen=True)
class FrozenDim:
    size: int
    source: Source
    #: The node that TVM fails on if the dim is symbolic.
    culprit: Culprit | None = None


def wanted_sizes(case: Case, model: ModelProto) -> dict[str, FrozenDim]:
    """The user's sizes, then those of stored data, those that are declared, and usual ones."""
    signature, given = signature_of(model), case.shape_sets[0]
    stated = {n: s.value for n, s in case.inputs.items() if isinstance(s.value, list)}
    stored = [shapes_of(each.feed) for each in read_stored_sets(case.path, model)[0][:1]]
    stored = stored or [read_stats_shapes(case.path, signature)]
    ranked = {
        Source.GUESS: _usual_sizes(signature),
        Source.DECLARED: _image_size(model, signature) | _declared_further_on(model, signature),
        Source.STORED: _sizes_in(signature, stored[0]),
        Source.USER: _sizes_in(signature, _shapes_of_lists(stated) | given.shapes) | given.dims,
    }
    return {
        dim: FrozenDim(size, source)
        for source, sizes in ranked.items()
        for dim, size in sizes.items()
        if dim in signature.dims and size in given.ranges.get(dim, [size])
    }


def _sizes_in(signature: Signature, shapes: Shapes) -> dict[str, int]:
    own = {name: shape for name, shape in shapes.items() if name in signature.inputs}
    return {dim: min(sizes) for dim, sizes in signature.sizes_in(own).items()}


def _usual_sizes(signature: Signature) -> dict[str, int]:
    """A batch of one, and colour images of 224 by 224. Other dims keep the size that was drawn."""
    sizes: dict[int | str, int] = {dim: 1 for dim in signature.dims if "batch" in dim.lower()}
    for each in signature.inputs.values():
        if each.dims and len(each.dims) == 4 and _COLOURS in (each.dims[1], each.dims[3]):
            sizes |= dict.fromkeys(each.dims[1:], _IMAGE_SIDE) | {each.dims[0]: 1}
    return {dim: size for dim, size in sizes.items() if isinstance(dim, str)}


def _shapes_of_lists(values: dict[str, list[object]]) -> Shapes:
    def shape(value: object) -> list[int]:
        return [len(value), *shape(next(iter(value), None))] if isinstance(value, list) else []

    return {name: shape(value) for name, value in values.items()}


def _declared_further_on(model: ModelProto, signature: Signature) -> dict[str, int]:
    """An exporter may open an input's dim, and leave its size in the outputs that have it too."""
    named = ModelProto.FromString(model.SerializeToString())
    for value in named.graph.input:
        dims = signature.inputs[value.name].dims if value.name in signature.inputs else None
        for axis, dim in zip(value.type.tensor_type.shape.dim, dims or (), strict=False):
            if isinstance(dim, str):
                axis.dim_param = f"dim {dim}"  # inference takes "unk__1" for a name of its own
    inferred = infer(named, {})
    return {
        dim.removeprefix("dim "): axis.dim_value
        for value in (*model.graph.value_info, *model.graph.output)
        if value.name in inferred
        for dim, axis in zip(
            inferred[value.name].dims or (), value.type.tensor_type.shape.dim, strict=False
        )
        if isinstance(dim, str) and dim and axis.dim_value > 0
    }


def _image_size(model: ModelProto, signature: Signature) -> dict[str, int]:
    """Ultralytics' exporter records the height and the width in the metadata, as "[640, 640]"."""
    text = next((each.value for each in model.metadata_props if each.key == "imgsz"), "")
    sides = re.fullmatch(r"\[([1-9]\d{0,3}), ?([1-9]\d{0,3})\]", text)
    images = [each.dims for each in signature.inputs.values() if len(each.dims or ()) == 4]
    if not sides or len(images) != 1 or not images[0]:
        return {}
    pairs = zip(images[0][2:], map(int, sides.groups()), strict=True)
    return {dim: size for dim, size in pairs if isinstance(dim, str)}
