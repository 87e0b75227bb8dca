"""Weights that stay on disk until TVM or onnxruntime needs them.

In a loaded model each large initializer is external data with an absolute, checked path.
That keeps opset conversion, graph surgery and messages between processes cheap.
"""

import math
import posixpath
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from pytest_tvm.errors import InvalidModelError
from pytest_tvm.graph import copy_of
from pytest_tvm.text import quoted
from pytest_tvm.zoo.wire import LARGE_TENSOR_BYTES, point_at

LFS_POINTER = b"version https://git-lfs"
_BITS_IN_NAME = {"INT4": 4, "FLOAT4": 4, "INT2": 2, "FLOAT6": 6}


class Extent(NamedTuple):
    path: Path
    offset: int
    length: int


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def extent_of(tensor: TensorProto) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return Extent(Path(entries["location"]), int(entries["offset"]), int(entries["length"]))


def byte_size(tensor: TensorProto) -> int:
    name = TensorProto.DataType.Name(tensor.data_type)
    whole = 8 * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    bits = next((bits for part, bits in _BITS_IN_NAME.items() if part in name), whole)
    return (math.prod(tensor.dims) * bits + 7) // 8


def resolve(tensor: TensorProto, model_path: Path, *, may_stay: bool) -> Path:
    """Check a tensor's external data, then point at it absolutely or read it in."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path = _find_data_file(location, model_path)
    try:
        offset, length = int(entries.get("offset", 0)), byte_size(tensor)
    except (ValueError, KeyError):
        offset = length = -1
    if offset < 0 or length < 0:
        raise InvalidModelError(
            f"Tensor {quoted(tensor.name)} has a broken offset, type or shape. "
            "Export the model again."
        )
    if offset + length > path.stat().st_size:
        with path.open("rb") as file:
            is_pointer = file.read(len(LFS_POINTER)) == LFS_POINTER
        raise InvalidModelError(
            f"The external data file {quoted(location)} is a git-LFS pointer. Run `git lfs pull`."
            if is_pointer
            else f"The external data file {quoted(location)} is truncated: tensor "
            f"{quoted(tensor.name)} ends past it. Download it again."
        )
    point_at(tensor, str(path), offset, length)
    if not may_stay or length <= LARGE_TENSOR_BYTES:
        _read_in(tensor)
    return path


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


def _find_data_file(location: str, model_path: Path) -> Path:
    relative = posixpath.normpath(location.replace("\\", "/"))
    if "\0" in relative or PureWindowsPath(relative).anchor or relative.split("/")[0] == "..":
        raise InvalidModelError(
            f"The external data path {quoted(location)} leaves the model's folder, so it is "
            "refused. Save the model again with its data beside it."
        )
    # The Hugging Face cache links each file; a link to a model leaves its data behind.
    for folder in (model_path.parent, model_path.resolve().parent):
        if (folder / relative).is_file():
            return folder / relative
    raise InvalidModelError(
        f"The external data file {quoted(location)} is missing. Put it beside the model."
    )


def _read_in(tensor: TensorProto) -> None:
    path, offset, length = extent_of(tensor)
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    del tensor.external_data[:]
    tensor.ClearField("data_location")
