"""Runs through TVM's own RPC server and tracker."""

import contextlib
import re
import shutil
import socket
import struct
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from harness_kit import BATCHED_RELU, MISMATCH, RELU, ZOOS
from rpc_servers import HOST, free_port

from pytest_tvm.isolation.processes import kill_tree

SIGMOID = "(float[2] x) => (float[2] y) { y = Sigmoid (x) }"
BRIEF = ("--tvm-reduce=0", "--tvm-findings=1")
RPC_MAGIC = 0xFF271


def statuses(project):
    return [case["status"] for case in project.cases().values()]


def known_to_fail(project, status):
    """A baseline that spares the first case its reproducer, which would run its kernel again."""
    name = project.ids("--tvm-pipeline=bad_kernels:hangs")[0]
    line = f'[cases."{name}"]\n"0.1" = {{ status = "{status}" }}'
    (project.path / "known.toml").write_text(f"format = 1\n{line}\n")
    return "--tvm-baseline=known.toml"


def assert_stopped(result, project, reason, kept):
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines([reason])
    assert statuses(project) == kept
    assert not project.report()["runs"][0]["complete"]


def when_a_kernel_is_loaded(server, act):
    def is_asleep():
        with contextlib.suppress(psutil.Error, OSError):  # a child may end while it is read
            children = psutil.Process(server.pid).children()
            return any("sleep" in Path(f"/proc/{one.pid}/wchan").read_text() for one in children)
        return False

    def watch():
        for _ in range(1000):
            if is_asleep():
                return act()
            time.sleep(0.02)
        return None

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    return thread


@pytest.mark.lengthy
def test_a_zoo_runs_on_a_server_and_its_reproducer_does_too(project, servers, monkeypatch):
    server = servers.start(key="hush")
    project.add("batched.onnx", BATCHED_RELU)
    project.add("pool.onnx", MISMATCH)
    for name in ("sequence_output", "shape_as_output"):
        shutil.copy(ZOOS / "corpus" / f"{name}.onnxtxt", project.zoo)
    address = f"{server.address}/hush"
    project.run(f"--tvm-device= {address.replace('rpc', 'RPC')}", "--tvm-cache", *BRIEF)
    cases = project.cases()
    assert {case["device"] for case in cases.values()} == {address}
    failure = cases.pop("zoo/pool.onnx::opset18-static")
    assert {case["status"] for case in cases.values()} == {"passed"}
    assert (failure["status"], failure["culprit"]["op"]) == ("mismatch", "MaxPool")
    assert failure["reduction"]["verified"] == "verified"
    assert any("host's own CPU" in note and "fails" in note for note in failure["notes"])
    assert not [path for path in server.folder.rglob("*") if path.is_file()]
    assert not list(project.path.glob(".pytest_cache/d/tvm/passes/*"))

    folder = project.path / "tvm-results" / failure["reproducer"]
    issue = (folder / "ISSUE.md").read_text()
    assert "call_main(session" in issue
    assert not [word for word in (HOST, f":{server.port}", "hush", "pytest_tvm.") if word in issue]
    server.kill()
    monkeypatch.setenv("PYTEST_TVM_DEVICE_WAIT", "0.5")
    assert project.pytester.run(sys.executable, folder / "repro.py").ret == 125


@pytest.mark.lengthy
def test_a_tracker_hands_out_a_server_that_can_be_timed(project, servers):
    pytest.importorskip("tornado")
    tracker = servers.start(is_tracker=True)
    servers.start(tracker=tracker.port, key="board")
    project.add("relu.onnx", RELU)
    option = f"--tvm-device=tracker://{HOST}:{tracker.port}/"
    project.run(f"{option}board", "--tvm-measure").assert_outcomes(passed=1)
    [case] = project.cases().values()
    assert case["latency"]["tvm_ms"] > 0
    project.run(f"{option}bored").stderr.fnmatch_lines(["*no free server with the key 'bored'*"])


