"""What is tried on the final reproducer, so that its report says only what was seen."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import onnx.defs

from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.imported import RelaxTypes
from pytest_tvm.core.jobs import FindSource, ImportedTypes, IsDecomposed, Rewrite, Vary
from pytest_tvm.core.result import Status
from pytest_tvm.core.rewrites import RewriteStep
from pytest_tvm.core.source import Source
from pytest_tvm.core.symptom import DECLARED_SHAPE
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import opset_of
from pytest_tvm.models.signature import signature_of
from pytest_tvm.models.weights import is_small
from pytest_tvm.reproducer import triggers
from pytest_tvm.reproducer.parting import Parting, parting_of
from pytest_tvm.reproducer.suspect import Suspect
from pytest_tvm.reproducer.triggers import Trigger

#: Recent, and one that onnx converts to reliably.
_LATER_OPSET = 21
_MOST_TRIES = 12
_NOT_VARIED = (Status.UNSUPPORTED, Status.TIMEOUT, Status.OUT_OF_MEMORY)


@dataclass(frozen=True)
class Experiments:
    """Their results. One that was not made, or that crashed, leaves its default."""

    source: Source = field(default_factory=Source)
    types: RelaxTypes = field(default_factory=dict)
    #: How it goes without the pass that the plugin adds, if that pass changes the module.
    bare: Verdict | None = None
    triggers: tuple[Trigger, ...] = ()
    parting: Parting | None = None


def experiments_on(judge: Judge, told: Diagnosis, scratch: Path, seconds: float) -> Experiments:
    """`seconds` is for the search for triggers."""
    finding, found = told.finding, Experiments(parting=parting_of(judge, told.finding))
    if finding.status is Status.UNSUPPORTED:
        return found
    with contextlib.suppress(WorkerDiedError):
        found = replace(
            found, source=judge.ask(FindSource(finding, told.culprit, told.part, finding))
        )
        if is_small(finding.model) and told.part is Part.NODE and finding.status not in _NOT_VARIED:
            found = replace(found, types=judge.ask(ImportedTypes(finding)))
    return replace(
        found,
        bare=without_added_pass(judge, told),
        triggers=tuple(_triggers(judge, told, scratch, seconds)),
    )


def without_added_pass(judge: Judge, diagnosis: Diagnosis) -> Verdict | None:
    """None where the pass that the plugin adds to every pipeline can play no part."""
    finding, toolchain = diagnosis.finding, diagnosis.finding.trial.toolchain
    is_later = finding.position.stage != "import" and diagnosis.part is Part.NODE
    if not is_later or toolchain.is_slow_to_repeat:
        return None
    with contextlib.suppress(WorkerDiedError):
        if not judge.ask(IsDecomposed(finding)):
            return None
    return judge.probe(replace(finding.trial, toolchain=replace(toolchain, is_bare=True)))


def _triggers(judge: Judge, told: Diagnosis, scratch: Path, seconds: float) -> Iterator[Trigger]:
    finding, deadline = told.finding, time.monotonic() + seconds
    is_cheap = is_small(finding.model) and finding.trial.toolchain.is_self_contained
    # A fault that comes and goes would seem to need everything.
    is_steady = not (finding.is_flaky or finding.is_stale or finding.status is Status.CRASH)
    if not (is_cheap and is_steady and finding.is_reducible) or finding.status in _NOT_VARIED:
        return
    found: list[Trigger] = []
    for trigger, make in itertools.islice(_variations(judge, told, scratch), _MOST_TRIES):
        if time.monotonic() >= deadline:
            return
        with contextlib.suppress(NoVerdictError):  # the changed model is not valid
            if (
                not any(each.what in trigger.what for each in found)
                and judge.probe(make()).status.is_green
            ):
                found.append(trigger)
                yield trigger


def _variations(
    judge: Judge, told: Diagnosis, scratch: Path
) -> Iterator[tuple[Trigger, Callable[[], Trial]]]:
    finding = told.finding
    trial = replace(finding.trial, is_part=True)
    if has_symbolic_dims(finding):
        frozen = replace(trial, shape_mode="static")
        yield Trigger("symbolic dims", "with its dims frozen by `shape_dict`"), lambda: frozen
    suspect = Suspect.of(finding, told.culprit)
    # Other values could make a wrong declaration come true by chance.
    if suspect is None or finding.symptom.how == DECLARED_SHAPE:
        return
    opset, schema = opset_of(finding.model), suspect.schema
    if schema and not schema.domain and opset and _has_changed_since(schema):
        trigger = Trigger(f"opset {opset}", f"after conversion to opset {_LATER_OPSET}", "at")
        step = RewriteStep("opset", _LATER_OPSET)
        yield trigger, partial(judge.make, Rewrite(trial, scratch, step))
    for kind in triggers.CHANGES:
        # The judge has narrowed a wrong node down to the modes that it needs.
        for change in (
            () if kind is triggers.attributes and finding.symptom.traits else kind(suspect)
        ):
            job = Vary(trial, scratch, change.model, change.feed)
            yield change.trigger, partial(judge.make, job)


def has_symbolic_dims(finding: Finding) -> bool:
    return finding.trial.shape_mode == "dynamic" and signature_of(finding.model).is_symbolic


def _has_changed_since(schema: onnx.defs.OpSchema) -> bool:
    """In its inputs or attributes. Most versions only add types."""
    later = onnx.defs.get_schema(schema.name, max(_LATER_OPSET, schema.since_version))
    forms = (([i.name for i in each.inputs], sorted(each.attributes)) for each in (schema, later))
    return next(forms) != next(forms) or later.deprecated != schema.deprecated
