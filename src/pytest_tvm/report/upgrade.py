"""Filling in the fields that a stored file lacks, from the sentences that its release wrote.

This is the one place that reads our own text. Its patterns describe files that exist already, so
they do not follow today's wording.
"""

import re
from typing import TypeVar

from msgspec import structs

from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.result import Fault, Gravity, Report, Result, Status, Way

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


def way_in(status: Status, message: str) -> Way | None:
    """Of a fault that was stored without one: the exception's class, which starts the message."""
    is_raised = status in (Status.IMPORT_ERROR, Status.COMPILE_ERROR, Status.RUNTIME_ERROR)
    named = re.match(r"(\w+)(: |$)", message)
    return Way(named[1]) if is_raised and named else None


def error_in(message: str) -> float | None:
    """How far off a mismatch's first output was."""
    stated = re.search(r"differ, error (\d+(\.\d+)?(e[-+]\d+)?) \(", message)
    return float(stated[1]) if stated else None


def shows_in_a_run(cause: str) -> bool:
    """Whether the status in a cause's id is one that compiling alone cannot show."""
    return any(f"-{status}-" in f"-{cause}" for status in Status if status.needs_a_run())


def _with_way(fault: Fault) -> Fault:
    return structs.replace(fault, way=fault.way or way_in(fault.status, fault.message))


def _case(case: Result) -> Result:
    untimed = (note.removeprefix(_UNTIMED) for note in case.notes if note.startswith(_UNTIMED))
    was = (line for line in case.moved if line.startswith("it was "))
    # In a hunt, two ValueErrors in one operator must stay two.
    findings = case.findings if is_generated(case.model) else map(_with_way, case.findings)
    return structs.replace(
        _failure(case),
        findings=list(map(_failure, findings)),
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
