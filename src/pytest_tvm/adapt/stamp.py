"""The mark by which `adapt` knows a file that it wrote, and from which source.

It is one entry of the model's metadata: a SHA-256 of the source's path, the rest of the file and
its data file. So the path cannot be read from it, and any later change to the model voids it.
Other entries, before it, hold the range in which each symbolic dim was verified, and which part of
a split the file is.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from onnx import ModelProto, StringStringEntryProto

from pytest_tvm.core.case import SizeRange
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.models.files import file_digest
from pytest_tvm.models.graph import copy_of
from pytest_tvm.models.loading import data_locations, metadata_of

_KEYS = _KEY, _RANGES_KEY, _PART_KEY = "pytest-tvm.adapt", "pytest-tvm.dims", "pytest-tvm.part"
_CHUNK = 2**24


def without_stamp(model: ModelProto) -> ModelProto:
    """For a source that `adapt` wrote: ONNX allows each key once."""
    others = [entry for entry in model.metadata_props if entry.key not in _KEYS]
    if len(others) == len(model.metadata_props):
        return model
    model = copy_of(model)
    del model.metadata_props[:]
    model.metadata_props.extend(others)
    return model


def add_stamp(
    path: Path, origin: str, ranges: Mapping[str, SizeRange], part: str | None = None
) -> None:
    """protobuf merges what is appended to a message, so the file need not be written again."""
    with path.open("ab") as file:
        file.write(_entry(json.dumps(dict(ranges), default=str), _RANGES_KEY) if ranges else b"")
        file.write(_entry(part, _PART_KEY) if part else b"")
    entry = _entry(_digest(path, path.stat().st_size, origin))
    with path.open("ab") as file:
        file.write(entry)


def is_stamped(path: Path) -> bool:
    """Whether `adapt` wrote it, from whichever source."""
    return _KEY.encode() in _split(path)[1]


def part_in(path: Path) -> str | None:
    """Which part of a split the file says that it is, even if it has been changed since."""
    try:
        return metadata_of(path).get(_PART_KEY) if path.is_file() else None
    except InvalidModelError:
        return None


def has_stamp(path: Path, origin: str) -> bool:
    length, ending = _split(path)
    try:
        return _KEY.encode() in ending and ending == _entry(_digest(path, length, origin))
    except (InvalidModelError, FileNotFoundError):  # it is damaged, or its data file is gone
        return False


def _split(path: Path) -> tuple[int, bytes]:
    """Where the file's stamp would begin, and what stands there."""
    length = max(0, path.stat().st_size - len(_entry(hashlib.sha256().hexdigest())))
    with path.open("rb") as file:
        file.seek(length)
        return length, file.read()


def _entry(value: str, key: str = _KEY) -> bytes:
    entry = StringStringEntryProto(key=key, value=value)
    return ModelProto(metadata_props=[entry]).SerializeToString()


def _digest(path: Path, length: int, origin: str) -> str:
    digest = hashlib.sha256(os.fsencode(origin) + b"\0")
    with path.open("rb") as file:
        for done in range(0, length, _CHUNK):
            digest.update(file.read(min(_CHUNK, length - done)))
    for name in sorted(data_locations(path)):
        digest.update(file_digest(path.parent / name).encode())
    return digest.hexdigest()
