"""Reading a model file, and saying what is wrong with a broken one."""

import codecs
import hashlib
import os
from pathlib import Path

import onnx.parser
from google.protobuf.message import DecodeError
from onnx import ModelProto

from pytest_tvm.errors import InvalidModelError
from pytest_tvm.graph import all_tensors
from pytest_tvm.text import decode_text, shorten
from pytest_tvm.zoo import weights
from pytest_tvm.zoo.wire import read_without_weights

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
MODEL_SUFFIXES = (".onnx", *TEXT_SUFFIXES)
_SMALL_FILE_BYTES = 200_000

#: A model, a path or ONNX text.
ModelLike = ModelProto | os.PathLike[str] | str


def is_model_name(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES) and not name.startswith("._")


def parse_text(text: str) -> ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, RuntimeError, IndexError) as error:
        reason = error.args[0] if error.args else ""
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else str(reason)
        raise InvalidModelError(
            f"The ONNX text does not parse: {shorten(' '.join(reason.split()), 300)} "
            "Correct it, or save the model again."
        ) from None


def read_header(path: Path) -> ModelProto:
    """The model with its inputs and opsets, perhaps without nodes, and with nothing checked."""
    return _read(path, nodes=False)[0]


def load_model(source: Path | bytes) -> ModelProto:
    """The model with its large weights left on disk. See `weights`."""
    return ModelProto.FromString(source) if isinstance(source, bytes) else _load(source)[0]


def as_path(model: ModelLike) -> Path | None:
    """None for a ModelProto or ONNX text."""
    if isinstance(model, ModelProto) or (isinstance(model, str) and "=>" in model):
        return None
    return Path(model)


def as_proto(model: ModelLike) -> ModelProto:
    if path := as_path(model):
        return load_model(path.absolute())
    return model if isinstance(model, ModelProto) else parse_text(str(model))


def digest_of(path: Path) -> str:
    """The file's SHA-256. With external data, the SHA-256 of all the files' digests."""
    digests = [file_digest(each) for each in (path, *_load(path)[1])]
    return (
        digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    )


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _load(path: Path) -> tuple[ModelProto, list[Path]]:
    model, in_file = _read(path, nodes=True)
    top_level = len(model.graph.initializer)  # these come first
    files = [
        weights.resolve(tensor, path, may_stay=index < top_level)
        for index, tensor in enumerate(all_tensors(model))
        if weights.is_external(tensor) and not _was_left(tensor, path, in_file)
    ]
    return model, sorted(set(files))


def _was_left(tensor: onnx.TensorProto, path: Path, in_file: set[str]) -> bool:
    locations = [entry.value for entry in tensor.external_data if entry.key == "location"]
    return tensor.name in in_file and locations == [str(path)]


def _read(path: Path, *, nodes: bool) -> tuple[ModelProto, set[str]]:
    try:
        if not path.is_file():
            raise InvalidModelError(f"{path.name} is missing, a broken link or no regular file.")
        with path.open("rb") as file:
            start = file.read(_SMALL_FILE_BYTES + 1)
        _refuse_impostors(start)
        in_file: set[str] = set()
        if path.name.lower().endswith(TEXT_SUFFIXES):
            model = parse_text(decode_text(path.read_bytes()))
        elif len(start) <= _SMALL_FILE_BYTES:
            model = ModelProto.FromString(start)
        else:
            model, in_file = read_without_weights(path, nodes=nodes)
    except OSError as error:
        raise InvalidModelError(f"Cannot read the file: {error.strerror}.") from None
    except DecodeError:
        raise InvalidModelError(
            "The file is truncated, or is not ONNX. Download or export it again."
        ) from None
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        raise InvalidModelError(
            "The file has no graph outputs or no opset: it is truncated, or is not an ONNX "
            "model. Download or export it again."
        )
    if any(isinstance(value.name, bytes) for value in (*model.graph.input, *model.graph.output)):
        raise InvalidModelError("An input or output name is not UTF-8. Export the model again.")
    return model, in_file


def _refuse_impostors(start: bytes) -> None:
    head = start[:200].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if not start.strip():
        raise InvalidModelError("The file is empty. Download or export it again.")
    if head.startswith(weights.LFS_POINTER):
        raise InvalidModelError("The file is a git-LFS pointer, not a model. Run `git lfs pull`.")
    if head.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--")):
        raise InvalidModelError(
            "The file is an HTML page, not a model. Download the raw file, not the page about it."
        )
