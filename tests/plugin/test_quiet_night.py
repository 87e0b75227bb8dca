"""A night without news still says which models run, which need a rewrite, and which are blocked."""

import re

import pytest
from harness_kit import RELU, UNSUPPORTED

from pytest_tvm.adapt.remedies import Remedies

BASELINE, UPDATE = ("--tvm-baseline=baseline.toml", "--tvm-findings=1"), "--tvm-update-baseline"
BLOCKED = "(float[2,2] x) => (float y) { y = Det (x) }"
CELU = "zoo/celu.onnx::opset18-static"


@pytest.mark.lengthy
def test_an_update_adds_the_workaround_and_a_quiet_night_has_it_for_nothing(project, monkeypatch):
    for name, graph in {"relu": RELU, "celu": UNSUPPORTED, "det": BLOCKED}.items():
        project.add(f"{name}.onnx", graph)
    path = project.path / "baseline.toml"
    project.run(*BASELINE, UPDATE, "--tvm-reduce=0")
    without = path.read_text()

    assert project.run(*BASELINE, UPDATE).ret == 0
    [found] = project.cases()[CELU]["remedies"]
    recorded = path.read_text()
    assert re.subn(r", works_with = {[^}]*}", "", recorded) == (without, 1)
    for options in ([], ["--tvm-reduce=0"]):
        project.run(*BASELINE, UPDATE, "-k", "celu", *options)
        assert path.read_text() == recorded

    monkeypatch.delattr(Remedies, "search")
    night = project.run(*BASELINE)
    night.assert_outcomes(passed=1, xfailed=2)
    night.stdout.fnmatch_lines(["models: 1 passing, 1 passing after a rewrite, 1 failing"])
    assert project.cases()[CELU]["remedies"] == [found | {"recorded": True, "lines": ""}]
    summary, page = (
        (project.path / "tvm-results" / name).read_text("utf-8")
        for name in ("summary.md", "report.html")
    )
    told = ["as they are", "relu.onnx", "after a rewrite", found["command"], "Blocked", "det.onnx"]
    assert re.search(".*".join(map(re.escape, told)), summary, re.DOTALL)
    assert "1 passing after a rewrite" in page
    assert found["command"] in page.partition('id="workarounds"')[2].partition("</section>")[0]
