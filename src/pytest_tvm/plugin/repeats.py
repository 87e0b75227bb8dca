"""Hundreds of generated graphs may fail for one cause. The terminal shows one of them."""

import contextlib
from collections.abc import Iterator

import pytest

from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.result import Report
from pytest_tvm.report.generated import generated_causes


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
