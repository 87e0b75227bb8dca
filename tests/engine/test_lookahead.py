"""The next cases are checked on spare cores, and nobody can tell but by the time."""

import json
import threading
from dataclasses import replace
from unittest import mock

import psutil
import pytest
from harness_kit import BATCHED_RELU, IMPORT_ERROR, RELU, UNSUPPORTED

from pytest_tvm.core.trial import store
from pytest_tvm.engine.ahead import Ahead
from pytest_tvm.isolation.client import Worker
from pytest_tvm.isolation.pool import Pool

CELU_AND_MORE = "(float[2,3] x) => (float[2,3] y) { a = Neg (x)  y = Celu (a) }"


@pytest.fixture
def two_cores(monkeypatch):
    """Gives the labels of the cases that spare threads have prepared."""
    ahead, run = [], Worker.run

    def noting(worker, job, *rest):
        is_spare = threading.current_thread() is not threading.main_thread()
        ahead.extend([job.case.label] if is_spare and type(job).__name__ == "Prepare" else [])
        return run(worker, job, *rest)

    monkeypatch.setattr(Worker, "run", noting)
    monkeypatch.setattr("pytest_tvm.isolation.machine.usable_cores", lambda: 2)
    return ahead


@pytest.fixture
def far_ahead(project, two_cores, monkeypatch):
    """Call it to have one spare core finish all that it is offered before each case's turn."""
    take = Ahead.take

    def once_the_spare_is_done(self, case):
        self._pool.tell("")  # which starts the spare
        for series in self._series.values():
            series.task.future.result(300)
        return take(self, case)

    def begin():
        monkeypatch.setattr("pytest_tvm.isolation.pool.SECONDS_BEFORE_SPARES", 0)
        monkeypatch.setattr(Ahead, "take", once_the_spare_is_done)
        return two_cores

    return begin


@pytest.mark.lengthy
def test_cases_that_are_checked_ahead_end_as_they_otherwise_do(project, far_ahead):
    project.add("a.onnx", BATCHED_RELU)
    project.add("b.onnx", UNSUPPORTED)
    project.add("c.onnx", CELU_AND_MORE)
    project.add("d.onnx", "(int64[2] x) => (int64[2] y) <int64 z = {0}> { y = Div (x, z) }")
    options = ["--tvm-opsets=native,17", "-v"]
    alone = project.run(*options, "--tvm-out=alone")
    children, ahead = set(psutil.Process().children()), far_ahead()
    together = project.run(*options)

    def essence(out):
        fields = "status", "cause", "shapes", "remedies", "reproducer", "shared_build"
        return {name: [case[each] for each in fields] for name, case in project.cases(out).items()}

    def endings(run):
        return [line.split()[0] for line in run.outlines if line.startswith("zoo/")]

    assert essence("tvm-results") == essence("alone")
    assert {"passed", "unsupported", "no-reference"} <= {*project.statuses().values()}
    assert endings(together) == endings(alone)
    assert {*ahead} == {f"zoo/{name}.onnx" for name in "abcd"}
    [record] = project.path.glob("tvm-results/repro/*/reproducer.json")
    assert json.loads(record.read_text())["original"]["path"] == "zoo/b.onnx"
    assert set(psutil.Process().children()) == children


def test_a_case_whose_turn_never_comes_leaves_nothing(project, far_ahead):
    project.add("a.onnx", UNSUPPORTED)
    project.add("b.onnx", IMPORT_ERROR)
    ahead = far_ahead()
    result = project.run("-x")
    assert ahead == ["zoo/b.onnx"]
    assert list(project.statuses().values()) == ["unsupported"]
    assert len(list(project.path.glob("tvm-results/repro/*"))) == 1
    assert "b.onnx" not in result.stderr.str()


@pytest.mark.parametrize("whose", ["inputs", "compare", "pipeline"])
def test_nothing_of_the_users_runs_early(project, two_cores, monkeypatch, whose):
    offers = []
    monkeypatch.setattr(Pool, "offer", lambda self, task, **_: offers.append(task))
    project.add("a.onnx", RELU)
    project.add("b.onnx", RELU)
    project.pytester.makepyfile(mine="def same(mod): return mod")
    if whose != "pipeline":
        project.pytester.makeconftest(f"def pytest_tvm_{whose}(): pass")
    project.run(*["--tvm-pipeline=mine:same"] * (whose == "pipeline")).assert_outcomes(passed=2)
    assert not offers
    project.run("--noconftest").assert_outcomes(passed=2)
    assert len(offers) == 1


@pytest.mark.slow
def test_a_build_runs_equal_inputs_once_wherever_they_are_stored(lab, tmp_path):
    from pytest_tvm.backends.builds import Build  # it imports TVM

    trial, build = lab.check(BATCHED_RELU).trial, Build(source=None, program=mock.Mock())
    build.program.watched.return_value = None, None
    for folder in ("one", "other"):
        build.run(replace(trial, data=store(trial.data.value, tmp_path / folder)), 0)
    assert build.program.watched.call_count == 1
