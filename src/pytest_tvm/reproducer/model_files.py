"""A model and its samples as files, laid out so that their folder is a zoo."""

from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, ValueInfoProto, numpy_helper

from pytest_tvm.core.case import Value
from pytest_tvm.core.trial import Sample
from pytest_tvm.isolation.machine import GB
from pytest_tvm.models.graph import fed_inputs
from pytest_tvm.models.weights import weight_bytes, with_weights
from pytest_tvm.reproducer.script import model_as_text


def save_model(model: ModelProto, folder: Path) -> None:
    is_huge = weight_bytes(model) >= GB  # protobuf ends at 2 GB
    path = folder / "model.onnx"
    onnx.save(with_weights(model), path, save_as_external_data=is_huge, location="model.data")
    if text := model_as_text(model):
        # Not .onnxtxt: the folder is a zoo of one model, with its stored data.
        (folder / "model.onnx.txt").write_text(text + "\n", encoding="utf-8")


def save_samples(model: ModelProto, samples: list[Sample], folder: Path) -> None:
    for number, sample in enumerate(samples):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        sides = (
            ("input", fed_inputs(model.graph), sample.feed),
            ("output", list(model.graph.output), sample.expected),
        )
        for side, declared, values in sides:
            for index, each in enumerate(declared if values else ()):
                (data / f"{side}_{index}.pb").write_bytes(_serialized(each, values[each.name]))


def _serialized(declared: ValueInfoProto, value: Value) -> bytes:
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name).SerializeToString()
    if isinstance(value, list):
        tensors = [each for each in value if isinstance(each, np.ndarray)]
        return numpy_helper.from_list(tensors, declared.name).SerializeToString()
    return numpy_helper.from_array(np.asarray(value), declared.name).SerializeToString()
