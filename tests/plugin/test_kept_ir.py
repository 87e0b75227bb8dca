"""The IR and the inputs of cases that TVM passes, and of those that a user's own check rejects."""

import numpy as np
import onnx
from harness_kit import BATCHED_RELU, RELU

from pytest_tvm.cli import main

OWN_TESTS = """
import numpy as np, pytest

pytestmark = pytest.mark.tvm(models="zoo", shape_modes=["static"])
FEEDS = [{"x": [[1, 2, 3]]}, {"x": [[4, 5, -6]]}]

def test_outputs(tvm_case):
    runs = tvm_case.run(FEEDS).runs
    assert [run.inputs["x"].tolist() for run in runs] == [each["x"] for each in FEEDS]
    assert all(np.array_equal(run.actual["y"], run.expected["y"]) for run in runs)
    np.testing.assert_array_less(0, runs[1].actual["y"], "must be positive")

def test_something_else(tvm_case):
    assert tvm_case.run(FEEDS).notes == ["none such"]
"""


def test_passing_cases_keep_their_ir_until_the_next_run(project):
    project.add("relu.onnx", RELU)
    project.run("--tvm-cache")
    project.run("--tvm-cache", "--tvm-dump-ir").assert_outcomes(passed=1)
    assert main(["merge", "all", "tvm-results"]) == 0
    for out in ("tvm-results", "all"):
        [case] = project.cases(out).values()
        files = {f.name: f.read_text() for f in (project.path / out / case["ir"]).iterdir()}
        assert files.keys() == {"imported.py", "lowered.py", "lowered-tir.py"}
        assert "R.nn.relu" in files["imported.py"]
    project.run("--tvm-cache")
    assert not (project.path / "tvm-results" / "ir").exists()


def test_an_own_check_of_the_outputs_is_a_mismatch_that_no_baseline_accepts(project):
    project.add("relu.onnx", BATCHED_RELU)
    project.pytester.makepyfile(test_own=OWN_TESTS)
    result = project.pytest("--tvm-baseline=known.toml", "--tvm-update-baseline")
    result.assert_outcomes(failed=2)
    rejected, other = project.cases().values()
    assert (rejected["status"], other["status"]) == ("mismatch", "invalid-model")
    assert rejected["message"].startswith("your own check in test_outputs[")
    assert "(test_own.py:10)" in rejected["message"]
    assert "must be positive" in rejected["message"]
    assert "mismatch" not in (project.path / "known.toml").read_text()
    folder = project.path / "tvm-results" / rejected["reproducer"]
    result.stdout.fnmatch_lines([f"*its IR are in tvm-results/{rejected['reproducer']}/"])
    assert "R.nn.relu" in (folder / "ir" / "imported.py").read_text()
    second = onnx.load_tensor(folder / "test_data_set_1" / "input_0.pb")
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(second), [[4, 5, -6]])


def test_a_later_fault_keeps_its_values_and_stays_if_its_script_shows_nothing(project, monkeypatch):
    monkeypatch.setattr("pytest_tvm.reproducer.folder.render_script", lambda *_, **__: ("", []))
    project.add(
        "m.onnx",
        """(float[1,1,3,3] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 1.6, 1.6}> {
            a = Celu (x)  y = Resize (a, "", s) }""",
    )
    project.run("--tvm-reduce=0").stdout.fnmatch_lines(["2. mismatch *", "   at [[]*TVM *"])
    [case] = project.cases().values()
    later = case["findings"][1]
    assert later["reduction"]["verified"] == "not verified"
    assert "https://github.com/apache/tvm/issues/19570" in " ".join(later["notes"])
    page = (project.path / "tvm-results" / "report.html").read_text(encoding="utf-8")
    assert f"<td>{later['differences'][0]['worst'][0]['actual']}" in page
    assert {place["file"].split("/")[1] for place in later["source"]} == {"frontend", "transform"}
    ir = project.path / "tvm-results" / case["reproducer"] / "ir" / "imported.py"
    assert "def main(x: R.Tensor((1, 1, 3, 3)" in ir.read_text()
