"""A TVM that has renamed its private functions, reworded its errors, and broken one converter."""

import contextlib
import tomllib
from dataclasses import replace

import pytest
from harness_kit import TESTS, UNSUPPORTED
from tvm_copies import RENAMED, copy_of_tvm

from pytest_tvm.cli import main
from pytest_tvm.core.toolchain import Installation
from pytest_tvm.isolation.client import Worker

TOP_K = """(float[5] x, int64[1] k) => (float[?] y, int64[?] i) { y, i = TopK (x, k) }"""
#: The fault lies in an If's branch, and another lies behind it.
TWO_FAULTS = """(bool c, float[2,3] x, int64[1] a) => (float[?,?] y, int64[2] z) {
    y = If <then_branch = t () => (float[?,?] m) { m = ReduceMax (x, a) },
            else_branch = e () => (float[?,?] n) { n = Neg (x) }> (c)
    s = Shape (x)  z = Abs (s) }"""
BREAKS_TOP_K = {'raise ValueError("TopK k must be a constant")': "k.no_such_field"}
LOSES_THREADS = '\n__import__("tvm_ffi").remove_global_func("runtime.config_threadpool")\n'
WARNING = "so TVM is timed with all its threads. A newer"


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    folder = copy_of_tvm(tmp_path_factory.mktemp("tvm"), BREAKS_TOP_K | RENAMED, LOSES_THREADS)
    return Installation(path=(folder,))


@pytest.fixture(scope="module")
def nightly_worker(nightly):
    with contextlib.closing(Worker(TESTS, 1, nightly)) as worker:
        worker.start()
        yield worker


@pytest.mark.lengthy
def test_new_words_are_no_news_but_a_new_way_to_fail_is(project, nightly_worker, capsys):
    for name, graph in {"celu": UNSUPPORTED, "topk": TOP_K, "two": TWO_FAULTS}.items():
        project.add(f"{name}.onnx", graph)
    options = "--tvm-baseline=b.toml", "--tvm-reduce=0"
    first = project.run(*options, "--tvm-update-baseline", "--tvm-out=before")
    first.stdout.no_fnmatch_line("warning: *")
    before = project.cases("before")
    [line] = tomllib.loads((project.path / "b.toml").read_text())["cases"][
        "zoo/topk.onnx::opset18-static"
    ].values()
    assert line["ways"][line["cause"]]["error"] == "ValueError"

    project.worker = nightly_worker
    second = project.run(*options)
    second.assert_outcomes(failed=1, xfailed=2)
    assert sum(WARNING in each for each in second.outlines) == 1
    celu, top_k, two = project.cases().values()
    assert (celu["baseline"], celu["status"]) == ("known", "unsupported")
    assert (top_k["baseline"], top_k["findings"][0]["way"]["error"]) == (
        "changed",
        "AttributeError",
    )
    assert (two["baseline"], two["mended"]) == ("known", [])
    was, now = ([each["cause"] for each in case["findings"]] for case in (before[two["id"]], two))
    assert [each[:-7] for each in now] == ["reducemax-import-error", "shapeexpr-import-error"]
    assert not set(was) & set(now)

    capsys.readouterr()
    main(["diff", "before", "tvm-results"])
    changes = capsys.readouterr().out
    assert changes.startswith("Changed failures (1)\n  zoo/topk.onnx")
    assert "two.onnx" not in changes


@pytest.mark.lengthy
def test_adapt_still_cures_a_celu_and_warns_once(project, nightly_worker, capsys):
    project.add("celu.onnx", UNSUPPORTED)
    project.worker = nightly_worker
    assert main(["adapt", "zoo/celu.onnx", "-o", "cured.onnx"]) == 0
    out, err = capsys.readouterr()
    assert "expand" in out
    assert err.count(WARNING) == 1


@pytest.mark.lengthy
def test_a_pool_serves_two_builds_side_by_side(lab, nightly):
    usual = lab.case(TOP_K)
    other = replace(usual, toolchain=replace(usual.toolchain, tvm=nightly))
    with contextlib.closing(lab.pool):
        errors = [lab.check(case).finding.error for case in (usual, other, usual)]
    assert errors == ["ValueError", "AttributeError", "ValueError"]
    assert [WARNING in each for each in lab.engine.warnings] == [True]
