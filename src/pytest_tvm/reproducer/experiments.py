"""What is tried on the final reproducer, so that its report says only what was seen."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Part
from pytest_tvm.core.imported import RelaxTypes
from pytest_tvm.core.jobs import FindSource, ImportedTypes, IsDecomposed
from pytest_tvm.core.result import Status
from pytest_tvm.core.source import Source
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.weights import is_small
from pytest_tvm.reproducer.parting import Parting, parting_of
from pytest_tvm.reproducer.triggers import Triggers, TriggerSearch

_NOT_VARIED = (Status.UNSUPPORTED, Status.TIMEOUT, Status.OUT_OF_MEMORY)


@dataclass(frozen=True)
class Experiments:
    """Their results. One that was not made, or that crashed, leaves its default."""

    source: Source = field(default_factory=Source)
    types: RelaxTypes = field(default_factory=dict)
    #: How it goes without the pass that the plugin adds, if that pass changes the module.
    bare: Verdict | None = None
    triggers: Triggers = field(default_factory=Triggers)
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
        triggers=_triggers(judge, told, scratch, seconds),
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


def _triggers(judge: Judge, told: Diagnosis, scratch: Path, seconds: float) -> Triggers:
    finding = told.finding
    is_cheap = is_small(finding.model) and finding.trial.toolchain.is_self_contained
    # A fault that comes and goes would seem to need everything.
    is_steady = not (finding.is_flaky or finding.is_stale or finding.status is Status.CRASH)
    if not (is_cheap and is_steady and finding.is_reducible) or finding.status in _NOT_VARIED:
        return Triggers()
    return TriggerSearch(judge, finding, scratch, seconds).run(told.culprit)
