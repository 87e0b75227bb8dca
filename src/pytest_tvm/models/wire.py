"""Reading a large model file without reading its weights.

protobuf can only parse a whole message, so this walks the wire format down to the
initializers and leaves each big payload where it is, as external data that points into the
model file itself.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

#: Shape inference needs the values of small tensors, so these stay in the model.
LARGE_TENSOR_BYTES = 16_384
#: Packed floats have the same bytes as raw data.
_PLAIN_DATA = (TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER)
_SIGNATURE = (GraphProto.INPUT_FIELD_NUMBER, GraphProto.OUTPUT_FIELD_NUMBER)


class _Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int

    @property
    def is_large(self) -> bool:
        return self.end - self.payload > LARGE_TENSOR_BYTES


def point_at(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    """The location is percent-encoded, because protobuf takes only UTF-8 and a path need not be."""
    del tensor.external_data[:]
    tensor.data_location = TensorProto.EXTERNAL
    entries = {"location": quote(os.fsencode(location)), "offset": offset, "length": length}
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def read_without_weights(path: Path) -> tuple[ModelProto, set[int]]:
    """The model, and the indices of the initializers that were left in the file."""
    model = ModelProto()
    left: set[int] = set()
    with path.open("rb") as file:
        for part in _graph_fields(file, model):
            is_initializer = part.number == GraphProto.INITIALIZER_FIELD_NUMBER
            if is_initializer and (data := _plain_data(file, part)):
                left.add(len(model.graph.initializer))
                tensor = model.graph.initializer.add()
                tensor.ParseFromString(
                    _read(file, part.payload, data.start) + _read(file, data.end, part.end)
                )
                point_at(tensor, str(path), data.payload, data.end - data.payload)
            else:
                model.graph.MergeFromString(_read(file, part.start, part.end))
    return model, left


def read_outline(path: Path) -> ModelProto:
    """The opsets, inputs and outputs, and initializers without their values. No nodes."""
    model = ModelProto()
    with path.open("rb") as file:
        for part in _graph_fields(file, model):
            if part.number in (*_SIGNATURE, GraphProto.SPARSE_INITIALIZER_FIELD_NUMBER):
                model.graph.MergeFromString(_read(file, part.start, part.end))
            elif part.number == GraphProto.INITIALIZER_FIELD_NUMBER:
                tensor = TensorProto.FromString(_without_large_fields(file, part))
                model.graph.initializer.add(
                    name=tensor.name,
                    dims=tensor.dims,
                    data_type=tensor.data_type,
                    data_location=tensor.data_location,
                    external_data=tensor.external_data,
                )
    return model


def nests_deeper_than(path: Path, limit: int) -> bool:
    """Whether subgraphs do. protobuf refuses such a file as it does a truncated one."""
    step = (
        GraphProto.NODE_FIELD_NUMBER,
        NodeProto.ATTRIBUTE_FIELD_NUMBER,
        AttributeProto.G_FIELD_NUMBER,
    )
    with path.open("rb") as file, contextlib.suppress(DecodeError):
        found = [_Field(0, 0, 0, file.seek(0, os.SEEK_END))]
        for number in (ModelProto.GRAPH_FIELD_NUMBER, *step * (limit + 1)):
            inside = (field for outer in found for field in _fields(file, outer.payload, outer.end))
            found = [field for field in inside if field.number == number]
        return bool(found)
    return False


def _graph_fields(file: BinaryIO, model: ModelProto) -> Iterator[_Field]:
    """What lies outside the graph goes into `model` on the way."""
    for field in _fields(file, 0, file.seek(0, os.SEEK_END)):
        if field.number == ModelProto.GRAPH_FIELD_NUMBER:
            yield from _fields(file, field.payload, field.end)
        else:
            model.MergeFromString(_read(file, field.start, field.end))


def _plain_data(file: BinaryIO, tensor: _Field) -> _Field | None:
    """A tensor's values, if they are many and lie in one run of plain bytes."""
    fields = _fields(file, tensor.payload, tensor.end) if tensor.is_large else ()
    runs = [field for field in fields if field.number in _PLAIN_DATA]
    return runs[0] if len(runs) == 1 and runs[0].is_large else None


def _without_large_fields(file: BinaryIO, message: _Field) -> bytes:
    if not message.is_large:
        return _read(file, message.payload, message.end)
    fields = _fields(file, message.payload, message.end)
    return b"".join(_read(file, f.start, f.end) for f in fields if not f.is_large)


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _fields(file: BinaryIO, at: int, end: int) -> Iterator[_Field]:
    while at < end:
        head = _read(file, at, at + 20)  # room for a tag and a length
        tag, used = _varint(head, 0)
        match tag & 7:
            case 0:
                length = _varint(head, used)[1] - used
            case 1:
                length = 8
            case 2:
                length, used = _varint(head, used)
            case 5:
                length = 4
            case _:
                raise DecodeError("unknown wire type")
        stop = at + used + length
        if stop > end or tag < 8:
            raise DecodeError("a field runs past the end")
        yield _Field(tag >> 3, at, at + used, stop)
        at = stop


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number, and where it ends."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, at + count + 1
    raise DecodeError("a number runs past the end")
