import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from harness_kit import CRASH, RELU, Lab

from pytest_tvm.core.errors import PluginError
from pytest_tvm.core.jobs import Job
from pytest_tvm.isolation import client

SIGMOID = "(float[3] x) => (float[3] y) { y = Sigmoid (x) }"


@pytest.mark.parametrize(
    ("pipeline", "limits", "status", "message"),
    [
        ("segfaults", {}, "crash", "SIGSEGV while compiling, in pass Segfaults"),
        ("divides_by_zero", {}, "crash", "SIGFPE while compiling, in pass DividesByZero"),
        ("hangs", {"timeout": 2}, "timeout", "over 2 s (--tvm-timeout) while compiling"),
        ("hoards", {"memory": 0.8}, "out-of-memory", "over 0.8 GB (--tvm-memory) while compiling"),
    ],
)
def test_a_death_costs_one_case(lab, pipeline, limits, status, message):
    settings = {"pipeline": f"faulty_passes:{pipeline}"}
    verdict = lab.check(SIGMOID, **settings, **limits)
    assert verdict.status == status
    assert verdict.message.startswith(message)
    assert verdict.seconds["import"] > 0
    assert lab.check(RELU, **settings).status == "passed"


def test_a_crash_in_a_kernel_names_it_and_keeps_native_stderr(lab):
    verdict = lab.check(CRASH)
    assert verdict.message.startswith("SIGSEGV while running take")
    assert "Segfault" in verdict.finding.log


def test_a_limit_that_onnxruntime_breaks_is_not_charged_to_tvm(lab):
    graph = """(float[1] x) => (float[1] y) <int64[1] n = {500000000}> {
        e = Expand (x, n)  s = Sin (e)  y = ReduceSum (s) }"""
    verdict = lab.check(graph, memory=0.6)
    assert (verdict.status, verdict.message) == (
        "no-reference",
        "over 0.6 GB (--tvm-memory) in onnxruntime",
    )


@pytest.mark.lengthy
def test_a_case_that_crashes_and_is_reduced_is_prepared_once(project):
    """The stored inputs are ruined by the first compile, so preparing again would fail."""
    project.add("m.onnx", "(float[3] x) => (float[3] y) { a = Neg (x)  y = Sigmoid (a) }")
    np.savez(project.zoo / "test_data_0.npz", x=np.array([1, 2, 3], "f"))
    project.pytester.makepyfile(
        mine=f"""
        import os, pathlib, faulty_passes

        def crash(module):
            with open("workers.txt", "a") as file:
                print(os.getpid(), file=file)
            pathlib.Path({str(project.zoo)!r}, "test_data_0.npz").write_text("not to be read again")
            return faulty_passes.segfaults(module)
        """
    )
    shutil.copy(Path(__file__).parents[1] / "faulty_passes.py", project.path)
    project.run("--tvm-pipeline=mine:crash").assert_outcomes(failed=1)
    [case] = project.cases().values()
    assert (case["status"], case["reduction"]["nodes_after"]) == ("crash", 1)
    assert not any(remedy["helps"] for remedy in case["remedies"])
    assert len(set((project.path / "workers.txt").read_text().split())) > 4


def test_what_one_case_leaves_behind_cannot_fail_the_next(lab):
    cases = [lab.case(RELU, pipeline="faulty_passes:poisons_the_next") for _ in range(2)]
    lab.worker.retire()
    first, second = map(lab.check, cases)
    assert (first.status, second.status) == ("passed", "passed")
    assert "passed twice alone" in second.notes[0]


def test_a_bug_in_a_job_shows_as_a_bug_in_the_plugin(lab):
    with pytest.raises(PluginError, match="no handler"):
        lab.judge.ask(Job())


@pytest.mark.slow
def test_workers_can_be_spawned_where_forking_is_unsafe(monkeypatch, tmp_path):
    monkeypatch.setattr(client, "START_METHOD", "spawn")
    worker = client.Worker(Path(__file__).parents[1], threads=1)
    try:
        verdict = Lab(worker, tmp_path).check(SIGMOID, pipeline="faulty_passes:segfaults")
        assert verdict.finding.seen_in.pass_name == "Segfaults"
    finally:
        worker.close()


HANGS_HOLDING_THE_GIL = """
import ctypes, os

def hang(module):
    with open("started", "w") as fifo:
        fifo.write(str(os.getpid()))
    ctypes.PyDLL(None).sleep(3600)
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_pytest_leaves_no_child_even_in_native_code(project, how):
    project.add("m.onnx", RELU)
    (project.path / "stuck.py").write_text(HANGS_HOLDING_THE_GIL)
    os.mkfifo(project.path / "started")
    command = [sys.executable, "-m", "pytest", "--tvm-models=zoo", "--tvm-pipeline=stuck:hang"]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        stuck = int((project.path / "started").read_text())
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(how)
    assert stuck in [child.pid for child in children]
    _, alive = psutil.wait_procs(children, timeout=10)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.lengthy
@pytest.mark.skipif(client.START_METHOD != "fork", reason="elsewhere each host imports TVM")
def test_a_further_host_is_a_fork_that_outlives_the_first(tmp_path):
    first = client.Worker(tmp_path, threads=2)
    further = client.Worker(tmp_path, threads=1, like=first)
    before = set(psutil.Process().children())
    try:
        first.start()
        assert further.environment == first.environment
        [interpreter] = set(psutil.Process().children()) - before
        started = interpreter.children(recursive=True)
        first.close()  # as after pytest-timeout
        assert Lab(further, tmp_path).check(RELU).status == "passed"
        further.close()
        assert Lab(further, tmp_path).check(RELU).status == "passed"
    finally:
        first.close()
        further.close()
    _, alive = psutil.wait_procs(started, timeout=1)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
