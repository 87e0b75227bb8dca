import re

import pytest
import sample_reports as sample
from markdown_it import MarkdownIt
from sample_reports import case, mismatch, report

from pytest_tvm.core.result import Culprit
from pytest_tvm.report.markdown import render_summary


@pytest.mark.parametrize(
    ("run", "headline"),
    [
        (report(case()), "✅ pytest-tvm: No failures"),
        (report(mismatch(baseline="known")), "✅ pytest-tvm: No news: 1 known failure"),
        (report(case(baseline="fixed")), "✅ pytest-tvm: 1 fixed"),
        (report(mismatch(), case()), "❌ pytest-tvm: 1 failure"),
        (
            report(mismatch(baseline="known"), case(status="invalid-model")),
            "❌ pytest-tvm: 1 failure",
        ),
        (report(case(), gone=["b"]), "⚠️ pytest-tvm: 1 case no longer checked"),
        (report(case(), complete=False), "⚠️ pytest-tvm: No failures"),
        (
            report(case(status="skipped")),
            "⚠️ pytest-tvm: Every case was skipped; "
            "1 case not checked; 1 model with no checked case",
        ),
        (
            report(mismatch(), case(status="skipped", excused=True)),
            "❌ pytest-tvm: 1 failure; 1 case not checked",
        ),
        (report(), "⚠️ pytest-tvm: No case ran"),
    ],
)
def test_the_first_line_gives_the_verdict(run, headline):
    assert render_summary(run).splitlines()[0] == f"## {headline}"


def test_news_comes_first_and_says_what_moved(tmp_path):
    summary = render_summary(sample.nightly(tmp_path))
    assert re.findall(r"^(?:### |<details><summary>)([^<\n]*)", summary, re.MULTILINE) == [
        "New failures (2)",
        "Failing in a different way (1)",
        "Fixed (1)",
        "Lost coverage: passed before, skipped now (1)",
        "Lost coverage: passed before, gone now (1)",
        "Models with no checked case (2)",
        "Models",
        "Run as they are (3)",
        "Run after a rewrite (1)",
        "Blocked (3)",
        "Known failures: 1 cause",
        "Unsupported operators, by the models they block",
        "Versions",
    ]
    assert "moved: `this model file changed: its batch dim went from 1 to N`" in summary
    assert f"reproducer: `{sample.REPRODUCER}`" in summary
    assert "`Loop` blocks 2 models" in summary
    assert "(8 cached)" in summary
    assert "left out" not in summary


def test_an_interrupted_run_is_flagged():
    assert "The run stopped early" in render_summary(report(case(), complete=False))


def test_a_merged_report_names_the_tvm_version():
    summary = render_summary(report(case("a", tvm="0.26.0"), case("a", "crash", tvm="0.27.0")))
    assert "`a::opset17-static` on TVM `0.27.0`" in summary


def test_cases_with_one_cause_are_listed_once():
    summary = render_summary(report(*(mismatch(f"m{n}") for n in range(30))))
    assert summary.count("**mismatch**") == 1
    assert "25 more cases left out" in summary


def test_a_command_is_never_cut_short():
    assert "rerun" not in render_summary(report(mismatch(rerun="pytest " + "x" * 1000)))


def test_a_flood_of_every_kind_stays_under_the_limit_and_counts_what_is_left_out():
    wide = "\U0001f600" * 400
    kinds = [("unsupported", verdict) for verdict in ("new", "changed", "known", None)]
    kinds += [("passed", "fixed"), ("skipped", "changed")]
    cases = [
        case(
            f"{wide}{n}",
            status,
            baseline=verdict,
            message=wide,
            cause=str(n),
            culprit=Culprit(wide, wide, wide),
            moved=[wide] * 9,
            unsupported_ops=[f"{wide}{n}"],
        )
        for status, verdict in kinds
        for n in range(200)
    ]
    environment = {f"{wide}{n}": wide for n in range(200)}
    summary = render_summary(report(*cases, gone=[wide] * 200, environment=environment))
    assert len(summary.encode()) < 2**20
    lists = re.split(r"^(?:### Models\n\n)?(?:###|<details>)", summary, flags=re.MULTILINE)[1:]
    assert len(lists) == 10
    for text in lists:
        shown = len(re.findall(r"^- (?:\*\*|`)", text, re.MULTILINE))
        assert shown > 0
        assert f"- *{200 - shown} more" in text


def test_text_from_models_stays_inside_code_spans(tmp_path):
    summary = render_summary(sample.hostile(tmp_path))
    rendered = MarkdownIt().enable("table").render(summary)
    outside_code = re.sub(r"<code>[^<]*</code>", "", rendered)
    for piece in ("onerror", "heading", "link"):
        assert piece in rendered
        assert piece not in outside_code
    assert summary.replace("\n", "").isprintable()
