"""Real times: noise must raise no alarm, and a real slowdown must."""

import contextlib
import itertools
import json
import runpy
from pathlib import Path

from harness_kit import RELU
from rpc_servers import Servers

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "latency.py"))
JOB_LOG = """
import json, os, time
from pytest_tvm.isolation.client import Worker

awaited = Worker._await_response

def logged(self, job, progress):
    began = time.monotonic()
    reply = awaited(self, job, progress)
    with open("jobs", "a") as log:
        print(json.dumps([os.getpid(), type(job).__name__, began, time.monotonic()]), file=log)
    return reply

Worker._await_response = logged
"""


def test_unchanged_runs_raise_no_alarm_and_leave_the_baseline(tmp_path):
    assert BENCHMARK["noise"](tmp_path, 20) == 0


def test_twice_as_slow_is_caught_with_its_kernel(tmp_path):
    assert min(BENCHMARK["slowdown"](tmp_path, 10).values()) >= 9


def test_no_other_worker_has_a_job_during_a_measurement(project):
    for number in range(6):
        project.add(f"{number}.onnx", RELU.replace("3", str(number + 3)))
    project.pytester.makeconftest(JOB_LOG)
    project.run("--tvm-measure", "-n2", own_process=True).assert_outcomes(passed=6)
    jobs = list(map(json.loads, (project.path / "jobs").read_text().splitlines()))
    measurements = [job for job in jobs if job[1] == "Measure"]
    assert (len(measurements), len({job[0] for job in measurements})) == (6, 2)
    for one, other in itertools.product(measurements, jobs):
        assert one is other or other[3] <= one[2] or one[3] <= other[2]


def test_a_remote_device_is_timed_by_its_own_clock_and_held_to_the_baseline(project, tmp_path):
    project.zoo.rmdir()
    BENCHMARK["write_zoo"](project.path, ["convnet"])
    options = ("--tvm-measure", *BENCHMARK["HELD"])
    with contextlib.closing(Servers(tmp_path)) as servers:
        project.run(*options, servers.start().option, "--tvm-update-baseline")
        [case] = project.cases().values()
        assert case["notes"] == [
            "TVM was timed on the device with its own threads, onnxruntime here"
        ]
        (project.path / "regressed").touch()
        project.run(*options, servers.start().option)
    assert list(project.statuses().values()) == ["slower"]
