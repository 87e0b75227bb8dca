"""Holding a case to how it ends on the other build of TVM, in the words of a baseline."""

import itertools

from msgspec import structs

from pytest_tvm.core.result import BaselineVerdict, Fault, OtherBuild, Result, Status
from pytest_tvm.core.text import shorten


def held_to_other_build(result: Result, recorded: Result | None) -> Result:
    """`recorded` is the result as a baseline judges it, which may accept a regression."""
    there = result.other_build
    if there is None:
        is_accepted = recorded and recorded.baseline == "known"
        return recorded if recorded and is_accepted else result
    accepted = [each.baseline == "known" for each in recorded.findings] if recorded else []
    findings = [
        structs.replace(each, baseline="known" if is_known else each.baseline or "new")
        for each, is_known in itertools.zip_longest(result.findings, accepted)
    ]
    verdict = _verdict(result, there, findings)
    if recorded and recorded.baseline == "known":
        verdict = "known"
    if verdict in (None, "known"):
        return structs.replace(result, baseline=verdict, findings=findings)
    outcome = f"the other build gives {there.outcome}"
    was = ": ".join(filter(None, [outcome, shorten(there.message, 200)]))
    return structs.replace(result, baseline=verdict, findings=findings, moved=[was], was=was)


def _verdict(result: Result, there: OtherBuild, findings: list[Fault]) -> BaselineVerdict | None:
    if result.status.is_green:
        return "fixed" if there.status.is_fault else None
    if result.status.is_skip:
        return "changed" if there.status is Status.PASSED else None
    is_known = findings and all(each.baseline == "known" for each in findings)
    if is_known and result.status.is_fault and not result.provisional:
        return "known"
    return "changed" if there.status.is_fault else "new"
