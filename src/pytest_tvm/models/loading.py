"""Reading a model file, and saying what is wrong with a broken one."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import onnx.parser
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto

from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.text import decode_text, shorten
from pytest_tvm.models import weights
from pytest_tvm.models.files import TEXT_SUFFIXES, file_digest
from pytest_tvm.models.graph import all_tensors
from pytest_tvm.models.impostors import refuse_impostor
from pytest_tvm.models.wire import nests_deeper_than, read_outline, read_without_weights

_SMALL_FILE_BYTES = 200_000
#: Parsing takes about four times the text's size in memory, and happens in pytest's process.
MAX_TEXT_BYTES = 200 * 10**6
#: protobuf reads 100 nested messages, and each subgraph takes three.
MAX_DEPTH = 30
_TOO_DEEP = (
    f"Subgraphs (If, Loop, Scan) nest more than {MAX_DEPTH} deep, which is the limit. "
    "Export the model with less nesting."
)

#: A model, a path or ONNX text.
ModelLike = ModelProto | os.PathLike[str] | str


def parse_text(text: str) -> ModelProto:
    # onnx's parser would overflow the stack. The main graph and a tensor add a brace each.
    braces = (
        re.findall(r'"(?:[^"\\]|\\.)*+"|#.*|([{}])', text) if text.count("{") > MAX_DEPTH else []
    )
    depths = itertools.accumulate({"{": 1, "}": -1, "": 0}[brace] for brace in braces)
    if max(depths, default=0) > MAX_DEPTH + 2:
        raise InvalidModelError(_TOO_DEEP)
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
    return _read(path, whole=False)[0]


def load_model(path: Path) -> ModelProto:
    """The model with its large weights left on disk. See `weights`."""
    return _load(path)[0]


def data_locations(path: Path) -> set[str]:
    """The external data files that a model names, unchecked."""
    model, left = _read(path, whole=True)
    tensors = (tensor for index, tensor in enumerate(all_tensors(model)) if index not in left)
    return {weights.location_of(tensor) for tensor in tensors if weights.is_external(tensor)}


def metadata_of(path: Path) -> dict[str, str]:
    return {each.key: each.value for each in _read(path, whole=True)[0].metadata_props}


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


def _load(path: Path) -> tuple[ModelProto, list[Path]]:
    model, left = _read(path, whole=True)
    return model, weights.resolve_all(model, path, left)


def _read(path: Path, *, whole: bool) -> tuple[ModelProto, set[int]]:
    """The model, and the indices of the initializers that were left in the file."""
    left: set[int] = set()
    try:
        refuse_impostor(path, "The file")
        if path.name.lower().endswith(TEXT_SUFFIXES):
            if path.stat().st_size > MAX_TEXT_BYTES:
                raise InvalidModelError(
                    f"The ONNX text is over the limit of {MAX_TEXT_BYTES // 10**6} MB. "
                    "Save the model as a binary .onnx file."
                )
            model = parse_text(decode_text(path.read_bytes()))
        elif path.stat().st_size <= _SMALL_FILE_BYTES:
            model = ModelProto.FromString(path.read_bytes())
        elif whole:
            model, left = read_without_weights(path)
        else:
            model = read_outline(path)
    except OSError as error:
        raise InvalidModelError(f"Cannot read the file: {error.strerror}.") from None
    except (DecodeError, ValueError):  # the latter for a name that is not UTF-8
        if nests_deeper_than(path, MAX_DEPTH):
            raise InvalidModelError(_TOO_DEEP) from None
        raise InvalidModelError(
            "The file is truncated, or is not ONNX. Download or export it again."
        ) from None
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        raise InvalidModelError(
            "The file has no graph outputs or no opset: it is truncated, or is not an ONNX "
            "model. Download or export it again."
        )
    if any(isinstance(name, bytes) for name in _names(model.graph)):
        raise InvalidModelError("A name in the model is not UTF-8. Export the model again.")
    return model, left


def _names(graph: GraphProto) -> Iterator[str | bytes]:
    """protobuf gives bytes for text that is not UTF-8."""
    for value in (*graph.input, *graph.output):
        yield value.name
        yield from (dim.dim_param for dim in value.type.tensor_type.shape.dim)
    for tensor in graph.initializer:
        yield tensor.name
