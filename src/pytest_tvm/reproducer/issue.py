"""Writing ISSUE.md, in the form of apache/tvm's bug template."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

import onnx.printer
from onnx import helper

from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.result import Gravity, Status
from pytest_tvm.core.symptom import CODEGEN, DECLARED_SHAPE, ONLY_NAN, Differs
from pytest_tvm.core.text import printable, printable_lines, shorten
from pytest_tvm.models.graph import fed_inputs, opset_of, small_array
from pytest_tvm.models.signature import declared_type
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.reproducer import devices, regression
from pytest_tvm.reproducer.privacy import (
    without_local_paths,
    without_metadata,
    without_values,
)
from pytest_tvm.reproducer.record import Record
from pytest_tvm.reproducer.rendering import render
from pytest_tvm.reproducer.script import pipeline_folder
from pytest_tvm.reproducer.specification import specification_of

FILE_NAME = "ISSUE.md"
ZIP_NAME = "attachment.zip"
#: GitHub's limit on an attached file.
MAX_ZIP_BYTES = 25 * 10**6
_IR_CHARACTERS, _SCRIPT_CHARACTERS, _LISTED_NODES = 4000, 30_000, 20
_HEADLINES = {
    Status.IMPORT_ERROR: "fails to import",
    Status.COMPILE_ERROR: "fails to compile",
    Status.RUNTIME_ERROR: "fails at run time",
    Status.CRASH: "crashes the process",
    Status.TIMEOUT: "does not finish",
    Status.OUT_OF_MEMORY: "runs out of memory",
}
_MISMATCHES: dict[object, str] = {
    ONLY_NAN: "handles NaN differently from onnxruntime",
    DECLARED_SHAPE: "declares the wrong shape",
    Differs("shape"): "gives the wrong shape",
    Differs("dtype"): "gives the wrong dtype",
    Differs("values"): "gives wrong values",
}


def write_issue(
    diagnosis: Diagnosis, record: Record, folder: Path, attachments: list[str], start: Path
) -> None:
    """`attachments` are the files that repro.py needs. `start` is where pytest runs."""
    finding = diagnosis.finding
    toolchain, pass_name = finding.trial.toolchain, diagnosis.culprit.pass_name
    is_private, gravity = record.reduction.holds_weights, finding.gravity
    if is_private:
        finding = _without_quotes(finding)
    script = (folder / "repro.py").read_text(encoding="utf-8")
    if len(script) > _SCRIPT_CHARACTERS:
        script, attachments = "", attachments or ["repro.py"]
    imported = folder / "ir" / "imported.py"
    is_short = not is_private and imported.exists() and imported.stat().st_size <= _IR_CHARACTERS
    worst = [line for each in finding.differences[:1] for line in each.worst_lines]
    where = [f"in pass {pass_name}"] if pass_name not in (None, CODEGEN) else []
    actual = "\n".join([f"{finding.status}: {finding.message}", *where, *worst, "", finding.log])
    pipeline = pipeline_folder(toolchain, start)
    # The limits on its parts add up to less than the 65,536 characters that GitHub allows.
    text = render(
        "ISSUE.md.jinja",
        title=_title(replace(diagnosis, finding=finding), None if is_private else gravity),
        diagnosis=diagnosis,
        finding=finding,
        gravity=gravity.name,
        specification=specification_of(finding, diagnosis.culprit),
        regression_test=(folder / regression.FILE_NAME).exists() and regression.FILE_NAME,
        record=record,
        toolchain=toolchain,
        device=devices.device_in_script(finding),
        opset=opset_of(finding.model),
        is_valid=not flaw_in(finding.model),
        graph=_graph_text(finding, is_private=is_private),
        actual=shorten(printable_lines(actual), 8000),
        notes=[
            shorten(printable(without_local_paths(n, start)), 500) for n in diagnosis.notes[:10]
        ],
        remedies=[each for each in diagnosis.remedies if each.helps and len(each.lines) < 1000],
        names_local_path=pipeline and pipeline.is_absolute(),
        attachments=attachments,
        has_zip=attachments and not is_private and _write_zip(folder, {"repro.py", *attachments}),
        zip_name=ZIP_NAME,
        script=script,
        imported=shorten(printable_lines(imported.read_text("utf-8")), 4000) if is_short else None,
    )
    (folder / FILE_NAME).write_text(text, encoding="utf-8")


def _without_quotes(finding: Finding) -> Finding:
    """TVM's messages and the wrong outputs may show the values that the model was run with."""
    if finding.status is Status.UNSUPPORTED:
        return replace(finding, log="")
    return replace(finding, message=finding.error or _headline(finding), log="", differences=())


