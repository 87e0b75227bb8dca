"""Filling a reproducer folder, and running its script before calling it verified."""

import contextlib
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx import ModelProto, ValueInfoProto, numpy_helper

from pytest_tvm.core.case import Value
from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import DumpIr, FindLinker, FirstWrongPass, RunScript
from pytest_tvm.core.result import Culprit, Reduction, Status
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.trial import Sample
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.machine import GB
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.cutting import declare
from pytest_tvm.models.graph import (
    copy_of,
    count_nodes,
    fed_inputs,
    holds,
    label_of,
    reads,
    writes,
)
from pytest_tvm.models.weights import weight_bytes, with_weights
from pytest_tvm.reduce.anonymous import anonymous
from pytest_tvm.reproducer import devices, issue, record, regression
from pytest_tvm.reproducer.privacy import without_local_paths, without_metadata
from pytest_tvm.reproducer.record import Original
from pytest_tvm.reproducer.script import (
    model_as_text,
    pipeline_file,
    pipeline_folder,
    render_script,
)

_DRAWN_NODES = 150
_ENDS_ITS_PROCESS = (Status.CRASH, Status.TIMEOUT, Status.OUT_OF_MEMORY)


@dataclass(frozen=True)
class _Script:
    """A repro.py that has been written and run."""

    finding: Finding
    #: The files that it needs beside it.
    attachments: list[str]
    reduction: Reduction


