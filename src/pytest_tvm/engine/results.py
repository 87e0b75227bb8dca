"""A case's entry in report.json, from its verdict and its faults."""

from typing import TYPE_CHECKING

from msgspec import structs

from pytest_tvm.core.case import Case
from pytest_tvm.core.diagnosis import MOST_DIFFERENCES, Diagnosis
from pytest_tvm.core.errors import OUR_BUG
from pytest_tvm.core.result import Fault, OtherBuild, Result, Status
from pytest_tvm.core.rival import OnRival
from pytest_tvm.core.text import count, listed
from pytest_tvm.core.trial import NodeName
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.zoo.plan import Model

if TYPE_CHECKING:
    from pytest_tvm.diagnosis.search import Faults

_STAGES = ("import", "compile", "run")
_NAMED_NODES = 3


def result_of(
    model: Model, case: Case, verdict: Verdict, *, case_id: str, tvm: str, digest: str
) -> Result:
    """Before any failure is explained."""
    signature, finding = model.signature, verdict.finding
    seconds = dict.fromkeys(_STAGES, 0.0) | verdict.seconds
    inputs = signature.inputs if signature else {}
    return Result(
        id=case_id,
        model=case.label,
        opset=case.opset or (signature.opset if signature else None),
        shape_mode=verdict.shape_mode or case.shape_mode,
        shapes=verdict.shapes,
        target=case.toolchain.target,
        pipeline=case.toolchain.pipeline,
        rewrite=case.rewrite,
        device=case.toolchain.device,
        status=verdict.status,
        message=verdict.message,
        notes=list(verdict.notes),
        stage=finding.position.stage if finding else None,
        gravity=finding.gravity if finding else None,
        pipeline_changed=verdict.pipeline_changed,
        passes=verdict.passes,
        cached=verdict.cached,
        other_build=_other_build(verdict.on_rival),
        seconds={stage: round(spent, 4) for stage, spent in seconds.items()},
        shared_build=verdict.shared_build,
        tvm=tvm,
        model_sha256=digest,
        model_inputs={name: str(each) for name, each in inputs.items()},
        differences=list(finding.differences[:MOST_DIFFERENCES]) if finding else [],
        log=verdict.log,
        operators=list(case.operators or verdict.operators),
        provisional=model.has_changed(),
        closer_look=_took_a_closer_look(verdict),
        checked=round(verdict.checked, 4)
        * (verdict.status in (Status.PASSED, Status.INCONCLUSIVE)),
    )


def note_on_replaced(nodes: tuple[NodeName, ...]) -> str:
    """Says which nodes an opset conversion wrote another way, by operator."""
    groups = []
    for op in dict.fromkeys(node.op for node in nodes):
        labels = [node.label for node in nodes if node.op == op]
        more = f" and {len(labels) - _NAMED_NODES:,} more" if labels[_NAMED_NODES:] else ""
        groups.append(f"{op} {listed(labels[:_NAMED_NODES])}{more}")
    return f"the opset conversion replaced {count(len(nodes), 'node')}: {'; '.join(groups)}"


def with_faults(result: Result, model: Model, faults: "Faults", seconds: float) -> Result:
    """The first fault speaks for the case. Explaining them all took `seconds`."""
    entries = [_entry(model, each) for each in faults.diagnoses]
    lead, first = faults.diagnoses[0], entries[0]
    times = {"explain": round(seconds, 4), "total": round(result.seconds["total"] + seconds, 4)}
    result = structs.replace(
        result,
        status=first.status,
        message=first.message,
        notes=[*result.notes, *first.notes, *faults.notes],
        stage=first.stage,
        gravity=first.gravity,
        cause=first.cause,
        former_causes=first.former_causes,
        culprit=first.culprit,
        reproducer=first.reproducer,
        findings=entries,
        checked=round(faults.checked, 4),
        searched=faults.searched,
        seconds=result.seconds | times,
        unsupported_ops=list(lead.finding.unsupported_ops),
        differences=first.differences,
        log=lead.finding.log,
        reduction=lead.reduction,
        remedies=list(lead.remedies),
    )
    return broken(result, faults.bug) if faults.bug else result


def noting(result: Result, note: str) -> Result:
    return structs.replace(result, notes=[*result.notes, note])


def broken(result: Result, log: str) -> Result:
    """The result of a case in which our own code raised. What was found until then stays."""
    found = f" Before it, TVM gave {result.status}: {result.message}" if result.findings else ""
    return structs.replace(
        result,
        status=Status.PLUGIN_ERROR,
        message=f"{OUR_BUG}.{found}",
        log=log,
        stage=None,
        gravity=None,
        cause=None,
    )


def _other_build(there: OnRival | None) -> OtherBuild | None:
    if there is None:
        return None
    return OtherBuild(there.status, there.message, there.symptom.op if there.symptom else None)


def _took_a_closer_look(verdict: Verdict) -> bool:
    if (finding := verdict.finding) is None:
        return verdict.is_past_bound
    from pytest_tvm.models.compare import STORED_PRECISION, arrays_in, compare, is_coarse

    sample, first = finding.whole_sample, finding.whole.samples[0]
    if finding.hidden or finding.is_stale or sample.edge or (first.stored and not sample.stored):
        return True
    # The stored outputs could outvote the reference, and float16 was given more room.
    is_outvoted = sample.stored and compare(sample.stored, sample.expected, STORED_PRECISION)
    is_coarse_one = any(is_coarse(each.dtype) for each in arrays_in(sample.expected))
    return finding.status is Status.MISMATCH and bool(is_outvoted or is_coarse_one)


def _entry(model: Model, diagnosis: Diagnosis) -> Fault:
    finding, signature = diagnosis.finding, model.signature
    is_tuning = finding.trial.toolchain.steps.tunes and finding.position.stage == "compile"
    if not (is_tuning and finding.trial.shape_mode == "dynamic" and signature):
        return diagnosis.as_fault()
    message = (
        f"MetaSchedule cannot tune a model with symbolic dims ({', '.join(signature.dims)}). "
        f"Freeze them with shape_dict={finding.sample.shapes}. TVM said: {finding.message}"
    )
    return structs.replace(diagnosis.as_fault(), message=message)