def _write_zip(folder: Path, names: set[str]) -> bool:
    """GitHub takes neither an .onnx file nor a folder."""
    paths = [
        path for name in sorted(names) for path in (folder / name, *(folder / name).rglob("*"))
    ]
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    if sum(file.stat().st_size for file in files) > MAX_ZIP_BYTES:
        return False
    with zipfile.ZipFile(folder / ZIP_NAME, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.write(file, file.relative_to(folder))
    return True


def _graph_text(finding: Finding, *, is_private: bool) -> str | None:
    """A small graph's inputs, constants and nodes, a line each, for a reader."""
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
        shown = "" if value is None else f" = {value.tolist()}"
        lines.append(f"{short.get(tensor.name, tensor.name)}: {dtype}{list(tensor.dims)}{shown}")
    for node in graph.node:
        node.ClearField("name")
        for side in (node.input, node.output):
            side[:] = [short.get(name, name) for name in side]
        lines += onnx.printer.to_text(node).strip().split("\n")
    return shorten("\n".join(shorten(printable(line), 200) for line in lines), 6000)


def _headline(finding: Finding) -> str:
    how = finding.symptom.how
    if finding.is_stale:
        return "returns memory that it never wrote"
    return _HEADLINES.get(finding.status) or _MISMATCHES.get(how, "gives wrong outputs")


def _subject(diagnosis: Diagnosis) -> str:
    return {
        Part.NODE: diagnosis.culprit.op or "A model",
        Part.LOCAL_FUNCTION: "A call to a local function",
        Part.DECLARATION: f"An input declared as {shorten(diagnosis.declared, 60)}",
        Part.TOOLCHAIN: "Even a trivial model",
    }[diagnosis.part]


def _title(diagnosis: Diagnosis, gravity: Gravity | None) -> str:
    finding, culprit, is_node = diagnosis.finding, diagnosis.culprit, diagnosis.part is Part.NODE
    symptom, subject = finding.symptom, _plain(_subject(diagnosis))
    if finding.status is Status.UNSUPPORTED:
        wanted = f"the {subject} operator" if culprit.op else "local functions"
        return f"[Bug] [Relax][ONNX] Feature request: support {wanted}"
    if gravity is Gravity.STATED_LIMIT:
        limit = shorten(_plain(finding.message.partition(": ")[2].partition(". ")[0]), 80)
        where = _plain(diagnosis.raiser) if diagnosis.raiser else subject
        return f"[Bug] [Relax][ONNX] Feature request: lift a limit in {where} ({limit.strip('. ')})"
    if symptom.traits and is_node:
        subject += f" ({_plain(', '.join(symptom.traits))})"
    what = _headline(finding)
    if diagnosis.raiser:
        what = f"makes {_plain(diagnosis.raiser)} fail to import"
    if finding.trial.shape_mode == "dynamic" and is_node:
        what += " with symbolic dims"
    if culprit.pass_name:
        what += f" ({_plain(culprit.pass_name)})"
    return f"[Bug] [Relax][ONNX] {subject} {what}"


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=,.?\[\] -]+", " ", text)[:80]
