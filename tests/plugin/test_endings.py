"""However a test or a run ends, report.json agrees with pytest's counts and exit status."""

import pytest
from harness_kit import RELU, model_text

from pytest_tvm.cli import main
from pytest_tvm.core.result import Status

OWN_TESTS = f"""
import pytest

MODEL = {model_text(RELU)!r}
pytestmark = pytest.mark.tvm(models="zoo/a.onnx")
attempts = []

@pytest.fixture
def fails_before():
    raise OSError("no database")

@pytest.fixture
def fails_after():
    yield
    raise OSError("cannot clean up")

def test_fine(tvm_case):
    tvm_case.run().assert_ok()

def test_setup(tvm_case, fails_before):
    pass

def test_teardown(tvm_case, fails_after):
    tvm_case.run()

def test_assert(tvm_case):
    assert tvm_case.run().actual == {{}}, "my own rule"

def test_check(tvm_check):
    tvm_check(MODEL)
    raise ValueError("afterwards")

@pytest.mark.skip(reason="not today")
def test_skip(tvm_case):
    pass

@pytest.mark.flaky(reruns=1)
def test_flaky(tvm_check):
    tvm_check(MODEL)
    attempts.append(1)
    assert len(attempts) > 1, "only at first"
"""
#: Does something in the middle of b.onnx, the second of three cases.
MIDWAY = """
import os, shutil, time, pytest
attempts = []

def pytest_collection_modifyitems(items):
    items[1].add_marker(pytest.mark.{mark})

@pytest.hookimpl(tryfirst=True)
def pytest_runtest_{phase}(item):
    if "b.onnx" in item.nodeid:
        attempts.append(1)
        {action}
"""


def shown_as(status):
    return "red" if Status(status).is_red else "skipped" if Status(status).is_skip else "passed"


def assert_agreement(project, result, exit_status, *, complete):
    report, counts = project.report(), result.parseoutcomes()
    kinds = [shown_as(case["status"]) for case in report["cases"]]
    assert {kind: kinds.count(kind) for kind in ("passed", "skipped", "red")} == {
        "passed": counts.get("passed", 0),
        "skipped": counts.get("skipped", 0),
        "red": counts.get("failed", 0) + counts.get("errors", 0),
    }
    assert sum(len(case["failed_attempts"]) for case in report["cases"]) == counts.get("rerun", 0)
    assert (result.ret, report["runs"][0]["complete"]) == (exit_status, complete)
    summary = (project.path / "tvm-results/summary.md").read_text(encoding="utf-8")
    assert summary.startswith("## ❌") == ("red" in kinds)
    is_clean = complete and exit_status == 0 and "rerun" not in counts
    assert summary.startswith("## ✅") == is_clean


def midway(project, action, phase="call", mark="tvm"):
    for name in "abc":
        project.add(f"{name}.onnx", RELU)
    project.pytester.makeconftest(MIDWAY.format(action=action, phase=phase, mark=mark))


def second(project):
    return project.cases().get("zoo/b.onnx::opset18-static", {})


@pytest.mark.parametrize(
    ("how", "options", "status", "exit_status", "complete"),
    [
        (["pass"], [], "passed", 0, True),
        (["assert False"], [], "invalid-model", 1, True),
        (["assert False", "setup"], [], "invalid-model", 1, True),
        (["assert False"], ["-x"], "invalid-model", 1, False),
        (["assert False"], ["--reruns=2"], "invalid-model", 1, True),
        (["assert len(attempts) > 1"], ["--reruns=2"], "passed", 0, True),
        (["pass", "call", "skip"], [], "skipped", 0, True),
        pytest.param(
            ["time.sleep(600)", "call", "timeout(3)"],
            [],
            "timeout",
            1,
            True,
            marks=pytest.mark.lengthy,
        ),
        (["raise KeyboardInterrupt"], [], None, 2, False),
        (["pytest.exit('enough', returncode=0)"], [], None, 0, False),
    ],
)
def test_a_zoo_run(project, how, options, status, exit_status, complete):
    midway(project, *how)
    result = project.run(*options, "--tb=native", no_reraise_ctrlc=True)
    assert second(project).get("status") == status
    assert_agreement(project, result, exit_status, complete=complete)


