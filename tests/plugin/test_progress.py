"""What the user is told while a case is at work."""

import json
import os
import pty
import subprocess
import sys

import pytest
from harness_kit import RELU, UNSUPPORTED

SEES_THE_JOURNAL = """
import shutil
from pytest_tvm.diagnosis.search import FaultSearch

run = FaultSearch.run
def pytest_configure():
    def copying(*args):
        shutil.copy("tvm-results/cases.jsonl", "before-locating.jsonl")
        return run(*args)
    FaultSearch.run = copying

def pytest_unconfigure():
    FaultSearch.run = run
"""
SLOW_PASS = "import time\ndef dawdle(mod):\n    time.sleep({})\n    return mod"


def test_the_cure_is_printed_and_journalled_before_the_fault_is_located(project):
    project.add("a.onnx", UNSUPPORTED)
    project.pytester.makeconftest(SEES_THE_JOURNAL)
    result = project.run()
    result.stderr.fnmatch_lines(["*a.onnx*: unsupported*", "*: runs with --tvm-rewrite=expand*"])
    last = json.loads((project.path / "before-locating.jsonl").read_text().splitlines()[-1])
    assert [each["name"] for each in last["remedies"]] == ["expand"]
    assert (last["provisional"], last["cause"]) == (True, None)


def test_a_log_hears_of_a_passing_case_that_takes_long(project, monkeypatch):
    monkeypatch.setattr("pytest_tvm.plugin.progress.SECONDS_IN_LOG", 0.5)
    project.add("a.onnx", RELU)
    project.pytester.makepyfile(slow=SLOW_PASS.format(1.5))
    result = project.run("--tvm-pipeline=slow:dawdle")
    result.assert_outcomes(passed=1)
    result.stderr.fnmatch_lines(["  zoo/a.onnx::*: compiling (* s) "])


@pytest.mark.slow
def test_a_terminal_gets_one_line_that_is_drawn_again_and_then_erased(project):
    project.add("[red]a.onnx", RELU)
    project.pytester.makepyfile(slow=SLOW_PASS.format(5))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pytest", "--tvm-models=zoo", "--tvm-pipeline=slow:dawdle"]
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "160"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=variables):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert shown.count(b"compiling") >= 2
    assert b"[red]a.onnx" in shown
    assert shown.endswith(b"\x1b[2K")
