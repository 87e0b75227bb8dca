"""Whatever stops a run, its finished cases can be reported and the baseline is whole."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest
from harness_kit import RELU, UNSUPPORTED
from zoo.kit import pack

from pytest_tvm.cli import main
from pytest_tvm.core.outdir import OutDir

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals, pipes and rlimits")

FIRST = "zoo/a.onnx::opset18-static"
BASELINE = 'format = 1\n\n[cases."kept"]\n"0.1" = { status = "crash" }\n'
UPDATING = ("--tvm-baseline=baseline.toml", "--tvm-update-baseline")
# Tells the test that TVM's process is in the middle of a case, and stays there.
STALL = """
import time
from pathlib import Path

def forever(module):
    Path("stalled").touch()
    time.sleep(600)
"""
# Only the workers may import TVM and onnxruntime.
NOTE_IMPORTS = """
import sys
from pathlib import Path

def pytest_unconfigure():
    Path("imported").write_text(" ".join({"tvm", "onnxruntime", "onnx"} & sys.modules.keys()))
"""
FILL_DISK = """
import resource
from pathlib import Path

def pytest_runtest_setup(item):
    if "b.onnx" in item.nodeid:
        room = Path("tvm-results/cases.jsonl").stat().st_size + 100
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
"""
# Stalls once the failure is known, where it is explained.
STALL_AFTERWARDS = """
import time
from pathlib import Path
from pytest_tvm.diagnosis.explain import Explainer

def explain(*arguments, **options):
    Path("stalled").touch()
    time.sleep(600)

Explainer.find_cause = explain
"""


@pytest.fixture
def start(project, tmp_path):
    """Starts pytest on two models, where an earlier run has left its results."""
    project.add("a.onnx", RELU)
    project.add("b.onnx", RELU)
    (project.path / "baseline.toml").write_text(BASELINE)
    earlier = OutDir(project.path / "tvm-results", os.urandom(8).hex())
    earlier.begin()
    for name in ("report.json", "repro/stale/repro.py"):
        earlier.write(name, b"stale")
    earlier.end()
    (earlier.path / "mine.txt").touch()

    with contextlib.ExitStack() as stack:

        def start(*arguments):
            process = subprocess.Popen(
                [sys.executable, "-m", "pytest", "--tvm-models=zoo", *arguments],
                env=os.environ | {"TMPDIR": str(tmp_path)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
                # A job in the background inherits an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def wait_for_the_stall(project, process):
    while not (project.path / "stalled").exists():
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.05)
            pytest.fail(process.stdout.read())


def stop_in_the_second_case(project, start, how, meanwhile=lambda children: None):
    """Gives pytest's exit status, once no process of the run is left."""
    (project.path / "stall.py").write_text(STALL)
    (project.zoo / "tvm-zoo.toml").write_text('[models."b.onnx"]\npipelines = ["stall:forever"]')
    pack(project.zoo / "c.zip", {"c.onnx": (project.zoo / "a.onnx").read_bytes()})
    process = start(*UPDATING)
    wait_for_the_stall(project, process)
    children = psutil.Process(process.pid).children(recursive=True)
    assert children
    meanwhile(children)
    os.killpg(process.pid, how)
    process.wait(120)
    for _ in range(600):
        children = [child for child in psutil.wait_procs(children, 0.1)[1] if is_alive(child)]
        if not children:
            return process.returncode
    for child in children:
        child.kill()
    pytest.fail(f"left behind: {children}")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_reports_the_first_case(project, out):
    assert project.statuses(out) == {FIRST: "passed"}
    assert "stopped early" in (project.path / out / "summary.md").read_text(encoding="utf-8")
    assert not (project.path / "tvm-results/repro").exists()
    assert (project.path / "tvm-results/mine.txt").exists()


@pytest.mark.lengthy
def test_a_second_run_is_refused_and_ctrl_c_ends_the_first_which_never_imported_tvm(project, start):
    def second_run(_):
        result = project.run()
        assert result.ret == pytest.ExitCode.USAGE_ERROR
        result.stderr.fnmatch_lines(["*Another run is writing*--tvm-out*"])

    project.pytester.makeconftest(NOTE_IMPORTS)
    status = stop_in_the_second_case(project, start, signal.SIGINT, second_run)
    assert (project.path / "imported").read_text() == "onnx"
    assert status == pytest.ExitCode.INTERRUPTED
    assert_reports_the_first_case(project, "tvm-results")
    baseline = (project.path / "baseline.toml").read_text()
    assert BASELINE.removeprefix("format = 1\n") in baseline
    assert FIRST in baseline


@pytest.mark.slow
def test_kill_9_of_pytest_and_the_host(project, start, tmp_path, monkeypatch):
    def kill_the_host(children):
        assert project.run("--collect-only").ret == 0
        assert list(tmp_path.rglob("c.onnx"))  # a living run's files stay
        host = children[0]
        [run] = set(host.parents()) & set(psutil.Process().children())  # never another's process
        run.suspend()
        host.kill()

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert stop_in_the_second_case(project, start, signal.SIGKILL, kill_the_host) == -signal.SIGKILL
    assert project.run("--collect-only").ret == 0
    assert not list(tmp_path.glob("pytest-tvm-*"))
    assert main(["merge", "merged", "tvm-results"]) == 1
    assert_reports_the_first_case(project, "merged")
    assert (project.path / "baseline.toml").read_text() == BASELINE


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_stop_signal_leaves_the_reports_and_no_unpacked_archive(project, start, tmp_path, name):
    how = signal.Signals[name]
    assert stop_in_the_second_case(project, start, how) == -how
    assert not list(tmp_path.glob("pytest-tvm-*"))
    assert_reports_the_first_case(project, "tvm-results")
    assert FIRST in (project.path / "baseline.toml").read_text()


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_failure_is_printed_and_stored_before_it_is_explained(project, start, how):
    project.add("a.onnx", UNSUPPORTED)
    project.pytester.makeconftest(STALL_AFTERWARDS)
    process = start(*UPDATING)
    wait_for_the_stall(project, process)
    process.send_signal(how)
    assert f"{FIRST}: unsupported: TVM has no converter" in process.communicate()[0]
    assert main(["merge", "merged", "tvm-results"]) == 1
    assert project.statuses("merged") == {FIRST: "unsupported"}
    assert FIRST not in (project.path / "baseline.toml").read_text()


@pytest.mark.slow
def test_a_full_disk(project, start):
    project.pytester.makeconftest(FILL_DISK)
    (project.path / "baseline.toml").write_text(baseline := BASELINE + "# padding\n" * 1000)
    process = start(*UPDATING)
    output = process.communicate()[0].splitlines()
    pytest.LineMatcher(output).fnmatch_lines(
        [
            "Results could not be stored as they finished: *File too large*",
            "The reports could not be written: *",
            "To report the stored cases: pytest-tvm merge OUT tvm-results",
            "The baseline was not updated: *File too large*",
        ]
    )
    assert process.returncode == 1
    assert main(["merge", "merged", "tvm-results"]) == 1
    assert_reports_the_first_case(project, "merged")
    assert (project.path / "baseline.toml").read_text() == baseline
