"""What can be told of a model's files without importing onnx, which is slow."""

import hashlib
import os
from pathlib import Path

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
MODEL_SUFFIXES = (".onnx", *TEXT_SUFFIXES)


def is_model_name(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES) and not name.startswith("._")


def file_stamp(path: Path) -> tuple[object, ...]:
    """Changes whenever the file does, and costs no reading."""
    status = path.stat() if os.path.exists(path) else None  # noqa: PTH110 (it never raises)
    return path, status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
