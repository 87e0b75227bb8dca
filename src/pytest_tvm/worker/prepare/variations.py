"""Making a new trial from one that is prepared already."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import ConvertOpset, Simplify, TrialJob, Vary
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import shorten
from pytest_tvm.core.trial import Sample, SampleSet, Trial, open_shelf, store
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.compare import compare, describe
from pytest_tvm.models.cutting import exposing, used_values
from pytest_tvm.models.graph import opset_of
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.opset import convert
from pytest_tvm.models.signature import signature_of
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.models.weights import weights_as_inputs, with_weights
from pytest_tvm.worker.backends.reference import Reference, RefusalError
from pytest_tvm.worker.backends.simplifier import simplified
from pytest_tvm.worker.prepare.samples import random_outputs, with_consistent_dims
from pytest_tvm.zoo.stored import feed_misfit


def vary(job: Vary) -> Trial:
    model, feed = job.model, job.feed
    signature = signature_of(model)
    if flaw := flaw_in(model) or feed_misfit(feed, signature):
        raise InvalidModelError(flaw)
    marker.stage("reference")
    try:
        reference = Reference(model)
        data = SampleSet([Sample(feed, reference.run(feed))])
    except RefusalError as refusal:
        raise NoVerdictError(Status.NO_REFERENCE, str(refusal)) from None
    if job.trial.shape_mode == "dynamic":
        data.samples = with_consistent_dims(data.samples, signature)
    data.random_outputs = random_outputs(model, reference, data.samples[0])
    stored = store(model, job.folder)
    return replace(job.trial, model=stored, original=stored, data=store(data, job.folder))


def convert_opset(job: ConvertOpset) -> Trial:
    marker.stage("convert")
    model = job.trial.model.value
    what = f"converting opset {opset_of(model)} to {job.opset}"
    return _rewritten(job, what, lambda: convert(model, job.opset))


def simplify(job: Simplify) -> Trial:
    def slim() -> ModelProto:
        path = Path(tempfile.mkdtemp(dir=job.folder), "slim.onnx")
        model = simplified(with_weights(job.trial.model.value), job.input_shapes)
        onnx.save(model, path, save_as_external_data=True, location="slim.data")
        return load_model(path)

    marker.stage("convert")
    return _rewritten(job, "onnxslim", slim)


def _rewritten(job: TrialJob[Trial], what: str, rewrite: Callable[[], ModelProto]) -> Trial:
    """The trial keeps its expected outputs, so the new model must give them too."""
    data = job.trial.data.value
    try:
        model = rewrite()
        reference = Reference(model)
        changes = [compare(each.expected, reference.run(each.feed)) for each in data.samples]
    except RefusalError as refusal:
        reason = f"gave a model that onnxruntime cannot run: {refusal}"
    except MemoryError:
        raise
    except Exception as error:  # converters raise several unrelated types
        reason = f"failed: {' '.join(str(error).split())}"
    else:
        changed = [d for each in changes for d in each if d.output not in data.random_outputs]
        if not changed:
            return replace(job.trial, model=store(model, job.folder))
        reason = f"changed the results in onnxruntime: {describe(changed)}"
    reason = re.sub(r"\S+\.(cc|h):\d+: \w+: (Assertion `.*?` failed: )?", "", reason)
    raise NoVerdictError(Status.UNCONVERTIBLE, f"{what} {shorten(reason, 300)}")


def save_values(finding: Finding, path: Path) -> dict[str, list[Any]]:
    model, feed = finding.model, finding.sample.feed
    try:
        values = Reference(exposing(model, used_values(model.graph))).run(feed)
    except RefusalError:
        values = {}
    with open_shelf(path, "n") as shelf:
        shelf.update(values | feed)
    if finding.trial.shape_mode == "static":
        return {}
    inferred = onnx.shape_inference.infer_shapes(weights_as_inputs(model), data_prop=True)
    dims = {}
    for declared in (*inferred.graph.value_info, *inferred.graph.output):
        shape = getattr(values.get(declared.name), "shape", ())
        known = declared.type.tensor_type.shape.dim
        if len(known) == len(shape):
            dims[declared.name] = [
                size if dim.HasField("dim_value") else _dim_name(dim.dim_param, size)
                for dim, size in zip(known, shape, strict=True)
            ]
    return dims


def _dim_name(inferred: str, size: int) -> str:
    """Inference invents a new name for each dim it loses track of. Equal sizes share one."""
    return inferred if inferred and not inferred.startswith("unk__") else f"d{size}"
