"""Cause ids, such as "resize-mismatch-315a9e". Baselines hold them, so they must not drift."""

import hashlib

from pytest_tvm.core.finding import Symptom
from pytest_tvm.core.text import slug


def ending_for(symptom: Symptom, wrong_pass: str | None = None) -> str:
    """The status and a digest of how it fails."""
    facts = repr((symptom.detail, symptom.op, symptom.traits, wrong_pass))
    return f"{symptom.status}-{hashlib.sha256(facts.encode()).hexdigest()[:6]}"


def cause_id(op: str | None, ending: str) -> str:
    return f"{slug(op or '').lower()}-{ending}".lstrip("-")


def under_any_operator(ending: str) -> str:
    """A pattern for `Result.former_causes`."""
    return f"*{ending}"
