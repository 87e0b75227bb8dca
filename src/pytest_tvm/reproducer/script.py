"""Writing repro.py. Text from the model reaches it only inside string literals."""

import importlib.machinery
import math
import site
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx.printer
from onnx import ModelProto, numpy_helper

from pytest_tvm.core.case import Value
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.trial import DIRT, MALLOC_PERTURB, ONNXRUNTIME, Sample, Trial
from pytest_tvm.isolation.machine import GB, memory_bytes
from pytest_tvm.models.compare import TOLERANCES, is_float, scale_of, widen
from pytest_tvm.models.graph import all_nodes, all_tensors
from pytest_tvm.models.loading import parse_text
from pytest_tvm.models.signature import signature_of
from pytest_tvm.models.weights import weight_bytes
from pytest_tvm.reproducer import devices
from pytest_tvm.reproducer.endings import endings_of
from pytest_tvm.reproducer.rendering import render
from pytest_tvm.zoo.targets import QEMU_TRIPLE, target_config

_TEXT_MODEL_BYTES = 20_000
_INLINE_CHARACTERS, _INLINE_ELEMENTS, _INLINE_SEQUENCE_CHARACTERS = 12_000, 400, 4_000
#: Seconds on top of the limit for starting Python, TVM and onnxruntime.
_START_UP_SECONDS = 10


def model_as_text(model: ModelProto) -> str | None:
    """None if the model is large, or if its text would not give the same model back."""
    if weight_bytes(model) or model.ByteSize() > _TEXT_MODEL_BYTES:
        return None
    text = onnx.printer.to_text(model)
    try:
        return text if _essence(parse_text(text)) == _essence(model) else None
    except InvalidModelError:
        return None


def pipeline_file(toolchain: Toolchain, folder: Path) -> Path | None:
    """The top-level module or package of a user's pipeline, found without importing it."""
    if not toolchain.is_users:
        return None
    name = toolchain.pipeline.partition(":")[0].partition(".")[0]
    spec = importlib.machinery.PathFinder.find_spec(name, [*sys.path, str(folder)])
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return next((Path(place).absolute() for place in places if place), None)


def pipeline_folder(toolchain: Toolchain, start: Path) -> Path | None:
    """Where a script must look for a user's pipeline: from `start` if it can. None if installed."""
    source = pipeline_file(toolchain, start)
    if source is None or source.parent in map(Path, site.getsitepackages()):
        return None
    return source.parent.relative_to(start) if source.is_relative_to(start) else source.parent


def render_script(
    finding: Finding, model: ModelProto, folder: Path, *, is_private: bool
) -> tuple[str, list[str]]:
    """The script, and the files that it needs beside it. `folder` is where pytest runs.

    The script is posted, so with `is_private` it reads every value from those files.
    """
    trial, sample = finding.trial, finding.sample
    text = None if is_private else model_as_text(model)
    text = text if text and len(text) <= _INLINE_CHARACTERS else None
    values = [*sample.feed.values(), *sample.expected.values()]
    is_live = sample.source == ONNXRUNTIME and all(map(_is_numpy_native, values))
    is_live = is_live and weight_bytes(model) < GB
    literals = {ascii(name): array_literal(value) for name, value in sample.feed.items()}
    is_inline = not is_private and all(literals.values())
    attachments = [] if text else ["model.onnx"]
    outputs = [array_literal(value) for value in sample.expected.values()]
    has_outputs = is_live or (not is_private and all(outputs))
    device = devices.device_in_script(finding)
    attachments += [] if device == "none" or (is_inline and has_outputs) else ["test_data_set_0/"]
    source = pipeline_folder(trial.toolchain, folder)
    endings = endings_of(finding, is_remote=device in devices.REMOTE)
    op = finding.symptom.op if finding.position.stage == "import" else None
    has_zero = any(0 in shape for shape in sample.shapes.values())  # TVM reads 0 as unknown
    needs_shapes = trial.shape_mode == "static" and (has_zero or signature_of(model).is_symbolic)
    memory = memory_bytes(trial.limits)
    script = render(
        "repro.py.jinja",
        status=finding.status,
        uses_files=bool(attachments),
        model_text=text and _string_literal(text),
        inputs=list(literals.items()) if is_inline else None,
        has_plain_inputs=all(isinstance(value, np.ndarray) for value in sample.feed.values()),
        has_sequence_outputs=any(isinstance(value, list) for value in sample.expected.values()),
        live_reference=is_live,
        outputs=outputs if not is_live and has_outputs else None,
        source=sample.source,
        shapes=ascii(sample.shapes if needs_shapes else None),
        target=ascii(target_config(trial.toolchain)),
        steps=trial.toolchain.steps,
        device=device,
        device_code=devices.device_code(device),
        device_file=ascii(devices.FILE_NAME),
        compiler=ascii(f"{QEMU_TRIPLE}-g++" if device == "qemu" else "g++"),
        session_seconds=math.ceil(trial.limits.seconds) + 2 * _START_UP_SECONDS,
        pipeline_folder=source and ascii(source.as_posix()),
        tolerances=[
            tolerance_for(trial, o.name, sample.expected.get(o.name)) for o in model.graph.output
        ],
        dirt=DIRT if finding.is_stale else None,
        perturb=MALLOC_PERTURB,
        bulk_limit=_bulk_limit(sample),
        timeout=trial.limits.seconds + _START_UP_SECONDS
        if finding.status is Status.TIMEOUT
        else None,
        memory_bytes=memory if finding.status is Status.OUT_OF_MEMORY else None,
        endings=[ascii(each) for each in endings],
        op=op and ascii(op),
        checks_structure=any(each.kind in ("count", "type") for each in finding.differences),
    )
    compile(script, "repro.py", "exec")  # Python exits 1 on a syntax error, as for the fault
    return script, attachments


