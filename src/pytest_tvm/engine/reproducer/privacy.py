"""Keeping what is the user's own out of a public bug report."""

import os
import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from google.protobuf.message import Message
from onnx import ModelProto

from pytest_tvm.models.graph import copy_of

_METADATA = ("doc_string", "metadata_props", "producer_name", "producer_version", "training_info")


def without_metadata(model: ModelProto) -> ModelProto:
    """PyTorch's exporter leaves a stack trace, with the user's paths, on every node."""
    model = copy_of(model)
    waiting: list[Message] = [model]
    while waiting:
        message = waiting.pop()
        for each in message.DESCRIPTOR.fields:
            if each.name in _METADATA:
                message.ClearField(each.name)
            elif each.message_type and isinstance(value := getattr(message, each.name), Message):
                waiting += [value] if message.HasField(each.name) else []
            elif each.message_type:
                waiting += value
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
