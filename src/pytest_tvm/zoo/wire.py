"""Reading a large model file without reading its weights.

protobuf can only parse a whole message, so this walks the wire format down to the
initializers and leaves each big payload where it is, as external data that points into the
model file itself.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

#: Shape inference needs the values of small tensors, so these stay in the model.
LARGE_TENSOR_BYTES = 16_384


class _Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int


def point_at(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    del tensor.external_data[:]
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def read_without_weights(path: Path, *, nodes: bool) -> tuple[ModelProto, set[str]]:
    """The model, and the names of the initializers that were left in the file."""
    model = ModelProto()
    left: set[str] = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for field in _fields(data, 0, len(data)):
            if field.number != ModelProto.GRAPH_FIELD_NUMBER:
                model.MergeFromString(data[field.start : field.end])
                continue
            rest = []
            for part in _fields(data, field.payload, field.end):
                if part.number == GraphProto.INITIALIZER_FIELD_NUMBER:
                    tensor = model.graph.initializer.add()
                    if payload := _read_tensor(data, part, tensor):
                        size = payload.end - payload.payload
                        point_at(tensor, str(path), payload.payload, size)
                        left.add(tensor.name)
                elif nodes or part.number != GraphProto.NODE_FIELD_NUMBER:
                    rest.append(data[part.start : part.end])
            model.graph.MergeFromString(b"".join(rest))
    return model, left


def _read_tensor(data: mmap.mmap, whole: _Field, tensor: TensorProto) -> _Field | None:
    """Fill in `tensor`, and return its payload if that was left out."""
    payload = None
    for field in _fields(data, whole.payload, whole.end):
        # Packed floats have the same bytes as raw data.
        is_plain = field.number == TensorProto.RAW_DATA_FIELD_NUMBER or (
            field.number == TensorProto.FLOAT_DATA_FIELD_NUMBER
        )
        if is_plain and payload is None and field.end - field.payload > LARGE_TENSOR_BYTES:
            payload = field
        else:
            tensor.MergeFromString(data[field.start : field.end])
    if tensor.float_data:  # floats in several runs cannot be pointed at
        tensor.ParseFromString(data[whole.payload : whole.end])
        return None
    return payload


def _fields(data: mmap.mmap, at: int, end: int) -> Iterator[_Field]:
    while at < end:
        tag, payload = _varint(data, at, end)
        match tag & 7:
            case 0:
                stop = _varint(data, payload, end)[1]
            case 1:
                stop = payload + 8
            case 2:
                length, payload = _varint(data, payload, end)
                stop = payload + length
            case 5:
                stop = payload + 4
            case _:
                raise DecodeError("unknown wire type")
        if stop > end or tag < 8:
            raise DecodeError("a field runs past the end")
        yield _Field(tag >> 3, at, payload, stop)
        at = stop


def _varint(data: mmap.mmap, at: int, end: int) -> tuple[int, int]:
    value = 0
    for count in range(min(10, end - at)):
        byte = data[at + count]
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, at + count + 1
    raise DecodeError("a number runs past the end")
