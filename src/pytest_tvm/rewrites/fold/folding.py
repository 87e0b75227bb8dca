"""The rewrite `fold`: sizes worked out, or restated in the forms that TVM follows."""

import contextlib
import re

from onnx import GraphProto, ModelProto

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.models.cutting import ancestors
from pytest_tvm.models.graph import copy_of, fed_inputs, opset_of
from pytest_tvm.models.signature import signature_of
from pytest_tvm.rewrites.fold.folder import OPSET_OF_THE_FORMS, Folder
from pytest_tvm.rewrites.fold.lengths import tie_lengths_to_axes
from pytest_tvm.rewrites.fold.shaping import OPSET_WITH_ZEROS
from pytest_tvm.rewrites.opsets.conversion import to_opset


def fold(model: ModelProto) -> ModelProto:
    """Gives `model` itself if there is nothing to fold or to restate."""
    if opset_of(model) is None:
        return model
    before = _raised(model)
    folded = copy_of(before)
    _name_dims(folded)
    tie_lengths_to_axes(folded)
    Folder(folded).run()
    if _outline(folded.graph) == _outline(before.graph):
        return model
    folded.ir_version = max(folded.ir_version, 4)
    return folded


def _raised(model: ModelProto) -> ModelProto:
    """At the best opset for the forms that it can be converted to, or else at its own."""
    for opset in (OPSET_WITH_ZEROS, OPSET_OF_THE_FORMS):
        if (opset_of(model) or opset) < opset:
            with contextlib.suppress(RewriteError):
                return to_opset(model, opset).model
    return model


def _outline(graph: GraphProto) -> object:
    needed = ancestors(graph, [value.name for value in graph.output])
    return list(graph.input), [graph.node[index] for index in needed]


def _name_dims(model: ModelProto) -> None:
    """TVM takes all unnamed dims for one, and reads a name such as "batch-size" as arithmetic."""
    signature = signature_of(model)
    names = {dim: dim for dim in signature.dims if re.fullmatch(r"(?!\d+$)\w+", dim)}
    for dim in signature.dims:
        name = re.sub(r"\W+", "_", f"dim_{dim}" if dim[0].isdigit() else dim).strip("_") or "dim"
        while dim not in names and name in names.values():
            name += "_"
        names.setdefault(dim, name)
    for value in fed_inputs(model.graph):
        declared = signature.inputs[value.name].dims or ()
        for axis, read in zip(value.type.tensor_type.shape.dim, declared, strict=False):
            if isinstance(read, str):
                axis.dim_param = names[read]
    for value in model.graph.output:
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in names:
                axis.dim_param = names[axis.dim_param]
