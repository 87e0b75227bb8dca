"""What counts as slower, and what a baseline keeps, on given figures."""

import tomllib
from types import SimpleNamespace

import pytest
import sample_reports as sample
from harness_kit import case_at

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.known import Known
from pytest_tvm.core.latency import compare, grown_kernels
from pytest_tvm.core.result import Status
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.engine.latency import Timer
from pytest_tvm.report.baseline import read_baseline

latency = sample.latency
OLD = latency(10, 1).timing


@pytest.mark.parametrize(
    ("now", "change", "doubt"),
    [
        (latency(14, 1), None, ""),
        (latency(15, 1), "slower", ""),
        (latency(30, 3), None, ""),  # a slow night
        (latency(14, 0.7), "slower", ""),  # twice as slow on a fast night
        (latency(6, 1), "faster", ""),
        (latency(10, 2), None, ""),  # onnxruntime was disturbed
        (latency(10, 0.5), None, "onnxruntime got faster"),
        (latency(30, 1, cpu="6502"), "incomparable", "the CPU went from Z80 to 6502"),
        (latency(30, 1, threads=4), "incomparable", "the threads went from 1 to 4"),
        (latency(30, 1, workload="other"), "incomparable", "the model, its input sizes"),
        (latency(13, 0.5, onnxruntime="2.0"), "incomparable", "onnxruntime went from 1.24.1"),
        (latency(20, 1, onnxruntime="2.0"), "slower", ""),
    ],
)
def test_what_is_slower(now, change, doubt):
    found, why = compare(OLD, now.timing, 1.5)
    assert (found, why[: len(doubt) or None]) == (change, doubt)


def test_a_few_microseconds_are_no_slowdown():
    assert compare(latency(0.001, 0.004).timing, latency(0.004, 0.004).timing, 1.5) == (None, "")


@pytest.mark.parametrize(
    ("kernels", "named"),
    [
        ({"matmul": 0.65, "conv2d": 0.35}, ["matmul (4.3 times)"]),
        ({"conv2d": 0.7, "matmul": 0.3}, ["conv2d (2.0 times)", "matmul (2.0 times)"]),
        ({"pad": 0.5, "conv2d": 0.35, "matmul": 0.15}, ["pad (now 50% of the time)"]),
        ({}, []),
    ],
)
def test_the_kernels_that_grew_are_named_and_not_the_largest(kernels, named):
    assert grown_kernels(OLD, latency(20, 1, kernels.items()).timing) == named


def timed_by(times, toolchain=None):
    """The result and the jobs, where the first time is the baseline's."""
    answers, jobs = iter(times), []
    judge = SimpleNamespace(ask=lambda job: jobs.append(job) or latency(next(answers)))
    timer, trial = Timer(judge, keeps_tuning=False), SimpleNamespace(toolchain=Toolchain())
    passed, case = sample.case(seconds={"total": 1}), case_at("a.onnx")
    known = Known(
        Status.PASSED, None, timing=timer.timed(passed, trial, case, None, None).latency.timing
    )
    trial.toolchain = toolchain or trial.toolchain
    return timer.timed(passed, trial, case, known, None), jobs[1:]


@pytest.mark.parametrize(
    ("times", "status", "change"),
    [
        ([11], "passed", None),
        ([20, 11], "passed", None),
        ([20, 20, 11], "passed", None),
        ([20, 5, 11], "passed", None),
        ([14, 14], "passed", None),
        ([20, 14, 20, 14], "passed", None),
        ([20, 14, 20, 20], "slower", "slower"),
        ([5, 9], "passed", None),
        ([5, 5, 5], "passed", "faster"),
        ([20, 21, 19], "slower", "slower"),
    ],
)
def test_a_change_must_show_three_times_and_in_a_fresh_worker(times, status, change):
    result, jobs = timed_by([10, *times])
    assert (result.status, result.latency.change) == (status, change)
    assert [job.alone for job in jobs] == [False, True, False, False][: len(times)]


@pytest.mark.parametrize(
    ("toolchain", "note"),
    [(Toolchain(device="qemu"), "emulator"), (Toolchain("tuned"), "--tvm-cache")],
)
def test_a_time_that_is_chance_is_held_to_nothing(toolchain, note):
    result, _ = timed_by([10, 100], toolchain)
    assert (result.status, result.latency.workload) == ("passed", "")
    assert note in result.notes[0]


def ratios_after(path, *cases):
    for case in cases:
        environment = sample.ENVIRONMENT | {"tvm": case.tvm}
        read_baseline(path, may_be_missing=True).update([case], environment)
    [lines] = tomllib.loads(path.read_text())["cases"].values()
    return {release: line.get("latency", {}).get("ratio") for release, line in lines.items()}


@pytest.mark.parametrize(
    ("later", "ratios"),
    [
        ({}, {"0.27": 10}),
        ({"latency": latency(13)}, {"0.27": 10}),
        ({"latency": latency(30, doubt="onnxruntime got faster")}, {"0.27": 10}),
        ({"latency": latency(5, change="faster")}, {"0.27": 5}),
        ({"latency": latency(11, change="incomparable")}, {"0.27": 11}),
        ({"latency": latency(30, change="slower"), "status": "slower"}, {"0.27": 30}),
        ({"status": "mismatch"}, {"0.27": None}),
        ({"tvm": "0.28.0"}, {"0.27": 10, "0.28": 10}),
        ({"tvm": "0.28.0", "latency": latency(12)}, {"0.27": 10, "0.28": 12}),
    ],
)
def test_only_news_rewrites_the_figures(tmp_path, later, ratios):
    first = sample.case(latency=latency(10))
    assert ratios_after(tmp_path / "b.toml", first, sample.case(**later)) == ratios


def test_any_kernel_name_comes_back_and_a_figure_that_cannot_be_is_refused(tmp_path):
    path, case = tmp_path / "b.toml", sample.case(latency=latency(kernels=[('a.b "c"\n=', 1.0)]))
    ratios_after(path, case)
    known = read_baseline(path, may_be_missing=False).recorded(case.id, case.tvm)
    assert known.timing == case.latency.timing
    path.write_text(path.read_text().replace("ratio = 10.0", "ratio = 0"))
    with pytest.raises(UsageError, match=r"damaged.*latency\.ratio"):
        read_baseline(path, may_be_missing=False)
