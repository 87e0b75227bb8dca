"""Writing a loaded model as an ordinary ONNX file."""

from pathlib import Path

from onnx import ModelProto

from pytest_tvm.models.graph import copy_of
from pytest_tvm.models.weights import (
    MAX_EMBEDDED_BYTES,
    extent_of,
    is_external,
    weight_bytes,
    with_weights,
)

_CHUNK, _ALIGNMENT = 2**24, 4096


def save_model(model: ModelProto, path: Path, data_name: str, *, apart: bool) -> None:
    """The large weights go to `data_name`, beside it, if they are wanted `apart` or do not fit."""
    large = weight_bytes(model)
    if not large or not (apart or large + model.ByteSize() > MAX_EMBEDDED_BYTES):
        path.write_bytes(with_weights(model).SerializeToString())
        return
    model = copy_of(model)
    with path.with_name(data_name).open("wb") as data:
        for tensor in filter(is_external, model.graph.initializer):
            source, offset, length = extent_of(tensor)
            data.write(bytes(-data.tell() % _ALIGNMENT))
            entries = {"location": data_name, "offset": data.tell(), "length": length}
            with source.open("rb") as file:
                file.seek(offset)
                for done in range(0, length, _CHUNK):
                    data.write(file.read(min(_CHUNK, length - done)))
            del tensor.external_data[:]
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
