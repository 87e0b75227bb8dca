"""Filling a reproducer folder, and running its script before calling it verified."""

import contextlib
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx import ModelProto

from pytest_tvm.core.case import Value
from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import DumpIr, FindLinker, FirstWrongPass, RunScript
from pytest_tvm.core.result import Culprit, Reduction, Status
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.trial import Sample
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.cutting import declare
from pytest_tvm.models.graph import (
    copy_of,
    count_nodes,
    holds,
    label_of,
    reads,
    writes,
)
from pytest_tvm.reduce.anonymous import anonymous
from pytest_tvm.reproducer import devices, issue, known_bugs, parting, record, regression
from pytest_tvm.reproducer.attachments import pack
from pytest_tvm.reproducer.experiments import Experiments, experiments_on
from pytest_tvm.reproducer.facts import Facts
from pytest_tvm.reproducer.model_files import save_model, save_samples
from pytest_tvm.reproducer.privacy import without_local_paths, without_metadata
from pytest_tvm.reproducer.record import Original
from pytest_tvm.reproducer.script import (
    pipeline_file,
    pipeline_folder,
    render_script,
)
from pytest_tvm.reproducer.title import headline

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

    def write(
        self, forms: list[Finding], scratch: Path, seconds: float, *, wants_privacy: bool
    ) -> bool:
        """Takes the first of the fault's forms whose script shows it, or else the last.

        `seconds` is for the search for what sets the fault off.
        """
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
            told = self._dump_ir(self._as_told(script))
            is_telling = (
                script.reduction.verified == "verified" and not script.reduction.holds_weights
            )
            tried = experiments_on(self._judge, told, scratch / "triggers", seconds * is_telling)
            if tried.bare and tried.bare.status.is_green:
                told = told.charged_to_added_pass()
            self._describe(told, script, tried)
        return script is not None

    def _write_script(self, form: Finding, *, is_private: bool) -> _Script | None:
        """None if this form does not show the fault in a fresh worker."""
        whole = self._diagnosis.finding
        is_whole = form.trial == whole.trial
        shown = form if is_whole else self._judge.examine(form.trial).finding
        if not (shown and whole.shows_in(shown) and shown.stock_pass == whole.stock_pass):
            return None
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True)
        model = without_metadata(_with_typed_outputs(shown))
        save_model(model, self._folder)
        save_samples(model, [shown.sample], self._folder)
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
        remarks = shown.remarks if is_node_judged and not script.reduction.holds_weights else ()
        finding = replace(
            self._without_paths(replace(shown, remarks=remarks)),
            is_flaky=whole.is_flaky,
            on_host=whole.on_host,
        )
        return replace(self._diagnosis, finding=finding, remarks=(), reduction=script.reduction)

    def _without_paths(self, finding: Finding) -> Finding:
        tidy, symptom = partial(without_local_paths, start=self._start), finding.symptom
        if raised := symptom.raised:
            symptom = replace(symptom, how=replace(raised, gist=tidy(raised.gist)))
        return replace(
            finding,
            symptom=symptom,
            message=tidy(finding.message),
            log=tidy(finding.log),
            remarks=tuple(map(tidy, finding.remarks)),
        )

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

    def _dump_ir(self, told: Diagnosis) -> Diagnosis:
        """Gives the diagnosis with the pass that is wrong for the reproducer itself."""
        shown, folder = told.finding, self._folder / "ir"
        folder.mkdir()
        text = f"{shown.status}: {shown.message}\n\n{shown.log}".rstrip() + "\n"
        (self._folder / "error.txt").write_text(text, encoding="utf-8")
        with contextlib.suppress(WorkerDiedError):  # what was written until then stays
            self._judge.ask(DumpIr(shown.trial, folder, shown))
            if shown.status is Status.MISMATCH and told.culprit.pass_name and not shown.stock_pass:
                wrong = self._judge.ask(FirstWrongPass(shown, folder))
                return replace(told, culprit=msgspec.structs.replace(told.culprit, pass_name=wrong))
        return told

    def _describe(self, told: Diagnosis, script: _Script, tried: Experiments) -> None:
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
            source=tried.source,
            bare=tried.bare.status if tried.bare else None,
            known_bug=bug.note if (bug := known_bugs.matching(told)) else None,
        )
        model = without_metadata(_with_typed_outputs(shown))
        if shown.sample.expected and not script.reduction.holds_weights:
            regression.write_regression_test(shown, told.cause, model, self._folder)
        if tried.parting and tried.parting.diff:
            (self._folder / "ir" / parting.FILE_NAME).write_text(tried.parting.diff, "utf-8")
        is_private = script.reduction.holds_weights
        pipeline = pipeline_folder(shown.trial.toolchain, self._start)
        files = pack(
            self._folder,
            script.attachments,
            is_private=is_private,
            names_local_path=bool(pipeline and pipeline.is_absolute()),
        )
        if tried.bare and tried.bare.finding:
            tried = replace(
                tried, bare=tried.bare.charging(self._without_paths(tried.bare.finding))
            )
        told = replace(told, finding=_without_quotes(shown)) if is_private else told
        issue.write_issue(Facts(told, described, tried, files), self._folder)
        record.write_record(described, self._folder)


def _without_quotes(finding: Finding) -> Finding:
    """TVM's messages and the wrong outputs may show the values that the model was run with."""
    if finding.status is Status.UNSUPPORTED:
        return replace(finding, log="")
    return replace(finding, message=finding.error or headline(finding), log="", differences=())


def _with_typed_outputs(finding: Finding) -> ModelProto:
    model, sample = copy_of(finding.model), finding.sample
    for output in model.graph.output:
        value = sample.expected.get(output.name)
        if not output.HasField("type") and isinstance(value, np.ndarray | list):
            is_open = finding.trial.shape_mode == "dynamic"
            dims = [None] * getattr(value, "ndim", 0) if is_open else None
            output.CopyFrom(declare(output.name, value, dims))
    return model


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
