"""The corpus and the exports on each kind of device, held to their results on the host."""

import json
import shutil
import subprocess
import sys

import pytest
from harness_kit import ZOOS, pinned_results
from rpc_servers import HOST, Servers

#: model: its status under qemu, where that is not the host's
ON_AARCH64 = {}


@pytest.fixture
def run(project):
    def run(zoo, *args):
        shutil.copytree(ZOOS / zoo, zoo, dirs_exist_ok=True)
        project.pytest(f"--tvm-models={zoo}", "--tvm-findings=1", "--tb=no", "-rN", *args)
        assert all(each["complete"] for each in project.report()["runs"])
        return project.cases()

    return run


@pytest.fixture
def servers(tmp_path_factory):
    servers = Servers(tmp_path_factory.mktemp("servers"))
    yield servers
    servers.close()


def unlike_the_host(cases):
    expected, unlike = json.loads((ZOOS / "corpus.json").read_text()), {}
    for case in cases.values():
        known = expected[case["model"].removeprefix("corpus/")]
        right = [known[case["shape_mode"]][case["tvm"][:4]], *known.get("also_right", [])]
        if case["status"] not in right:
            unlike[case["id"]] = case
    assert len(cases) >= len(expected)
    return unlike


def test_the_corpus_through_a_server(run, servers):
    cases = run("corpus", servers.start().option, "--tvm-reduce=0")
    assert {name: case["status"] for name, case in unlike_the_host(cases).items()} == {}


def test_the_corpus_through_a_tracker_with_two_workers(run, servers):
    pytest.importorskip("tornado")
    tracker = servers.start(is_tracker=True)
    servers.start(tracker=tracker.port, key="board")
    device = f"--tvm-device=tracker://{HOST}:{tracker.port}/board"
    cases = run("corpus", device, "--tvm-reduce=0", "-n2")
    assert {name: case["status"] for name, case in unlike_the_host(cases).items()} == {}


def test_the_exports_compile_for_gpus_or_show_why_not_without_one(run, project):
    targets = ["--tvm-target=cuda", "--tvm-target=opencl"]
    cases = run("exports", "--tvm-device=none", *targets, "--tvm-shape-modes=static", "-n2")
    for name, case in cases.items():
        if case["status"] != "compiled":
            assert case["reduction"]["verified"] == "verified", name
    folders = {case["reproducer"] for case in cases.values() if case["status"] == "compile-error"}
    for folder in folders:
        script = project.path / "tvm-results" / folder / "repro.py"
        assert subprocess.run([sys.executable, script], check=False).returncode == 1


def test_qemu_runs_the_corpus(run):
    unlike = unlike_the_host(run("corpus", "--tvm-device=qemu", "-n2"))
    assert {case["model"]: case["status"] for case in unlike.values()} == ON_AARCH64
    for name, case in unlike.items():
        assert not case["cause"] or case["reduction"]["verified"] == "verified", name


def test_qemu_runs_the_exports_that_pass_on_the_host(run, project):
    pinned = project.cases(pinned_results("exports", project.path))
    passing = [name for name, case in pinned.items() if case["status"] == "passed"]
    run("exports", "--tvm-device=qemu", "-n2", *passing)
    assert project.statuses() == dict.fromkeys(passing, "passed")
