"""Which models a run has not checked, and whether that makes it red."""

from collections import defaultdict

from pytest_tvm.core.result import Report, Result
from pytest_tvm.core.text import count, printable, shorten
from pytest_tvm.report.generated import own_cases

_LISTED = 15


def unchecked_models(report: Report) -> list[Result]:
    """A case of each model whose cases were all skipped, and not all with an excuse."""
    models: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for case in own_cases(report):
        # The models that one test hands to tvm_check share a name.
        models[case.model, case.model_sha256, case.tvm].append(case)
    return [
        next(case for case in cases if not case.excused)
        for cases in models.values()
        if all(case.status.is_skip for case in cases) and not all(case.excused for case in cases)
    ]


def coverage_complaint(report: Report, *, needs_a_case: bool) -> str | None:
    """Why a run is red for what it did not check.

    With `needs_a_case`, as for a zoo, it is also red if every case was skipped with an excuse.
    """
    graphs, cases = report.generated, report.cases
    has_checked = any(not case.status.is_skip for case in cases) or bool(
        graphs and (graphs.passed or graphs.compiled or graphs.unchanged)
    )
    lines = []
    if needs_a_case and cases and not has_checked:
        lines.append(f"Every selected case was skipped, so nothing was checked. {_why(cases[0])}")
    if unchecked := unchecked_models(report):
        lines.append(f"No case was checked of {count(len(unchecked), 'model')}:")
        lines += [f"  {_why(case)}" for case in unchecked[:_LISTED]]
        lines += [f"  and {len(unchecked) - _LISTED:,} more"] if unchecked[_LISTED:] else []
        lines.append(
            'If that is meant, say so: with skip = "the reason" in your tvm-zoo.toml, with a '
            "skip mark, or with --tvm-baseline=FILE --tvm-update-baseline."
        )
    return "\n".join(lines) or None


def _why(case: Result) -> str:
    return printable(f"{case.id} is {case.status}: {shorten(case.message, 300)}")
