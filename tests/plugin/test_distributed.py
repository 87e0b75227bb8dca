"""However a run is spread, its results are the same."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from harness_kit import BATCHED_RELU, RELU, UNSUPPORTED

from pytest_tvm.cli import main
from pytest_tvm.isolation.processes import kill_tree
from pytest_tvm.plugin.selection import share_out

SERVER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socketserver.execmodel = get_execmodel("thread")
listener = socketserver.bind_and_listen(("127.0.0.1", 0), socketserver.execmodel)
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener)
"""
BASELINE = """format = 1
[models."zoo/removed.onnx"]
"0.1" = { sha256 = "" }
[cases."zoo/removed.onnx::opset18-static"]
"0.1" = { status = "passed" }
[cases."zoo/known.onnx::opset18-static"]
"0.1" = { status = "unsupported" }
"""


def essence(project, out):
    """What must not depend on where the cases ran."""
    report, folder = project.report(out), project.path / out / "repro"
    keys = ("status", "cause", "reproducer", "reduction", "baseline")
    return {
        "cases": {case["id"]: [case[key] for key in keys] for case in report["cases"]},
        "gone": report["gone"],
        "files": sorted(path.relative_to(folder) for path in folder.rglob("*")),
        "scripts": [path.read_text(encoding="utf-8") for path in folder.glob("*/repro.py")],
    }


def junit_properties(path):
    return {
        case.get("classname"): {p.get("name"): p.get("value") for p in case.iter("property")}
        for case in ElementTree.parse(path).iter("testcase")
    }


@pytest.mark.slow
def test_every_way_to_spread_a_run_gives_the_same_results(project, tmp_path):
    project.add("known.onnx", UNSUPPORTED)
    project.add("new.onnx", UNSUPPORTED)
    project.add("relu.onnx", RELU)
    (project.path / "baseline.toml").write_text(BASELINE)

    def run(out, *arguments):
        outputs = [f"--tvm-out={out}", f"--junitxml={out}.xml"]
        result = project.run("--tvm-baseline=baseline.toml", "--tvm-reduce=0", *outputs, *arguments)
        result.stdout.fnmatch_lines(["gone: zoo/removed.onnx*", f"report: {out}*report.html"])
        assert result.ret == 1

    run("serial")
    expected = essence(project, "serial")
    new = project.cases("serial")["zoo/new.onnx::opset18-static"]
    assert [facts[-1] for facts in expected["cases"].values()] == ["known", "new", None]
    assert len(expected["scripts"]) == 1
    properties = junit_properties(project.path / "serial.xml")
    assert properties["zoo.new.onnx"] == {
        "tvm_status": "unsupported",
        "tvm_cause": new["cause"],
        "tvm_reproducer": f"repro/{new['cause']}",
    }

    run("local", "-n", "2")

    run("one", "--tvm-shard=1/2")
    run("two", "--tvm-shard=2/2")
    assert main(["merge", "merged", "one", "two"]) == 0

    shutil.copytree(project.zoo, tmp_path / "zoo")
    command = [sys.executable, "-c", SERVER]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            run("remote", "--dist=load", f"--tx=socket=127.0.0.1:{port}//chdir={tmp_path}")
        finally:
            kill_tree(server.pid)
    assert not (tmp_path / "remote").exists()

    for out in ("local", "merged", "remote"):
        assert essence(project, out) == expected, out
    for out in ("local", "remote"):
        assert junit_properties(project.path / f"{out}.xml") == properties, out


def test_shards_split_by_model_and_put_skipped_models_with_real_work(project):
    for name in ("a", "b", "skip"):
        project.add(f"{name}.onnx", BATCHED_RELU)
    (project.zoo / "tvm-zoo.toml").write_text('[models."skip*"]\nskip = true\nopsets = [13, 17]')
    assert project.ids("--tvm-shard=2/3") == [
        "zoo/b.onnx::opset18-static",
        "zoo/b.onnx::opset18-dynamic",
    ]


def test_what_costs_nothing_never_has_a_shard_to_itself():
    assert share_out({"a": 5, "b": 1, "skipped": 0}, 3) == {"a": 0, "b": 1, "skipped": 0}


def test_shares_are_even_and_do_not_depend_on_the_order():
    costs = {f"model{number}": 1 + number * 7 % 23 for number in range(100)}
    shares = share_out(costs, 7)
    loads = [sum(costs[name] for name in costs if shares[name] == shard) for shard in range(7)]
    assert max(loads) - min(loads) <= 1
    assert share_out(dict(reversed(costs.items())), 7) == shares


def test_an_idle_shard_is_green_and_counts_only_for_the_zoo_that_it_saw(project, capsys):
    project.add("a.onnx", RELU)
    assert project.run("--tvm-shard=2/2").ret == 0
    capsys.readouterr()
    assert main(["merge", "merged", "tvm-results"]) == 1
    [complaint] = capsys.readouterr().err.splitlines()
    assert "Shard 1/2 is missing" in complaint

    project.add("b.onnx", RELU)  # which belongs to the shard that has run already
    assert project.run("--tvm-shard=1/2", "--tvm-out=later").ret == 0
    assert main(["merge", "merged", "tvm-results", "later"]) == 1
    assert "differ in their zoo or options" in capsys.readouterr().err


@pytest.mark.slow
def test_a_remote_worker_without_the_zoo_says_where_it_looked(project, tmp_path):
    project.add("a.onnx", RELU)
    result = project.run("--dist=load", f"--tx=popen//chdir={tmp_path}")
    assert result.ret == 4
    result.stdout.fnmatch_lines(["*zoo does not exist*", "That is on a remote worker*chdir*"])
