"""Writing regression.py: a test to paste into TVM's tests/python/relax/test_frontend_onnx.py."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.trial import ONNXRUNTIME, Sample
from pytest_tvm.models.compare import is_float, scale_of
from pytest_tvm.models.graph import (
    all_graphs,
    all_nodes,
    copy_of,
    fed_inputs,
    opset_of,
    rename_reads,
)
from pytest_tvm.reproducer.model_code import UnwritableError, model_code, text_literal
from pytest_tvm.reproducer.rendering import render
from pytest_tvm.reproducer.script import array_literal, tolerance_for
from pytest_tvm.zoo.targets import is_plain_cpu, target_config

#: A name that pytest does not collect by itself, since the results lie inside the user's project.
FILE_NAME = "regression.py"
_MOST_CHARACTERS = 30_000


def write_regression_test(finding: Finding, cause: str, model: ModelProto, folder: Path) -> bool:
    """`model` is as in the folder. False where TVM's own tests could not show the fault."""
    trial, sample = finding.trial, finding.sample
    toolchain = trial.toolchain
    is_elsewhere = toolchain.place.is_remote or not is_plain_cpu(toolchain)
    if (toolchain.is_users or is_elsewhere) and finding.position.stage != "import":
        return False
    toolchain = toolchain.on_host if is_elsewhere else toolchain
    is_frozen = trial.shape_mode == "static"
    names = _plain_names(model)
    try:
        code = model_code(
            _renamed(_frozen(model, sample) if is_frozen else model, names),
            keeps_initializers=toolchain.pipeline == "params",
        )
    except UnwritableError:
        code = ""
    code = code if len(code) <= _MOST_CHARACTERS else ""
    if code:  # or else the test reads the model's file
        feed = {names.get(name, name): value for name, value in sample.feed.items()}
        sample = replace(sample, feed=feed)
    inputs = {text_literal(name): array_literal(value) for name, value in sample.feed.items()}
    outputs = [array_literal(value) for value in sample.expected.values()]
    # TVM reads a declared size 0 as unknown.
    needs_shapes = is_frozen and (not code or any(0 in shape for shape in sample.shapes.values()))
    is_plain = toolchain.target == "llvm" and toolchain.pipeline in ("default", "params")
    is_plain = is_plain or finding.position.stage == "import"
    is_written_out = bool(code) and all(inputs.values())
    shares = [tolerance_for(trial, *output) for output in sample.expected.items()]
    text = render(
        "regression.py.jinja",
        name=re.sub(r"\W+", "_", cause, flags=re.ASCII),
        model=code,
        inputs=inputs if all(inputs.values()) else None,
        outputs=outputs if all(outputs) else None,
        uses_helper=is_written_out
        and is_plain
        and not needs_shapes
        and sample.source == ONNXRUNTIME
        and not _has_wrong_dtype_of_shape(finding)
        and all(map(_is_plain_array, (*sample.feed.values(), *sample.expected.values()))),
        ir_version=model.ir_version,
        opset=opset_of(model),
        rtol=f"{max(shares, default=0.0):.2g}",
        atol=f"{_absolute_tolerance(finding):.2g}",
        shapes=ascii(sample.shapes if needs_shapes else None),
        target=ascii(target_config(toolchain)),
        steps=(replace(toolchain, pipeline="default") if toolchain.is_users else toolchain).steps,
        source=sample.source,
    )
    (folder / FILE_NAME).write_text(text, encoding="utf-8")
    return True


def _plain_names(model: ModelProto) -> dict[str, str]:
    """New names for the inputs that TVM would rename, and `check_correctness` then leave out."""
    taken = {name for node in all_nodes(model.graph) for name in (*node.input, *node.output)}
    inputs = [each.name for each in fed_inputs(model.graph)]
    free = (name for n in itertools.count() if (name := f"input{n}") not in {*taken, *inputs})
    return {name: next(free) for name in inputs if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)}


def _renamed(model: ModelProto, names: dict[str, str]) -> ModelProto:
    model = copy_of(model)
    for old, new in names.items():
        rename_reads(model.graph, old, new)
    for graph in all_graphs(model.graph):
        for value in (*graph.input, *graph.output):
            value.name = names.get(value.name, value.name)
    return model


def _has_wrong_dtype_of_shape(finding: Finding) -> bool:
    """Of a result that is a shape, `check_correctness` takes any integer type for right."""
    has_shape = any(node.op_type == "Shape" for node in all_nodes(finding.model.graph))
    is_computed = has_shape or not finding.sample.feed
    return is_computed and any(each.kind == "dtype" for each in finding.differences)


def _frozen(model: ModelProto, sample: Sample) -> ModelProto:
    model = copy_of(model)
    for value in fed_inputs(model.graph):
        if value.type.HasField("tensor_type") and value.name in sample.shapes:
            kind = value.type.tensor_type.elem_type
            value.type.CopyFrom(helper.make_tensor_type_proto(kind, sample.shapes[value.name]))
    return model


def _is_plain_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _absolute_tolerance(finding: Finding) -> float:
    """TVM's tests take one figure for all outputs, and the plugin a share of each one's scale."""
    allowed = [
        tolerance_for(finding.trial, name, value) * float(scale_of(each).min())
        for name, value in finding.sample.expected.items()
        for each in (value if isinstance(value, list) else [value])
        if isinstance(each, np.ndarray) and is_float(each.dtype) and each.size
    ]
    return max(allowed, default=0.0)