class FolderWriter:
    """Writes the reproducer of one finding."""

    def __init__(
        self,
        judge: Judge,
        diagnosis: Diagnosis,
        nodes_before: int,
        original: Original,
        folder: Path,
        start: Path,
    ) -> None:
        """`start` is where pytest runs."""
        self._judge = judge
        self._diagnosis = diagnosis
        self._nodes_before = nodes_before
        self._original = original
        self._folder = folder
        self._start = start

    def write(self, forms: list[Finding], scratch: Path, *, wants_privacy: bool) -> bool:
        """Takes the first of the fault's forms whose script shows it, or else the last."""
        script = None
        for number, form in enumerate(forms):
            public = anonymous(form, self._judge, scratch / str(number)) if wants_privacy else form
            written = public and self._write_script(public, is_private=False)
            if not written and public is not form:
                written = self._write_script(form, is_private=True)
            script = written or script
            if script and script.reduction.verified != "not verified":
                break
        if script:
            told = self._as_told(script)
            self._dump_ir(told)
            self._describe(told, script)
        return script is not None

    def _write_script(self, form: Finding, *, is_private: bool) -> _Script | None:
        """None if this form does not show the fault in a fresh worker."""
        whole = self._diagnosis.finding
        is_whole = form.trial == whole.trial
        shown = form if is_whole else self._judge.examine(form.trial).finding
        if not (shown and whole.shows_in(shown)):
            return None
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True)
        model = without_metadata(_with_typed_outputs(shown))
        self._save_model(model, shown.sample)
        text, attachments = render_script(shown, model, self._start, is_private=is_private)
        (self._folder / "repro.py").write_text(text, encoding="utf-8")
        attachments += ["model.data"] * (self._folder / "model.data").exists()
        attachments += self._copy_pipeline(shown.trial.toolchain)
        if devices.device_in_script(shown) in devices.REMOTE:
            linker = self._judge.ask(FindLinker(shown.trial.toolchain))
            devices.write_arguments(shown.trial.toolchain, linker, self._folder)
        # Whether a stray read hits unmapped memory is luck, so one crash proves too little.
        runs = [self._shows(shown) for _ in range(2 if shown.status is Status.CRASH else 1)]
        is_flaky = shown.is_flaky or whole.is_flaky
        if not any(runs) and (is_flaky or is_whole):
            runs += [self._shows(shown) for _ in range(3 if is_flaky else 1)]
        reduction = Reduction(
            self._nodes_before,
            count_nodes(model),
            "verified" if all(runs) and not is_flaky else "flaky" if any(runs) else "not verified",
            is_private,
        )
        return _Script(shown, attachments, reduction)

    def _as_told(self, script: _Script) -> Diagnosis:
        """The diagnosis as the script shows it, with nothing that is private."""
        shown, whole = script.finding, self._diagnosis.finding
        is_node_judged = shown.status is Status.MISMATCH and shown.seen_in.op
        finding = replace(
            shown,
            message=without_local_paths(shown.message, self._start),
            log=without_local_paths(shown.log, self._start),
            remarks=shown.remarks if is_node_judged and not script.reduction.holds_weights else (),
            is_flaky=whole.is_flaky,
            on_host=whole.on_host,
        )
        return replace(self._diagnosis, finding=finding, remarks=(), reduction=script.reduction)

    def _copy_pipeline(self, toolchain: Toolchain) -> list[str]:
        """The script falls back on this copy where it does not find the user's own."""
        source = pipeline_file(toolchain, self._start)
        if not source or not pipeline_folder(toolchain, self._start) or source.name == "repro.py":
            return []
        for file in [source] if source.is_file() else source.rglob("*.py"):
            copy = self._folder / file.relative_to(source.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return [source.name]

    def _save_model(self, model: ModelProto, sample: Sample) -> None:
        is_huge = weight_bytes(model) >= GB  # protobuf ends at 2 GB
        path = self._folder / "model.onnx"
        onnx.save(with_weights(model), path, save_as_external_data=is_huge, location="model.data")
        if text := model_as_text(model):
            # Not .onnxtxt: the folder is a zoo of one model, with its stored data.
            (self._folder / "model.onnx.txt").write_text(text + "\n", encoding="utf-8")
        data = self._folder / "test_data_set_0"
        data.mkdir()
        sides = (
            ("input", fed_inputs(model.graph), sample.feed),
            ("output", list(model.graph.output), sample.expected),
        )
        for side, declared, values in sides:
            for index, each in enumerate(declared if values else ()):
                (data / f"{side}_{index}.pb").write_bytes(_serialized(each, values[each.name]))

    def _shows(self, shown: Finding) -> bool:
        device = devices.device_in_script(shown)
        is_servers = (device, shown.status, shown.position.stage) == ("rpc", Status.CRASH, "run")
        ends_the_script = shown.status in _ENDS_ITS_PROCESS and not is_servers
        starts_processes = device == "qemu" or shown.trial.toolchain.steps.tunes
        is_warm = not (ends_the_script or starts_processes)
        return (is_warm and self._exits_1(alone=True)) or self._exits_1(alone=False)

    def _exits_1(self, *, alone: bool) -> bool:
        trial = self._diagnosis.finding.trial
        seconds = 2 * trial.limits.seconds + 60
        job = RunScript(
            self._folder / "repro.py", self._start, seconds, trial.toolchain.device, alone
        )
        try:
            return self._judge.ask(job) == 1
        except WorkerDiedError:
            return False
        finally:
            shutil.rmtree(self._folder / "__pycache__", ignore_errors=True)

    def _dump_ir(self, told: Diagnosis) -> None:
        shown, folder = told.finding, self._folder / "ir"
        folder.mkdir()
        text = f"{shown.status}: {shown.message}\n\n{shown.log}".rstrip() + "\n"
        (self._folder / "error.txt").write_text(text, encoding="utf-8")
        if shown.position.stage == "import":
            note = "The fault is in the import, so no Relax module exists. See ../error.txt.\n"
            (folder / "none.txt").write_text(note, encoding="utf-8")
            return
        with contextlib.suppress(WorkerDiedError):  # what was written until then stays
            self._judge.ask(DumpIr(shown, folder))
            if shown.status is Status.MISMATCH and told.culprit.pass_name:
                self._judge.ask(FirstWrongPass(shown, folder))

    def _describe(self, told: Diagnosis, script: _Script) -> None:
        assert told.cause
        shown = told.finding
        described = record.Record(
            cause=told.cause,
            status=shown.status,
            message=shown.message,
            environment=self._judge.environment(shown.trial),
            original=self._original,
            reduction=script.reduction,
            graph=_outline(shown.model, shown.sample, told.culprit),
        )
        model = without_metadata(_with_typed_outputs(shown))
        if shown.sample.expected and not script.reduction.holds_weights:
            regression.write_regression_test(shown, told.cause, model, self._folder)
        issue.write_issue(told, described, self._folder, script.attachments, self._start)
        encoded = msgspec.json.format(msgspec.json.encode(described))
        (self._folder / record.FILE_NAME).write_bytes(encoded + b"\n")


def _with_typed_outputs(finding: Finding) -> ModelProto:
    model, sample = copy_of(finding.model), finding.sample
    for output in model.graph.output:
        value = sample.expected.get(output.name)
        if not output.HasField("type") and isinstance(value, np.ndarray | list):
            is_open = finding.trial.shape_mode == "dynamic"
            dims = [None] * getattr(value, "ndim", 0) if is_open else None
            output.CopyFrom(declare(output.name, value, dims))
    return model


def _serialized(declared: ValueInfoProto, value: Value) -> bytes:
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name).SerializeToString()
    if isinstance(value, list):
        tensors = [each for each in value if isinstance(each, np.ndarray)]
        return numpy_helper.from_list(tensors, declared.name).SerializeToString()
    return numpy_helper.from_array(np.asarray(value), declared.name).SerializeToString()


def _outline(model: ModelProto, sample: Sample, culprit: Culprit) -> record.GraphOutline | None:
    if len(model.graph.node) > _DRAWN_NODES:
        return None

    def describe(value: Value) -> str:
        is_array = isinstance(value, np.ndarray)
        return f"{value.dtype}{list(value.shape)}".replace(" ", "") if is_array else "sequence"

    return record.GraphOutline(
        inputs={name: describe(value) for name, value in sample.feed.items()},
        constants={
            t.name: f"{onnx.helper.tensor_dtype_to_np_dtype(t.data_type)}{list(t.dims)}".replace(
                " ", ""
            )
            for t in model.graph.initializer
        },
        outputs={name: describe(value) for name, value in sample.expected.items()},
        nodes=[
            record.GraphNode(
                node.op_type,
                label_of(node),
                reads(node),
                writes(node),
                holds(node, culprit.op, culprit.node),
            )
            for node in model.graph.node
        ],
    )
