"""Making a new trial from one that is prepared already."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Values
from pytest_tvm.core.errors import InvalidModelError, RewriteError
from pytest_tvm.core.jobs import Rewrite, Vary
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import quoted, shorten
from pytest_tvm.core.trial import SampleSet, Trial, store
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.compare import compare, describe
from pytest_tvm.models.cutting import exposing, used_values
from pytest_tvm.models.graph import label_of, opset_of, writes
from pytest_tvm.models.origins import inherited
from pytest_tvm.models.signature import signature_of
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.worker.prepare.preparer import random_outputs, with_consistent_dims
from pytest_tvm.worker.prepare.rewriting import apply_rewrite
from pytest_tvm.zoo.stored import feed_misfit


def vary(job: Vary) -> Trial:
    trial = trial_of(job.trial, job.folder, job.model, [job.feed])
    if job.must_scale and trial.shape_mode == "dynamic":
        before = job.trial.model.value, job.trial.samples[0].feed
        if not _runs_at_twice_the_size(job.model, job.feed) and _runs_at_twice_the_size(*before):
            raise InvalidModelError("it fits together at one size only")
    return trial


def trial_of(like: Trial, folder: Path, model: ModelProto, feeds: list[Values]) -> Trial:
    """A trial of a part of `like`'s model, with expected outputs of its own."""
    signature, flaw = signature_of(model), flaw_in(model)
    # Where the checker objects to the whole, its parts may have the same flaw.
    if flaw and not flaw_in(like.model.value):
        raise InvalidModelError(flaw)
    if misfit := feed_misfit(feeds[0], signature):
        raise InvalidModelError(misfit)
    origins = inherited(like.model.value, like.origins, model)
    marker.stage("reference")
    try:
        reference = Reference(model)
        data = SampleSet([replace(reference.sample(feed), origins=origins) for feed in feeds])
    except RefusalError as refusal:
        raise NoVerdictError(Status.NO_REFERENCE, str(refusal)) from None
    if like.shape_mode == "dynamic":
        data.samples = with_consistent_dims(data.samples, signature)
    data.random_outputs = random_outputs(model, reference, data.samples[0])
    stored = store(model, folder)
    return replace(like, model=stored, original=stored, data=store(data, folder), is_part=True)


def _runs_at_twice_the_size(model: ModelProto, feed: Values) -> bool:
    inputs, doubled = signature_of(model).inputs, dict(feed)
    for name, value in feed.items():
        if isinstance(value, np.ndarray) and (dims := inputs[name].dims):
            doubled[name] = np.tile(value, [2 if isinstance(dim, str) else 1 for dim in dims])
    try:
        Reference(model).run(doubled)
    except RefusalError:
        return False
    return True


def rewrite(job: Rewrite) -> Trial:
    """The trial keeps its expected outputs, so the new model must give them too."""
    marker.stage("convert")
    trial, data = job.trial, job.trial.data.value
    try:
        if (made := apply_rewrite(job.step, trial, job.folder)) is None:
            return trial
        model, replaced = made
        reference = Reference(model)
        limits = trial.tolerance, trial.output_tolerances
        binding = [s for s in data.samples if not (s.edge and s.edge.is_only_noted)]
        changes = [compare(s.expected, reference.run(s.feed), *limits) for s in binding]
    except RefusalError as refusal:
        reason = f"gave a model that the reference cannot run: {refusal}"
    except RewriteError as error:
        reason = f"failed: {' '.join(str(error).split())}"
    else:
        changes = [[d for d in each if d.output not in data.random_outputs] for each in changes]
        if not any(changes):
            if trial.replaced is not None:
                replaced = (*trial.replaced, *(replaced or ()))
            return replace(trial, model=store(model, job.folder), replaced=replaced)
        sample, changed = next(each for each in zip(binding, changes, strict=True) if each[1])
        place = _first_change(trial.model.value, model, sample.feed) if job.step.opset else ""
        reason = f"changed the results in onnxruntime{place}: {describe(changed)}"
    reason = re.sub(r"\S+\.(cc|h):\d+: \w+: (Assertion `.*?` failed: )?", "", reason)
    what = f"the rewrite {job.step}"
    if job.step.opset:
        what = f"converting opset {opset_of(trial.model.value)} to {job.step.opset}"
    raise NoVerdictError(Status.UNCONVERTIBLE, f"{what} {shorten(reason, 300)}")


def _first_change(model: ModelProto, converted: ModelProto, feed: Values) -> str:
    """Names the first node whose result is another now. A conversion keeps the values' names."""
    names = sorted({*used_values(model.graph)} & {*used_values(converted.graph)})
    try:
        before, after = (Reference(exposing(each, names)).run(feed) for each in (model, converted))
    except RefusalError:
        return ""
    changed = {each.output for each in compare(before, after)}
    node = next((node for node in model.graph.node if changed.intersection(writes(node))), None)
    return f", from {node.op_type} {quoted(label_of(node))} on" if node else ""
