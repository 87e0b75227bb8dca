"""Cause ids, such as "resize-mismatch-315a9e". Baselines hold them, so they must not drift."""

import hashlib
from dataclasses import replace

from pytest_tvm.core.finding import Part
from pytest_tvm.core.result import Status
from pytest_tvm.core.symptom import DECLARED_SHAPE, Symptom
from pytest_tvm.core.text import slug
from pytest_tvm.diagnosis.location import Location, Method


def cause_id(name: str | None, ending: str) -> str:
    return f"{slug(name or '').lower()}-{ending}".lstrip("-")


def ending_for(symptom: Symptom, wrong_pass: str | None = None) -> str:
    """The status and a digest of how it fails."""
    return _ending(symptom.status, str(symptom.how or ""), symptom.op, symptom.traits, wrong_pass)


def shared_id(name: str, status: Status, text: str) -> str:
    """For a cause that is no single operator's."""
    return cause_id(name, _ending(status, text, None, (), None))


def own_cause(location: Location) -> str:
    """Named after the culprit."""
    diagnosis = location.diagnosis
    if diagnosis.finding.is_objection:
        return "pytest_tvm_compare-mismatch"
    if diagnosis.part is Part.LOCAL_FUNCTION:
        return shared_id("function", diagnosis.finding.status, "A call to a local function")
    symptom = diagnosis.finding.symptom
    return cause_id(diagnosis.culprit.op, ending_for(symptom, location.wrong_pass))


def other_ids(location: Location) -> list[str]:
    """Patterns for every other id under which a baseline may have this fault.

    A "*" stands for any operator, since earlier releases often named another.
    """
    seen, diagnosis = location.seen, location.diagnosis
    symptom, symptoms = seen.symptom, list(seen.former_symptoms)
    # 70f5ec0 counted the frames that unpack a C++ call's arguments.
    if symptom.raised and (unpacker := symptom.raised.unpacker):
        how = replace(symptom.raised, place=unpacker[0], words=unpacker[1])
        symptoms.append(replace(symptom, how=how))
    # RPC hides the signal, the kernel and the traceback, so a fault has another id on the host.
    host = seen.on_host.symptom if seen.on_host else None
    if host and host != symptom and (host.status, seen.position.stage) == (seen.status, "run"):
        symptoms.append(host)
    ids = [f"*{ending_for(each, location.wrong_pass)}" for each in symptoms]
    if symptom.how == DECLARED_SHAPE:  # 5c7d92b named a later node that repeats the wrong shape
        ids += [cause_id(each.op, ending_for(each, location.wrong_pass)) for each in symptoms]
    ending = ending_for(symptom, location.wrong_pass)
    if diagnosis.part is not Part.NODE or location.method is Method.UNFINISHED:
        ids.append(f"*{ending}")
    elif location.method is Method.CUT and diagnosis.finding.symptom == symptom:
        # 70f5ec0 took the operator that raised, or cut less far, and could make up dims.
        is_any = symptom.op or location.smallest.trial.shape_mode == "dynamic"
        ids += [f"*{ending}"] if is_any else [ending, cause_id(location.coarse_op, ending)]
    return [*ids, own_cause(location)]


def _ending(status: Status, *facts: object) -> str:
    return f"{status}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:6]}"
