from datetime import datetime

import pytest
from sample_reports import case, report

from pytest_tvm.core.result import BaselineUsed, Run
from pytest_tvm.report.html import render_html
from pytest_tvm.report.markdown import render_summary
from pytest_tvm.report.provenance import describe_runs

BASELINE = BaselineUsed("ci/baseline.toml", "ab" * 32)


def run(started=None, baseline=None):
    started = started and datetime.fromisoformat(f"2026-03-{started}")
    return Run(environment={}, started=started, baseline=baseline)


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        ([run("01T04:00+02:00")], "Run on 2026-03-01 02:00 UTC, without a baseline."),
        ([run("01T02:00Z", BASELINE)] * 2, "UTC, against ci/baseline.toml (sha256 abababab)."),
        ([run("01T02:00Z", BaselineUsed("b.toml", ""))], "against b.toml (not yet written)."),
        (
            [run("09T02:00Z", BASELINE), run("01T02:00Z")],
            "between 2026-03-01 02:00 UTC and 2026-03-09 02:00 UTC, "
            "against ci/baseline.toml (sha256 abababab) and without a baseline.",
        ),
        ([run("01T02:00Z"), run()], "The date of 1 of the 2 merged runs is unknown."),
        (
            [run("01T02:00Z", BaselineUsed(f"{n}.toml", "")) for n in range(9)],
            "against 9 different baselines.",
        ),
    ],
)
def test_runs_are_described(runs, text):
    assert describe_runs(runs).endswith(text)


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([run("01T02:00Z", BASELINE)], ["2026-03-01 02:00 UTC", "ci/baseline.toml"]),
        ([run()], ["date and the baseline of this run are unknown"]),
        ([], ["date and the baseline of this run are unknown"]),
    ],
)
def test_the_page_and_the_summary_both_say_it(tmp_path, runs, words):
    made = report(case(), runs=runs)
    for text in (render_html(made, tmp_path), render_summary(made)):
        assert all(word in text for word in words)


def test_the_name_of_a_baseline_stays_text(tmp_path):
    made = report(case(), runs=[run("01T02:00Z", BaselineUsed("<img>.toml", ""))])
    assert "&lt;img&gt;.toml" in render_html(made, tmp_path)
    assert "`<img>.toml`" in render_summary(made)
