"""Filling a reproducer folder, and running its script before calling it verified."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx import ModelProto, ValueInfoProto, numpy_helper

from pytest_tvm.core.case import BUILT_IN_PIPELINES, Case, Outcome, Sample, Subject, Value
from pytest_tvm.core.result import Culprit, Reduction, Remedy, Status
from pytest_tvm.engine.reduce.steps import Reduced
from pytest_tvm.engine.reproducer import issue, record
from pytest_tvm.engine.reproducer.script import model_as_text, pipeline_file, render_script
from pytest_tvm.isolation.checker import FLAKY_NOTE, Checker
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.processes import GB
from pytest_tvm.models.cutting import declare
from pytest_tvm.models.graph import (
    all_nodes,
    count_nodes,
    fed_inputs,
    label_of,
    opset_of,
    reads,
    subgraphs,
    writes,
)
from pytest_tvm.models.weights import weight_bytes, with_weights

_DRAWN_NODES = 150


@dataclass(frozen=True)
class Failure:
    case: Case
    outcome: Outcome
    subject: Subject
    cause: str
    culprit: Culprit
    original: record.Original
    remedies: list[Remedy]


@dataclass(frozen=True)
class _Draft:
    case: Case
    outcome: Outcome
    model: ModelProto
    sample: Sample
    attachments: list[str]
    reduction: Reduction


class FolderWriter:
    def __init__(self, checker: Checker, failure: Failure, folder: Path, start: Path) -> None:
        """`start` is where pytest runs."""
        self._checker = checker
        self._failure = failure
        self._folder = folder
        self._start = start

    def write(self, stages: list[Reduced]) -> bool:
        """Use the smallest stage whose script shows the fault, or else the largest."""
        draft = None
        for stage in stages:
            draft = self._draft(stage) or draft
            if draft and draft.reduction.verified != "not verified":
                break
        if draft:
            self._dump_ir(draft)
            self._describe(draft)
        return draft is not None

    def _draft(self, stage: Reduced) -> _Draft | None:
        failure = self._failure
        case, outcome, sample = failure.case, failure.outcome, failure.subject.sample
        if not stage.is_whole:
            case = stage.specimen.as_case(case)
            outcome = self._checker.examine(case)
            if not (failure.outcome.symptom and failure.outcome.symptom.shows_in(outcome.symptom)):
                return None
            sample = self._checker.call("subject", case, outcome.position).sample
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True)
        model = stage.specimen.model if stage.is_whole else _with_typed_outputs(stage, sample)
        self._save_model(model, sample)
        script, attachments = render_script(case, model, sample, outcome, self._start)
        (self._folder / "repro.py").write_text(script, encoding="utf-8")
        if case.pipeline not in BUILT_IN_PIPELINES:
            source = pipeline_file(case.pipeline, self._start)
            if source and source.is_file() and source.name != "repro.py":
                shutil.copyfile(source, self._folder / source.name)
                attachments.append(source.name)
        # Whether a stray read hits unmapped memory is luck, so one crash proves too little.
        runs = [self._shows(case) for _ in range(2 if outcome.status is Status.CRASH else 1)]
        was_flaky = FLAKY_NOTE in (*outcome.notes, *failure.outcome.notes)
        if not any(runs) and (was_flaky or stage.is_whole):
            runs += [self._shows(case) for _ in range(3 if was_flaky else 1)]
        reduction = Reduction(
            count_nodes(ModelProto.FromString(failure.subject.model)),
            count_nodes(model),
            "verified" if all(runs) and not was_flaky else "flaky" if any(runs) else "not verified",
            stage.holds_weights,
        )
        return _Draft(case, outcome, model, sample, attachments, reduction)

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
            for index, each in enumerate(declared):
                (data / f"{side}_{index}.pb").write_bytes(_serialized(each, values[each.name]))

    def _shows(self, case: Case) -> bool:
        try:
            script = self._folder / "repro.py"
            return bool(
                self._checker.call_plain("run_script", script, seconds=2 * case.timeout + 60) == 1
            )
        except WorkerDiedError:
            return False
        finally:
            shutil.rmtree(self._folder / "__pycache__", ignore_errors=True)

    def _dump_ir(self, draft: _Draft) -> None:
        folder, outcome = self._folder / "ir", draft.outcome
        folder.mkdir()
        text = f"{outcome.status}: {outcome.message}\n\n{outcome.log}".rstrip() + "\n"
        (self._folder / "error.txt").write_text(text, encoding="utf-8")
        if outcome.position.stage == "import":
            note = "The fault is in the import, so no Relax module exists. See ../error.txt.\n"
            (folder / "none.txt").write_text(note, encoding="utf-8")
            return
        with contextlib.suppress(WorkerDiedError):  # what was written until then stays
            self._checker.call("dump_ir", draft.case, outcome.position, folder)
            if outcome.status is Status.MISMATCH and self._failure.culprit.pass_name:
                self._checker.call("first_wrong_pass", draft.case, outcome.position, folder)
        self._checker.worker.retire()

    def _describe(self, draft: _Draft) -> None:
        failure = self._failure
        culprit = failure.culprit
        described = record.Record(
            cause=failure.cause,
            status=draft.outcome.status,
            message=draft.outcome.message,
            environment=self._checker.worker.environment,
            original=failure.original,
            reduction=draft.reduction,
            graph=_outline(draft.model, draft.sample, culprit),
        )
        text = issue.render_issue(
            draft.case,
            draft.outcome,
            described,
            self._folder,
            culprit=culprit,
            opset=opset_of(draft.model),
            has_computed=draft.sample.computed is not None,
            attachments=draft.attachments,
            remedies=failure.remedies,
        )
        (self._folder / issue.FILE_NAME).write_text(text, encoding="utf-8")
        encoded = msgspec.json.format(msgspec.json.encode(described))
        (self._folder / record.FILE_NAME).write_bytes(encoded + b"\n")


def _with_typed_outputs(stage: Reduced, sample: Sample) -> ModelProto:
    model = ModelProto.FromString(stage.specimen.model.SerializeToString())
    for output in model.graph.output:
        value = sample.expected[output.name]
        if not output.HasField("type") and isinstance(value, np.ndarray | list):
            is_open = stage.specimen.shape_mode == "dynamic"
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
                node.op_type, label_of(node), reads(node), writes(node), _holds(node, culprit)
            )
            for node in model.graph.node
        ],
    )


def _holds(node: onnx.NodeProto, culprit: Culprit) -> bool:
    inner = (each for body in subgraphs(node) for each in all_nodes(body))
    return any((n.op_type, label_of(n)) == (culprit.op, culprit.node) for n in (node, *inner))
