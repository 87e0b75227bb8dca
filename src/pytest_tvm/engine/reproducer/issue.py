"""Writing ISSUE.md, in the form of apache/tvm's bug template."""

import re
from pathlib import Path

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status
from pytest_tvm.engine.reproducer.record import Record
from pytest_tvm.engine.reproducer.rendering import render
from pytest_tvm.models.graph import opset_of

FILE_NAME = "ISSUE.md"
_IR_CHARACTERS = 4000
_HEADLINES = {
    Status.IMPORT_ERROR: "fails to import",
    Status.COMPILE_ERROR: "fails to compile",
    Status.RUNTIME_ERROR: "fails at run time",
    Status.CRASH: "crashes the process",
    Status.TIMEOUT: "does not finish",
    Status.OUT_OF_MEMORY: "runs out of memory",
}
_MISMATCHES = {
    "nan": "handles NaN differently from onnxruntime",
    "shape": "gives the wrong shape",
    "dtype": "gives the wrong dtype",
    "values": "gives wrong values",
}


def render_issue(finding: Finding, record: Record, folder: Path, attachments: list[str]) -> str:
    culprit, toolchain = finding.culprit, finding.trial.toolchain
    imported = folder / "ir" / "imported.py"
    is_short = imported.exists() and imported.stat().st_size <= _IR_CHARACTERS
    worst = [line for each in finding.differences[:1] for line in each.worst_lines]
    where = [f"in pass {culprit.pass_name}"] if culprit.pass_name not in (None, "codegen") else []
    is_frontend = finding.position.stage == "import" or not culprit.pass_name
    return render(
        "ISSUE.md.jinja",
        title=_title(finding),
        status=finding.status,
        op=culprit.op or "",
        opset=opset_of(finding.model),
        has_computed=finding.sample.computed is not None,
        actual="\n".join([f"{finding.status}: {finding.message}", *where, *worst, "", finding.log]),
        notes=finding.notes,
        remedies=[remedy for remedy in finding.remedies if remedy.helps],
        environment=record.environment,
        target=toolchain.target,
        pipeline=toolchain.pipeline,
        is_users_pipeline=toolchain.is_users and finding.position.stage != "import",
        is_dynamic=finding.trial.shape_mode == "dynamic",
        reduction=record.reduction,
        original=record.original,
        attachments=attachments,
        script=(folder / "repro.py").read_text(encoding="utf-8"),
        imported=imported.read_text(encoding="utf-8") if is_short else None,
        labels=["frontend:onnx" if is_frontend else "relax"],
    )


def _title(finding: Finding) -> str:
    symptom, culprit = finding.symptom, finding.culprit
    subject = _plain(culprit.op or "A model")
    if finding.status is Status.UNSUPPORTED:
        return f"[Bug] [Relax][ONNX] Feature request: support the {subject} operator"
    if symptom.traits:
        subject += f" ({_plain(', '.join(symptom.traits))})"
    what = _HEADLINES.get(finding.status) or _MISMATCHES.get(symptom.detail, "gives wrong outputs")
    if finding.trial.shape_mode == "dynamic":
        what += " with symbolic dims"
    if culprit.pass_name:
        what += f" ({_plain(culprit.pass_name)})"
    return f"[Bug] [Relax][ONNX] {subject} {what}"


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=,. ]+", " ", text)[:80]