@pytest.mark.parametrize(("restarts", "complete"), [(5, True), (0, False)])
@pytest.mark.slow
def test_a_case_that_kills_its_xdist_worker_fails_once(project, monkeypatch, restarts, complete):
    midway(project, "os._exit(1)", "setup" if complete else "call")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    by_module = ["-p", "xdist.plugin", "-p", "pytest_tvm.plugin.entry"]
    options = ["-n1", f"--max-worker-restart={restarts}", "--tvm-update-baseline"]
    result = project.run(*by_module, *options, "--tvm-baseline=known.toml", own_process=True)
    assert (second(project)["status"], result.parseoutcomes()["failed"]) == ("crash", 1)
    assert_agreement(project, result, 1, complete=complete)
    baseline = (project.path / "known.toml").read_text()
    assert ("a.onnx" in baseline, "b.onnx" in baseline) == (True, False)


def test_whatever_ends_a_test_of_the_users_shows_in_every_report(project, capsys):
    project.add("a.onnx", RELU)
    project.pytester.makepyfile(test_own=OWN_TESTS)
    result = project.pytest("--tvm-baseline=known.toml", "--tvm-update-baseline")

    assert result.parseoutcomes() == dict(passed=3, failed=2, errors=2, skipped=1, rerun=1)  # noqa: C408
    cases = {i.split("::test_")[1].partition("[")[0]: case for i, case in project.cases().items()}
    assert {name: shown_as(case["status"]) for name, case in cases.items()} == {
        **dict.fromkeys(["fine", "check::opset18-static", "flaky::opset18-static"], "passed"),
        **dict.fromkeys(["setup", "teardown", "assert", "check"], "red"),
        "skip": "skipped",
    }
    for name in ("summary.md", "report.html"):
        text = (project.path / "tvm-results" / name).read_text(encoding="utf-8")
        for words in (
            "no database",
            "cannot clean up",
            "my own rule",
            "afterwards",
            "only at first",
        ):
            assert words in text, name
    result.stdout.fnmatch_lines(["flaky: test_own.py::test_flaky*only at first*"])
    assert "invalid-model" not in (project.path / "known.toml").read_text()
    capsys.readouterr()
    main(["diff", "tvm-results", "tvm-results"])
    assert "Failed, then passed when run again (1)" in capsys.readouterr().out


@pytest.mark.parametrize(
    "action", ["shutil.copy('other', 'zoo/b.onnx')", "os.remove('zoo/b.onnx')"]
)
def test_a_model_that_changes_during_the_run_is_noticed(project, action):
    midway(project, action, "setup")
    project.add("other", RELU.replace("Relu", "Neg")).rename("other")
    result = project.run("--tvm-cache", "--tvm-baseline=known.toml", "--tvm-update-baseline")
    assert "replaced or removed during this run" in second(project)["message"]
    assert_agreement(project, result, 1, complete=True)
    assert "b.onnx" not in (project.path / "known.toml").read_text()
    assert len(list(project.path.glob(".pytest_cache/d/tvm/passes/*"))) == 2


def test_ctrl_c_during_an_update_costs_neither_reports_nor_baseline(project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    project.add("a.onnx", RELU)
    (project.path / "known.toml").write_text("format = 1\n")
    monkeypatch.setattr("tomlkit.parse", interrupt)
    result = project.run("--tvm-baseline=known.toml", "--tvm-update-baseline")
    assert (result.ret, list(project.statuses().values())) == (2, ["passed"])
    assert (project.path / "known.toml").read_text() == "format = 1\n"
