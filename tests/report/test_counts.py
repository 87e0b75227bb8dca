"""The page's counts mean what they say."""

import re

from sample_reports import case, mismatch, report, unsupported

from pytest_tvm.core.result import Culprit, Fault, GeneratedGraphs, Status
from pytest_tvm.report.causes import group_by_cause, rank_missing_operators
from pytest_tvm.report.html import render_html
from pytest_tvm.report.markdown import render_summary


def test_a_model_is_freed_only_if_it_has_no_other_fault():
    loop = Fault(status=Status.UNSUPPORTED, cause="unsupported:Loop", culprit=Culprit("Loop"))
    cases = [
        unsupported("alone", "Loop"),
        unsupported("another operator", "Loop", "Scan"),
        unsupported("behind", "Loop", findings=[loop, Fault(status=Status.CRASH, cause="c")]),
        unsupported("beside", "Loop"),
        mismatch("beside", shape_mode="dynamic"),
    ]
    first = rank_missing_operators(cases)[0]
    assert (first.op, len(first.models), first.sole_blocker_of) == ("Loop", 4, 1)
    assert [cause.frees for cause in group_by_cause(cases)] == [1, 0, 0]


def test_a_cause_counts_under_each_of_its_operators(tmp_path):
    ops = {"ReduceMax": 1, "ReduceMin": 1}
    graphs = [mismatch(f"generated::{op}", cause="shared", culprit=Culprit(op)) for op in ops]
    own = [mismatch(dims=op, cause="shared", culprit=Culprit(op)) for op in ops]
    whole = report(*graphs, *own, case(), generated=GeneratedGraphs(operators=ops | {"Add": 1}))
    page = render_html(whole, tmp_path)
    for name in ("generated", "models"):
        section = page.partition(f'<section id="{name}"')[2].partition("</section>")[0]
        assert re.findall(r'href="#cause-shared">(\w+)', section) == list(ops)
    assert "ReduceMax, ReduceMin" in page.partition('id="cause-shared"')[2]
    assert "in `ReduceMax`, `ReduceMin`" in render_summary(whole)