def _essence(model: ModelProto) -> list[Any]:
    tensors = [numpy_helper.to_array(tensor) for tensor in all_tensors(model)]
    nodes = [(n.op_type, list(n.input), list(n.output)) for n in all_nodes(model.graph)]
    numbers = [(a.f, list(a.floats), a.s) for n in all_nodes(model.graph) for a in n.attribute]
    data = [(t.dtype, t.shape, t.tolist() if t.dtype.kind == "O" else t.tobytes()) for t in tensors]
    return [nodes, numbers, data, list(model.graph.input)]


def _string_literal(text: str) -> str:
    lines = [line.rstrip() for line in text.strip().split("\n")]
    is_plain = all(line.isascii() and line.isprintable() for line in lines)
    if is_plain and "\\" not in text and '"""' not in text and text.count('"') % 2 == 0:
        return '"""\n' + "\n".join(lines) + '\n"""'
    return "(\n" + "".join(f"    {line!a}\n" for line in text.splitlines(keepends=True)) + ")"


def _is_numpy_native(value: Value) -> bool:
    if isinstance(value, list):
        return all(map(_is_numpy_native, value))
    return not isinstance(value, np.ndarray) or value.dtype.type.__module__ == "numpy"


def array_literal(value: Value) -> str | None:
    """Python for a tensor or a sequence of them. None if that would be long, or cannot be had."""
    if isinstance(value, list):
        literals = list(map(array_literal, value))
        text = f"[{', '.join(filter(None, literals))}]"
        return text if all(literals) and len(text) <= _INLINE_SEQUENCE_CHARACTERS else None
    is_simple = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    if not is_simple or not _is_numpy_native(value) or value.size > _INLINE_ELEMENTS:
        return None
    # str() of a numpy float is the shortest text that gives it back.
    numbers = ", ".join(
        str(each).replace("nan", "np.nan").replace("inf", "np.inf") for each in value.flat
    )
    shape = "" if value.ndim == 1 else f".reshape({list(value.shape)})"
    return f'np.array([{numbers}], "{value.dtype}"){shape}'


def tolerance_for(trial: Trial, name: str, value: Value) -> float:
    chosen = trial.output_tolerances.get(name, trial.tolerance)
    first = value[0] if isinstance(value, list) and value else value
    usual = TOLERANCES.get(first.dtype.name, 0.0) if isinstance(first, np.ndarray) else 0.0
    return usual if chosen is None else min(chosen, 1e30)


def _bulk_limit(sample: Sample) -> float | None:
    """The size from which values are outliers, if an output has such."""
    for value in sample.expected.values():
        if isinstance(value, np.ndarray) and is_float(value.dtype) and value.size:
            scales = scale_of(value)
            if (outliers := np.abs(widen(value))[scales > scales.min()]).size:
                return float(10 ** np.floor(np.log10(outliers.min())))  # not a real value
    return None
