"""Weights that stay on disk until TVM or onnxruntime needs them.

In a loaded model each large initializer is external data with an absolute, checked path.
That keeps opset conversion, graph surgery and messages between processes cheap.
"""

import math
import os
import posixpath
import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.text import quoted
from pytest_tvm.models.graph import all_tensors, copy_of, count_nodes
from pytest_tvm.models.impostors import refuse_impostor
from pytest_tvm.models.wire import LARGE_TENSOR_BYTES, point_at

#: Only top-level initializers can stay on disk. The rest must fit into one protobuf message.
MAX_EMBEDDED_BYTES = 2 * 10**9
#: For one input or one stored tensor.
MAX_TENSOR_BYTES = 2 * 10**9
_FEW_NODES = 40
_BITS_IN_NAME = {"INT4": 4, "FLOAT4": 4, "INT2": 2, "FLOAT6": 6}


class Extent(NamedTuple):
    path: Path
    offset: int
    length: int


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def extent_of(tensor: TensorProto) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = Path(os.fsdecode(unquote_to_bytes(entries["location"])))
    return Extent(path, int(entries["offset"]), int(entries["length"]))


def location_of(tensor: TensorProto) -> str:
    """The path of a tensor's external data as the model's author wrote it, with slashes."""
    location = next((e.value for e in tensor.external_data if e.key == "location"), "")
    return os.fsdecode(location).replace("\\", "/")


def byte_size(tensor: TensorProto) -> int:
    try:
        name = TensorProto.DataType.Name(tensor.data_type)
        whole = 8 * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    except (KeyError, ValueError):
        raise _broken(tensor, "type") from None
    if min(tensor.dims, default=0) < 0:
        raise _broken(tensor, "shape")
    bits = next((bits for part, bits in _BITS_IN_NAME.items() if part in name), whole)
    return (math.prod(tensor.dims) * bits + 7) // 8


def resolve_all(model: ModelProto, model_path: Path, left: set[int]) -> list[Path]:
    """Check all external data, then point at it absolutely or read it in. Returns its files.

    `left` are the indices of the initializers that point into the model file already.
    """
    files: dict[str, Path] = {}
    embedded = []
    for index, tensor in enumerate(all_tensors(model)):  # top-level initializers come first
        if index in left:
            if extent_of(tensor).length != byte_size(tensor):
                raise _broken(tensor, "size")
        elif is_external(tensor) and not byte_size(tensor):
            del tensor.external_data[:]
            tensor.ClearField("data_location")
        elif is_external(tensor):
            location = location_of(tensor)
            if location not in files:
                files[location] = _find_data_file(location, model_path)
            _point_into(tensor, files[location], location)
            if index >= len(model.graph.initializer) or byte_size(tensor) <= LARGE_TENSOR_BYTES:
                embedded.append(tensor)
    if sum(map(byte_size, embedded)) > MAX_EMBEDDED_BYTES:
        raise InvalidModelError(
            "The tensors in subgraphs and Constant nodes are over the limit of "
            f"{MAX_EMBEDDED_BYTES // 10**9} GB. Make them initializers of the main graph."
        )
    for tensor in embedded:
        _read_in(tensor)
    return sorted(set(files.values()))


def with_weights(model: ModelProto) -> ModelProto:
    """A copy that holds all its data."""
    full = copy_of(model)
    for tensor in filter(is_external, full.graph.initializer):
        _read_in(tensor)
    return full


def weight_bytes(model: ModelProto) -> int:
    return sum(extent_of(t).length for t in model.graph.initializer if is_external(t))


def array_of(tensor: TensorProto) -> NDArray[Any]:
    if is_external(tensor):
        tensor = TensorProto.FromString(tensor.SerializeToString())
        _read_in(tensor)
    return numpy_helper.to_array(tensor)


def weights_as_inputs(model: ModelProto) -> ModelProto:
    """A copy for onnx's own tools, which would refuse the absolute paths."""
    hollow = copy_of(model)
    listed = {value.name for value in hollow.graph.input}
    del hollow.graph.initializer[:]
    for tensor in model.graph.initializer:
        if not is_external(tensor):
            hollow.graph.initializer.append(tensor)
        elif tensor.name not in listed:
            value = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            hollow.graph.input.append(value)
    return hollow


def put_weights_back(hollow: ModelProto, original: ModelProto) -> None:
    """Undo `weights_as_inputs`."""
    weights = [tensor for tensor in original.graph.initializer if is_external(tensor)]
    added = {tensor.name for tensor in weights} - {value.name for value in original.graph.input}
    for index in reversed(range(len(hollow.graph.input))):
        if hollow.graph.input[index].name in added:
            del hollow.graph.input[index]
    hollow.graph.initializer.extend(weights)


def _broken(tensor: TensorProto, what: str) -> InvalidModelError:
    name = quoted(os.fsdecode(tensor.name))
    return InvalidModelError(f"Tensor {name} has a broken {what}. Export the model again.")


def _find_data_file(location: str, model_path: Path) -> Path:
    relative = posixpath.normpath(location)
    if "\0" in relative or PureWindowsPath(relative).anchor or relative.split("/")[0] == "..":
        raise InvalidModelError(
            f"The external data path {quoted(location)} leaves the model's folder, so it is "
            "refused. Save the model again with its data beside it."
        )
    subject = f"The external data file {quoted(location)}"
    try:
        # The Hugging Face cache links each file; a link to a model leaves its data behind.
        for folder in (model_path.parent, model_path.resolve().parent):
            if (folder / relative).is_file():
                refuse_impostor(folder / relative, subject)
                return folder / relative
    except OSError as error:
        raise InvalidModelError(f"{subject} cannot be read: {error.strerror}.") from None
    raise InvalidModelError(f"{subject} is missing. Put it beside the model.")


def _point_into(tensor: TensorProto, path: Path, location: str) -> None:
    offset = next((e.value for e in tensor.external_data if e.key == "offset"), "0")
    if not re.fullmatch("[0-9]{1,20}", os.fsdecode(offset)):
        raise _broken(tensor, "offset")
    if int(offset) + byte_size(tensor) > path.stat().st_size:
        raise InvalidModelError(
            f"The external data file {quoted(location)} is truncated: tensor "
            f"{quoted(os.fsdecode(tensor.name))} ends past it. Download it again."
        )
    point_at(tensor, str(path), int(offset), byte_size(tensor))


def _read_in(tensor: TensorProto) -> None:
    path, offset, length = extent_of(tensor)
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    del tensor.external_data[:]
    tensor.ClearField("data_location")


def is_small(model: ModelProto) -> bool:
    """Whether an experiment on it takes next to no time."""
    return not weight_bytes(model) and count_nodes(model) <= _FEW_NODES
