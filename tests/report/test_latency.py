"""Times in the terminal, the summary, the page and `diff`."""

import re

import pytest
import sample_reports as sample
from sample_reports import latency, report, timed

from pytest_tvm.report.diff import diff_reports
from pytest_tvm.report.html import render_html
from pytest_tvm.report.latency import build_plots, overview
from pytest_tvm.report.markdown import render_summary
from pytest_tvm.report.terminal import closing_lines


def views(cases, folder):
    whole = report(*cases)
    terminal = "\n".join(line for line, _ in closing_lines(whole))
    return terminal, render_summary(whole), render_html(whole, folder).replace("&#39;", "'")


def test_pipelines_stand_side_by_side_and_a_slower_model_first():
    plots = build_plots(
        [
            *(timed("a", "default", ms, 1, opset=n) for n, ms in ((13, 41), (17, 39), (21, 40))),
            timed("a", "fused", 20, 2),
            timed("b", "default", 2, 1, opset=13),
            timed("b", "default", 2, 1),
            timed("b", "default", 2.5, 1, opset=21, status="slower"),
            sample.case("c", "mismatch"),
        ]
    )
    assert [(p.model, [(b.label, b.latency.ratio) for b in p.bars]) for p in plots] == [
        ("b", [("default", 2.5)]),
        ("a", [("default", 40), ("fused", 10)]),
    ]
    assert overview(plots) == [
        "default takes 10.0 times onnxruntime's time (geometric mean, 2 models)",
        "fused takes 10.0 times onnxruntime's time, and 0.500 times default's, "
        "which is within the noise",
    ]


@pytest.mark.parametrize(
    ("beside_fused", "verdict"), [(0.0113, "The noise is larger"), (0.0199, "0.750× default")]
)
def test_a_cards_times_ratios_and_bars_agree(tmp_path, beside_fused, verdict):
    cases = [timed("a", "default", 0.0196, 0.0205), timed("a", "fused", 0.0147, beside_fused)]
    card = views(cases, tmp_path)[2].partition('class="times"')[2].partition("</section>")[0]
    widths, times, ratios = (
        list(map(float, re.findall(pattern, card)))
        for pattern in (r'width="([\d.]+)%', r">([\d.]+) ms<", r"<b>([\d.]+)×</b>")
    )
    assert times == [0.0196, 0.0205, 0.0147, beside_fused]
    assert widths == pytest.approx([100 * each / max(times) for each in times], abs=0.1)
    assert ratios == pytest.approx([times[0] / times[1], times[2] / times[3]], rel=0.01)
    assert verdict in card


def test_the_page_says_why_nothing_was_timed(tmp_path):
    page = views([sample.case(untimed="the measurement crashed")], tmp_path)[2]
    assert "1 case not timed: the measurement crashed" in page


def test_other_sizes_get_a_plot_of_their_own():
    cases = [timed("a", name, shapes={"x": [n, 3]}) for name, n in (("default", 1), ("fused", 8))]
    plots = build_plots(cases)
    assert [plot.details for plot in plots] == [["x:[1,3]"], ["x:[8,3]"]]
    assert [bar.against_default for plot in plots for bar in plot.bars] == [None, None]


def test_every_view_gives_the_times_and_says_what_they_cannot_tell(tmp_path):
    cases = [
        timed("a", "default", latency=latency(4.9, 0.34, doubt="the CPU went from A to B")),
        timed("b", "default", device="qemu"),
        sample.case("c", untimed="the measurement crashed"),
    ]
    for text in views(cases, tmp_path):
        assert "4.90 ms, 14.4 times onnxruntime's 0.340 ms" in text
        assert re.search("conv2d 70%.*matmul 30%", text)
        assert "default takes 14.4 times" in text
        assert "cannot tell whether 1 case got slower: the CPU went from A to B" in text
        assert "1 case not timed: the measurement crashed" in text
        assert "emulated" in text


def test_a_kernels_name_stays_text(tmp_path):
    hostile = latency(kernels=[(sample.HOSTILE, 1.0)], cpu=sample.HOSTILE, doubt=sample.HOSTILE)
    terminal, summary, page = views([timed("a", sample.HOSTILE, latency=hostile)], tmp_path)
    assert "\x1b" not in terminal
    assert "\n# heading" not in summary
    assert "<img" not in page


@pytest.mark.parametrize(
    ("before", "after", "heading"),
    [
        (("passed", 10), ("passed", 12), "No case changed."),
        (("passed", 10), ("passed", 20), "Slower or faster, but not measured again"),
        (("passed", 10), ("slower", 20), "Regressions"),
        (("slower", 20), ("slower", 20), "No case changed."),
        (("slower", 20), ("passed", 20), "No case changed."),  # it was accepted, not fixed
        (("slower", 20), ("mismatch", 20), "Regressions"),
    ],
)
def test_diff(before, after, heading):
    old, new = (report(timed("a", "default", ms, status=s)) for s, ms in (before, after))
    text, has_regressed = diff_reports(old, new)
    assert text.startswith(heading)
    assert has_regressed == (heading == "Regressions")
