"""The search for what sets a fault off: the changes to its reproducer after which TVM passes."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import onnx.defs

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import ContribInputs, Rewrite, Vary
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.rewrites import RewriteStep
from pytest_tvm.core.symptom import DECLARED_SHAPE
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import opset_of
from pytest_tvm.models.signature import signature_of
from pytest_tvm.reproducer import changes
from pytest_tvm.reproducer.changes import Change, Trigger
from pytest_tvm.reproducer.suspect import Suspect

SYMBOLIC_DIMS = "symbolic dims"
#: Recent, and one that onnx converts to reliably.
_LATER_OPSET = 21
_MOST_TRIES = 20
_IN_ORDER = (Status.IMPORT_ERROR, Status.COMPILE_ERROR, Status.RUNTIME_ERROR, Status.MISMATCH)


def has_symbolic_dims(finding: Finding) -> bool:
    return finding.trial.shape_mode == "dynamic" and signature_of(finding.model).is_symbolic


@dataclass(frozen=True)
class Triggers:
    """What a search has found."""

    needed: tuple[Trigger, ...] = ()
    #: The `what` of those without which it fails just the same.
    needless: frozenset[str] = frozenset()


class TriggerSearch:
    """Changes one thing at a time, and two where another fault stands behind this one."""

    def __init__(self, judge: Judge, finding: Finding, scratch: Path, seconds: float) -> None:
        self._judge = judge
        self._finding = finding
        self._trial = replace(finding.trial, is_part=True)
        self._scratch = scratch
        self._deadline = time.monotonic() + seconds
        self._tries = 0
        self._found: list[Trigger] = []
        #: The changes after which it fails as before, and those after which it fails otherwise.
        self._idle: list[Change] = []
        self._diverting: dict[Trigger, Status] = {}

    def run(self, culprit: Culprit) -> Triggers:
        finding, it = self._finding, Suspect.of(self._finding, culprit)
        if has_symbolic_dims(finding):
            trigger = Trigger(SYMBOLIC_DIMS, "with its dims frozen by `shape_dict`")
            self._try(trigger, replace(self._trial, shape_mode="static"))
        # Other values could make a wrong declaration come true by chance.
        if it is None or finding.symptom.how == DECLARED_SHAPE:
            return Triggers(tuple(self._found))
        if it.contrib_domain:
            names = self._judge.ask(ContribInputs(it.contrib_domain, it.node.op_type))
            it = replace(it, contrib_inputs=names)
        if it.schema and not it.schema.domain and _has_changed_since(it.schema):
            what, change = (
                f"opset {opset_of(it.model)}",
                f"after conversion to opset {_LATER_OPSET}",
            )
            job = Rewrite(self._trial, self._scratch, RewriteStep("opset", _LATER_OPSET))
            self._try(Trigger(what, change, joint="at"), job)
        # The judge has narrowed a wrong node down to the modes that it needs.
        has_modes = bool(finding.symptom.traits)
        self._try_each(_changes(it, changes.BESIDE_MODES if has_modes else changes.USUAL))
        # Other sizes reach the nodes after it too, and may be what one of those needs.
        last_resorts = () if it.is_read else changes.LAST_RESORTS
        for further in (self._in_pairs(), _changes(it, last_resorts)):
            if not (self._found or has_modes):
                self._try_each(further)
        needless = frozenset(each.trigger.what for each in self._idle)
        return Triggers(tuple(self._found) or self._getting_further(), needless)

    def _getting_further(self) -> tuple[Trigger, ...]:
        """The first change after which TVM fails only at a later stage, and so is past this one."""
        status = self._finding.status
        later = _IN_ORDER[_IN_ORDER.index(status) + 1 :] if status in _IN_ORDER else ()
        return tuple(replace(t, then=then) for t, then in self._diverting.items() if then in later)[
            :1
        ]

    def _in_pairs(self) -> Iterator[Change]:
        """PRelu on an int64 scalar has two bugs. Only float32 alone changes how it fails."""
        for trigger, idle in itertools.product(self._diverting, self._idle):
            for both in _changes(idle.result, changes.USUAL):
                if both.trigger == trigger and not self._found:
                    change = f"{trigger.change} and, to avoid another fault, {idle.trigger.change}"
                    yield Change(replace(trigger, change=change), both.result)

    def _try_each(self, candidates: Iterable[Change]) -> None:
        for each in candidates:
            if any(set(found.about) & set(each.trigger.about) for found in self._found):
                continue
            job = Vary(self._trial, self._scratch, each.result.model, each.result.feed)
            if self._finding.shows_in(left := self._try(each.trigger, job)):
                self._idle.append(each)
            elif left:
                self._diverting[each.trigger] = left.status

    def _try(self, trigger: Trigger, changed: Trial | Vary | Rewrite) -> Finding | None:
        """Keeps the trigger if TVM passes without it. Otherwise gives how TVM fails, if it does."""
        if self._tries == _MOST_TRIES or time.monotonic() >= self._deadline:
            return None
        self._tries += 1
        with contextlib.suppress(NoVerdictError):  # the changed model is not valid
            trial = changed if isinstance(changed, Trial) else self._judge.make(changed)
            verdict = self._judge.probe(trial)
            if verdict.status.is_green:
                self._found.append(trigger)
            return verdict.finding
        return None


def _changes(it: Suspect, kinds: Iterable[changes.Kind]) -> Iterator[Change]:
    return (change for kind in kinds for change in kind(it))


def _has_changed_since(schema: onnx.defs.OpSchema) -> bool:
    """In its inputs or attributes. Most versions only add types."""
    later = onnx.defs.get_schema(schema.name, max(_LATER_OPSET, schema.since_version))
    forms = (([i.name for i in each.inputs], sorted(each.attributes)) for each in (schema, later))
    return next(forms) != next(forms) or later.deprecated != schema.deprecated