@pytest.mark.lengthy
def test_a_crash_is_that_cases_failure_and_the_run_goes_on(project, servers):
    server = servers.start()
    project.add("a.onnx", SIGMOID)
    project.add("b.onnx", RELU)
    project.run(server.option, "--tvm-pipeline=bad_kernels:crashes", *BRIEF)
    crash, other = project.cases().values()
    assert (crash["status"], other["status"]) == ("crash", "passed")
    assert (crash["culprit"]["op"], crash["reduction"]["verified"]) == ("Sigmoid", "verified")
    assert not [path for path in server.folder.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_a_crash_that_ends_the_server_is_kept_and_stops_the_run(project, servers):
    server = servers.start(restarts=False)
    project.add("a.onnx", SIGMOID)
    project.add("b.onnx", RELU)
    result = project.run(server.option, "--tvm-pipeline=bad_kernels:crashes", *BRIEF)
    assert_stopped(result, project, "*stopped serving after a crash*", ["crash"])


@pytest.mark.slow
def test_a_hang_is_that_cases_failure_and_frees_the_device(project, servers):
    project.add("a.onnx", SIGMOID)
    project.add("b.onnx", RELU)
    known = known_to_fail(project, "timeout")
    options = "--tvm-pipeline=bad_kernels:hangs", "--tvm-timeout=3", known
    project.run(servers.start().option, *options, *BRIEF)
    hang, other = project.cases().values()
    assert (hang["status"], other["status"]) == ("timeout", "passed")
    assert hang["message"] == "over 3 s (--tvm-timeout) while running"


@pytest.mark.lengthy
@pytest.mark.parametrize("comes_back", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_server_that_is_killed_inside_a_kernel_is_not_tvms_fault(project, servers, comes_back):
    server = servers.start()
    project.add("a.onnx", RELU)
    project.add("b.onnx", SIGMOID)

    def kill():
        server.kill()
        if comes_back:
            server.wait_for_its_port()
            servers.start(port=server.port)

    killer = when_a_kernel_is_loaded(server, kill)
    result = project.run(server.option, "--tvm-pipeline=bad_kernels:dawdles")
    killer.join()
    assert not psutil.pid_exists(server.pid)
    if comes_back:
        result.assert_outcomes(passed=2)
    else:
        assert_stopped(result, project, "The device * cannot be reached within 3 s*", ["passed"])


def test_a_server_that_cannot_have_its_port_is_an_error_and_no_hang(servers):
    with socket.create_server((HOST, 0)) as held, pytest.raises(AssertionError, match="bind"):
        servers.start(port=held.getsockname()[1])


@pytest.mark.slow
def test_the_server_of_the_docs_serves_and_listens_on_loopback_only(project):
    page = (Path(__file__).parents[3] / "docs" / "devices.md").read_text(encoding="utf-8")
    assert re.search(r"pip install .*cloudpickle", page)
    port = free_port()
    words = re.search(r"python (-m tvm.exec.rpc_server[^;`\n]*)", page)[1].split()
    assert f"--host={HOST}" in words
    project.add("relu.onnx", RELU)
    words += [f"--port={port}", f"--port-end={port + 1}"]
    with psutil.Popen([sys.executable, *words]) as server:
        try:
            for _ in range(600):
                links = [c for each in server.children() for c in each.net_connections()]
                if listening := [c.laddr for c in links if c.status == psutil.CONN_LISTEN]:
                    break
                time.sleep(0.1)
            assert listening == [(HOST, port)]
            project.run(f"--tvm-device=rpc://{HOST}:{port}").assert_outcomes(passed=1)
        finally:
            kill_tree(server.pid)


@pytest.mark.lengthy
def test_a_device_that_cannot_serve_stops_the_run_before_any_case(project, servers):
    project.add("relu.onnx", RELU)

    def assert_refused(reason, *options):
        result = project.run(*options)
        assert result.ret == pytest.ExitCode.USAGE_ERROR
        result.stderr.fnmatch_lines([reason])

    assert_refused("*nothing listens there*=none*", f"--tvm-device=rpc://{HOST}:{free_port()}")
    assert_refused("*wants another key*", servers.start(key="other").option)
    assert_refused("*disk is probably full*", servers.start(file_limit=4096).option)
    server = servers.start()
    assert_refused("*--tvm-cc: there is no program 'nocc'*", server.option, "--tvm-cc=nocc")
    assert_refused("*trivial model fails*false cannot link*", server.option, "--tvm-cc=false")
    avr = "--tvm-target=llvm -mtriple=sparc64-unknown-linux-gnu"
    assert_refused("*apt install g++-sparc64-linux-gnu*--tvm-cc*", server.option, avr)
    with socket.create_connection((HOST, server.port)) as another_client:
        another_client.sendall(struct.pack("<ii", RPC_MAGIC, 7) + b"client:")
        assert_refused("*busy with another client*", server.option)


def test_a_server_without_the_targets_device_skips_its_cases(project, servers):
    project.add("relu.onnx", RELU)
    project.run(servers.start().option, "--tvm-target=metal")
    [case] = project.cases().values()
    assert case["status"] == "skipped"
    assert "no metal device" in case["message"]
