"""Telling when a pass rests on a tolerance that came with a download."""

from collections.abc import Callable
from dataclasses import replace

from pytest_tvm.core.case import Case
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import Verdict


def held_to(trial: Trial, case: Case) -> Trial:
    """The trial with a case's tolerances."""
    return replace(trial, tolerance=case.tolerance, output_tolerances=case.output_tolerances)


def noting_downloaded_tolerance(
    case: Case, verdict: Verdict, check: Callable[[Case], Verdict]
) -> Verdict:
    """Checks a pass again with the user's own tolerances, and adds a note if that is no pass."""
    if case.own_tolerances is None or verdict.status is not Status.PASSED:
        return verdict
    whole, by_output = case.own_tolerances
    without = check(
        replace(case, tolerance=whole, output_tolerances=by_output, own_tolerances=None)
    )
    if without.status is Status.PASSED:
        return verdict
    needed = [f"{case.tolerance:g}"] if case.tolerance not in (None, whole) else []
    needed += [
        f"{share:g} for {name}"
        for name, share in case.output_tolerances.items()
        if share != by_output.get(name)
    ]
    reason = without.message.partition("\n")[0]
    return verdict.noting(
        f"this pass needs the tolerance in the downloaded tvm-zoo.toml ({', '.join(needed)}). "
        f"Without it: {without.status}: {reason}"
    )
