"""A small graph's inputs, constants and nodes, a line each, for a reader."""

import re

import numpy as np
import onnx.printer
from onnx import helper

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.text import printable, shorten
from pytest_tvm.models.graph import fed_inputs, small_array
from pytest_tvm.models.signature import declared_type
from pytest_tvm.reproducer.privacy import without_metadata, without_values

_LISTED_NODES = 20


def graph_text(finding: Finding, *, is_private: bool) -> str | None:
    """None if it has too many nodes."""
    model = without_values(finding.model, finding.sample.origins) if is_private else finding.model
    graph = without_metadata(model).graph
    if len(graph.node) > _LISTED_NODES:
        return None
    # Exporters' names are whole paths, which would bury the graph.
    names = [name for node in graph.node for name in (*node.input, *node.output)]
    long_names = dict.fromkeys(name for name in names if not re.fullmatch(r"\w{0,16}", name))
    short = {name: f"value_{number}" for number, name in enumerate(long_names)}
    lines = [f"{short.get(v.name, v.name)}: {declared_type(v)}" for v in fed_inputs(graph)]
    for tensor in graph.initializer:
        value, dtype = small_array(tensor, 8), helper.tensor_dtype_to_np_dtype(tensor.data_type)
        shown = "…" if value is None else np.array2string(value, separator=", ")
        name, dims = short.get(tensor.name, tensor.name), ",".join(map(str, tensor.dims))
        lines.append(f"{name}: {dtype}[{dims}] = {' '.join(shown.split())}")
    for node in graph.node:
        node.ClearField("name")
        for side in (node.input, node.output):
            side[:] = [short.get(name, name) for name in side]
        lines += onnx.printer.to_text(node).strip().split("\n")
    return shorten("\n".join(shorten(printable(line), 200) for line in lines), 6000)
