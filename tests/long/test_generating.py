"""What generated graphs find, at the size of a night's run."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PLANTED = "CumSum Trilu DepthToSpace Gelu Mod Neg Sigmoid Transpose Softmax Flatten".split()


def faults_in(project):
    return [fault for case in project.report()["cases"] for fault in case["findings"]]


def test_a_night_finds_many_causes_and_is_green_against_its_own_baseline(project):
    options = "--tvm-generate=800", "--tvm-seed=7", "--tvm-baseline=causes.toml", "-n2", "-q"
    project.pytest(*options, "--tvm-update-baseline")
    assert not {"plugin-error", "invalid-model"} & set(project.statuses().values())
    causes = {f["cause"]: f["status"] for f in faults_in(project) if f["status"] != "unsupported"}
    assert len(causes) >= 45
    assert list(causes.values()).count("mismatch") >= 8
    assert project.pytest(*options).ret == 0


def test_planted_faults_are_found(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE / "planted"), prepend=":")
    project.pytest("--tvm-generate=2000", "--tvm-reduce=0", "-n2", "-q", own_process=True)
    wrong = {
        f["culprit"]["op"] for f in faults_in(project) if f["status"] == "mismatch" and f["culprit"]
    }
    print("missed:", set(PLANTED) - wrong)
    assert len(wrong & set(PLANTED)) >= 9


def test_the_graphs_reach_most_lines_of_the_converters():
    output = subprocess.check_output(
        [sys.executable, HERE / "frontend_coverage.py", "5000"], text=True
    )
    print(summary := output.splitlines()[-1])
    assert float(summary.partition("%")[0]) >= 85
