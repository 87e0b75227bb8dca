"""Filling in the fields that a stored file lacks, from the sentences that its release wrote.

This is the one place that reads our own text. Its patterns describe files that exist already, so
they do not follow today's wording.
"""

import re
from typing import TypeVar

from msgspec import structs

from pytest_tvm.core.result import Fault, Gravity, Report, Result, Status

_Failure = TypeVar("_Failure", Result, Fault)

_STAGES = {"importing": "import", "compiling": "compile", "running": "run", "comparing": "compare"}
_NAN_NOTE = "only the handling of NaN differs"
_UNTIMED = "not timed: "
_STATED_LIMIT = re.compile(
    r"NotImplementedError\b|(?:ValueError|AssertionError|OpAttribute\w+): .*?(?i:"
    r"\b(?:not (?:yet |currently )?support|(?:is|are|currently) unsupported|only\b.*\bsupport"
    r"|support(?:s|ed) only|requires a statically|must be a constant|must be \w+ for relax"
    r"|cannot handle))"
)


def upgraded(report: Report) -> Report:
    """The report with today's fields. Whatever it holds already stays as it is."""
    return structs.replace(report, cases=list(map(_case, report.cases)))


def stage_in(status: Status, message: str) -> str | None:
    """The stage of a fault that was stored without one. None if nothing tells it."""
    by_status = {
        Status.UNSUPPORTED: "import",
        Status.IMPORT_ERROR: "import",
        Status.COMPILE_ERROR: "compile",
        Status.RUNTIME_ERROR: "run",
        Status.MISMATCH: "compare",
    }
    said = re.search(rf" while ({'|'.join(_STAGES)})", message)
    return by_status.get(status, _STAGES[said[1]] if said and status.is_fault else None)


def _case(case: Result) -> Result:
    untimed = (note.removeprefix(_UNTIMED) for note in case.notes if note.startswith(_UNTIMED))
    was = (line for line in case.moved if line.startswith("it was "))
    return structs.replace(
        _failure(case),
        findings=list(map(_failure, case.findings)),
        untimed=case.untimed or next(untimed, ""),
        was=case.was or next(was, ""),
    )


def _failure(failure: _Failure) -> _Failure:
    status, gravity = failure.status, Gravity.of(failure.status)
    if failure.gravity or not (stage := stage_in(status, failure.message)):
        return failure
    if status is Status.MISMATCH and _NAN_NOTE in failure.notes:
        gravity = Gravity.NAN_ONLY
    elif status is Status.IMPORT_ERROR and _STATED_LIMIT.match(failure.message):
        gravity = Gravity.STATED_LIMIT
    return structs.replace(failure, stage=stage, gravity=gravity)
