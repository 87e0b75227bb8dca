"""Printing each failure once, and one of the hundreds of generated graphs that share a cause."""

import contextlib
from collections.abc import Iterator

import pytest

from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.result import Report
from pytest_tvm.report.generated import generated_causes


def sum_up_in_a_line(call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    """On CI, pytest's short summary repeats a failure's message, which here is its whole text."""
    error, crash = call.excinfo and call.excinfo.value, getattr(report.longrepr, "reprcrash", None)
    if crash and isinstance(error, pytest.fail.Exception) and not error.pytrace:
        crash.message = crash.message.partition("\n")[0]


@contextlib.contextmanager
def without_repeats(terminal: pytest.TerminalReporter, report: Report | None) -> Iterator[None]:
    """While pytest prints the failures. Its closing line counts them all again."""
    if not (report and report.generated):
        yield
        return
    causes = [cause for cause in generated_causes(report) if not cause.is_known]
    places = {cause.example.id: place for place, cause in reversed(list(enumerate(causes)))}
    # Such as a graph whose xdist worker died before it had a result.
    listed = {case.id for case in report.cases}
    whole = {kind: found for kind, found in terminal.stats.items() if kind in ("failed", "error")}
    for kind, reports in whole.items():
        shown = [
            each
            for each in reports
            if not is_generated(each.nodeid) or each.nodeid in places or each.nodeid not in listed
        ]
        terminal.stats[kind] = sorted(shown, key=lambda each: places.get(each.nodeid, -1))
    try:
        yield
    finally:
        terminal.stats.update(whole)
