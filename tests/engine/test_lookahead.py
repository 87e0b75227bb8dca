"""The next case is prepared by a second worker."""

import time
from dataclasses import replace
from unittest import mock

import psutil
import pytest
from harness_kit import BATCHED_RELU, UNSUPPORTED

from pytest_tvm.core.trial import store
from pytest_tvm.isolation.client import Worker
from pytest_tvm.isolation.pool import Pool


def test_cases_that_are_prepared_ahead_end_as_they_otherwise_do(project, monkeypatch):
    project.add("a.onnx", BATCHED_RELU)
    project.add("b.onnx", UNSUPPORTED)
    project.add("c.onnx", "(int64[2] x) => (int64[2] y) <int64 z = {0}> { y = Div (x, z) }")
    project.add("d.onnx", BATCHED_RELU)
    options = ["--tvm-opsets=native,9", "--tvm-reduce=0"]
    project.run(*options, "--tvm-out=alone")
    children, prepared_by, run = set(psutil.Process().children()), [], Worker.run

    def noting(worker, job, *rest):
        prepared_by.extend([worker] * (type(job).__name__ == "Prepare"))
        return run(worker, job, *rest)

    monkeypatch.setattr(Worker, "run", noting)
    start = Pool.start

    def once_a_spare_is_ready(pool, work):
        while not (future := start(pool, work)):
            time.sleep(0.02)
        return future

    monkeypatch.setattr(Pool, "start", once_a_spare_is_ready)
    monkeypatch.setattr("pytest_tvm.isolation.pool.SECONDS_BEFORE_SPARES", 0)
    monkeypatch.setattr("pytest_tvm.isolation.machine.usable_cores", lambda: 2)
    project.run(*options)

    def essence(out):
        return {i: (c["status"], c["cause"], c["shapes"]) for i, c in project.cases(out).items()}

    assert essence("tvm-results") == essence("alone")
    assert {"passed", "unsupported", "unconvertible", "no-reference"} <= {
        *project.statuses().values()
    }
    assert prepared_by.count(project.worker) == 1 < len(prepared_by)
    assert set(psutil.Process().children()) == children


@pytest.mark.slow
def test_a_build_runs_equal_inputs_once_wherever_they_are_stored(lab, tmp_path):
    from pytest_tvm.backends.builds import Build  # it imports TVM

    trial, build = lab.check(BATCHED_RELU).trial, Build(source=None, program=mock.Mock())
    build.program.watched.return_value = None, None
    for folder in ("one", "other"):
        build.run(replace(trial, data=store(trial.data.value, tmp_path / folder)), 0)
    assert build.program.watched.call_count == 1
