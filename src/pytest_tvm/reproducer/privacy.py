"""Keeping what is the user's own out of a public bug report."""

import os
import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, helper

from pytest_tvm.core.trial import Origins
from pytest_tvm.models.graph import copy_of
from pytest_tvm.models.origins import private_holders

_METADATA = frozenset(
    "doc_string metadata_props producer_name producer_version model_version training_info "
    "denotation quantization_annotation configuration device_configurations".split()
)


def without_metadata(model: ModelProto) -> ModelProto:
    """PyTorch's exporter leaves a stack trace, with the user's paths, on every node."""
    model = copy_of(model)
    model.ClearField("domain")
    waiting: list[Message] = [model]
    while waiting:
        message = waiting.pop()
        if isinstance(message, GraphProto):  # ONNX demands a name
            message.name = "body"
        for each in message.DESCRIPTOR.fields:
            if each.name in _METADATA:
                message.ClearField(each.name)
            elif each.message_type and isinstance(value := getattr(message, each.name), Message):
                waiting += [value] if message.HasField(each.name) else []
            elif each.message_type:
                waiting += value
    model.graph.name = "model"
    return model


def without_values(model: ModelProto, origins: Origins) -> ModelProto:
    """A copy to read, not to run: each place that held the user's values is empty."""
    model = copy_of(model)
    for holder in private_holders(model, origins):
        if isinstance(holder, AttributeProto):
            holder.CopyFrom(helper.make_attribute(holder.name, "left out"))
            continue
        tensors = [holder] if isinstance(holder, TensorProto) else [holder.values, holder.indices]
        for tensor in tensors:
            hollow = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
            hollow.data_location = TensorProto.EXTERNAL
            hollow.external_data.add(key="location", value="left out")
            tensor.CopyFrom(hollow)
    return model


def without_local_paths(text: str, start: Path) -> str:
    """Tracebacks and compilers name files. `start` is where pytest runs."""
    places = {
        sysconfig.get_path("platlib"): "<site-packages>",
        sys.prefix: "<python>",
        sys.base_prefix: "<python>",
        str(start): ".",
        tempfile.gettempdir(): "<tmp>",
        os.path.expanduser("~"): "~",  # noqa: PTH111 (Path's raises where there is no home)
    }
    for place in sorted(places, key=len, reverse=True):
        if Path(place).name:  # not the root
            text = re.sub(rf"(?<![\w.>]){re.escape(place)}(?=[/\\])", places[place], text)
    return text
