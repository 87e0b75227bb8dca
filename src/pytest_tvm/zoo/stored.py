"""Test data and input shapes that zoos keep beside a model."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml
from google.protobuf.message import DecodeError
from onnx import ModelProto, TypeProto, ValueInfoProto, numpy_helper

from pytest_tvm.core.case import Shapes, Value, Values
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.text import decode_text, quoted
from pytest_tvm.models.files import is_model_name
from pytest_tvm.models.graph import fed_inputs
from pytest_tvm.models.signature import Signature, signature_of
from pytest_tvm.models.weights import MAX_TENSOR_BYTES, array_of
from pytest_tvm.zoo.stored_files import STATS_FILE, numbered, sets_beside

_DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError)
_UNREADABLE = (DecodeError, OSError, ValueError, TypeError, KeyError, MemoryError, *_DAMAGED_ZIP)


@dataclass(frozen=True)
class StoredSet:
    """One test_data_set_N or test_data_N.npz."""

    name: str
    feed: Values
    outputs: Values | None


class _MisfitError(Exception):
    """A set is whole, but was made for other inputs or outputs than the model has."""


def read_stored_sets(model_path: Path, model: ModelProto) -> tuple[list[StoredSet], list[str]]:
    """The sets that fit the model, and a note on each that does not.

    Where models share a folder, each takes the inputs that fit it, and none the outputs.
    """
    paths = sets_beside(model_path)
    is_alone = bool(paths) and sum(is_model_name(p.name) for p in model_path.parent.iterdir()) == 1
    sets, notes = [], []
    for path in paths:
        try:
            feed, outputs = (_read_folder if path.is_dir() else _read_npz)(path, model)
            if misfit := feed_misfit(feed, signature_of(model)):
                raise _MisfitError(misfit)
        except _MisfitError as error:
            notes += [f"{path.name} does not fit the model, and was left out: {error}"] * is_alone
        except _UNREADABLE as error:
            if is_alone:
                raise InvalidModelError(
                    f"The stored data in {path.name} is unusable: {error}. "
                    "Download it again (`git lfs pull`), or remove it."
                ) from None
        else:
            sets.append(StoredSet(path.name, feed, outputs if is_alone else None))
    return sets, notes


def overrides(stored: StoredSet, model: ModelProto) -> bool:
    """Whether it gives an input another value than the initializer that is its default."""
    return any(
        not np.array_equal(array_of(tensor), stored.feed[tensor.name])
        for tensor in model.graph.initializer
        if tensor.name in stored.feed
    )


def adopt_overrides(model: ModelProto, sets: list[StoredSet]) -> list[str]:
    """Make the model follow stored values for inputs that have an initializer as their default.

    TVM takes every initializer for a constant. So a value that all sets share replaces the
    initializer, and one that varies makes it a true input. Gives the names of both.
    """
    graph, changed = model.graph, []
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        name = tensor.name
        if not any(name in each.feed for each in sets):
            continue
        default = array_of(tensor)
        values = [each.feed.pop(name, default) for each in sets]
        changed += [] if all(np.array_equal(default, each) for each in values) else [name]
        if all(np.array_equal(values[0], each) for each in values):
            if name in changed:
                tensor.CopyFrom(numpy_helper.from_array(values[0], name))
            continue
        del graph.initializer[index]
        for each, value in zip(sets, values, strict=True):
            each.feed[name] = value
    for each in sets:  # TVM takes its arguments in the model's order
        each.feed.update({value.name: each.feed.pop(value.name) for value in fed_inputs(graph)})
    return changed


def feed_misfit(feed: Values, signature: Signature) -> str | None:
    for name, value in feed.items():
        declared = signature.inputs.get(name)
        if declared is None or not isinstance(value, np.ndarray):
            continue
        if declared.dtype is not None and value.dtype != declared.dtype:
            return f"input {quoted(name)} is {declared}, but its value is {value.dtype}"
        if misfit := declared.misfit(list(value.shape)):
            return misfit
    return None


def read_stats_shapes(model_path: Path, signature: Signature) -> Shapes:
    """The shapes in turnkey_stats.yaml. They are only a hint, so a broken file gives none."""
    try:
        # BaseLoader builds only strings, lists and dicts, whatever tags the file has.
        text = decode_text((model_path.parent / STATS_FILE).read_bytes())
        listed = yaml.load(text, yaml.BaseLoader)["onnx_input_dimensions"]
        shapes = {name: [int(size) for size in shape] for name, shape in listed.items()}
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
        return {}
    return {
        name: shape
        for name, shape in shapes.items()
        if name in signature.inputs
        and min(shape, default=1) > 0
        and not signature.inputs[name].misfit(shape)
    }


def _read_folder(folder: Path, model: ModelProto) -> tuple[Values, Values | None]:
    outputs = numbered(folder, r"output_(\d+)\.pb")
    inputs = numbered(folder, r"input_(\d+)\.pb")
    fed = fed_inputs(model.graph)
    # Further files override initializers that are listed as inputs: by name, or else in order.
    extra = (
        [each for each in model.graph.input if each not in fed] if len(inputs) > len(fed) else []
    )
    names = {_read_value(file, TypeProto())[0] for file in inputs} if extra else set()
    extra = ([each for each in extra if each.name in names] or extra)[: len(inputs) - len(fed)]
    return (
        _read_files(inputs, [each for each in model.graph.input if each in fed + extra], "input"),
        _read_files(outputs, list(model.graph.output), "output") if outputs else None,
    )


def _read_files(files: list[Path], declared: list[ValueInfoProto], what: str) -> Values:
    if len(files) != len(declared):
        raise _MisfitError(f"it has {len(files)} {what} files, and the model has {len(declared)}")
    named = [_read_value(file, each.type) for file, each in zip(files, declared, strict=True)]
    names = [each.name for each in declared]
    if sorted(name for name, _ in named) == sorted(names):
        return {name: dict(named)[name] for name in names}
    return {name: value for name, (_, value) in zip(names, named, strict=True)}


def _read_value(file: Path, declared: TypeProto) -> tuple[str, Value]:
    if file.stat().st_size > MAX_TENSOR_BYTES:
        raise ValueError(f"{file.name} is over the limit of {MAX_TENSOR_BYTES // 10**9} GB")
    data = file.read_bytes()
    try:
        if declared.HasField("sequence_type"):
            sequence = onnx.SequenceProto.FromString(data)
            return sequence.name, numpy_helper.to_list(sequence)
        if declared.HasField("optional_type"):
            optional = onnx.OptionalProto.FromString(data)
            return optional.name, numpy_helper.to_optional(optional)
        tensor = onnx.TensorProto.FromString(data)
        if tensor.external_data:
            raise ValueError("external data")
        return tensor.name, numpy_helper.to_array(tensor)
    except _UNREADABLE:
        raise ValueError(f"{file.name} is truncated or holds no ONNX value") from None


def _read_npz(file: Path, model: ModelProto) -> tuple[Values, Values | None]:
    with zipfile.ZipFile(file) as archive:
        if any(member.file_size > MAX_TENSOR_BYTES for member in archive.infolist()):
            raise ValueError(f"an array is over the limit of {MAX_TENSOR_BYTES // 10**9} GB")
    with np.load(file, allow_pickle=False) as arrays:
        feed = _pick(arrays, "inputs", [each.name for each in fed_inputs(model.graph)])
        if feed is not None:
            feed |= {
                each.name: arrays[each.name] for each in model.graph.input if each.name in arrays
            }
        outputs = _pick(arrays, "outputs", [each.name for each in model.graph.output])
    if feed is None:
        raise _MisfitError('it has neither an "inputs" array nor an array for each input')
    return feed, outputs


def _pick(arrays: Any, stacked: str, names: list[str]) -> Values | None:
    if all(name in arrays for name in names):
        return {name: arrays[name] for name in names}
    if stacked in arrays and len(arrays[stacked]) == len(names):
        return dict(zip(names, map(np.asarray, arrays[stacked]), strict=True))
    return None
