"""Real measurements. No test depends on the times: a baseline's figures are put out of reach."""

import re
import tomllib

import pytest
from harness_kit import RELU, UNSUPPORTED

from pytest_tvm.cli import main
from pytest_tvm.engine import latency

NET = """(float[64,96] x, float[96,96] w) => (float[64,96] y) { p = MatMul (x, w)  y = Relu (p) }"""
CASE = "zoo/net.onnx::opset18-static"
HELD = ("--tvm-baseline=base.toml", "--tvm-slowdown=1000")
MEASURE, UPDATE = "--tvm-measure", "--tvm-update-baseline"


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(latency, "_SECONDS", (0.001, 0.002, 0.003, 0.003))
    monkeypatch.delenv("TVM_NUM_THREADS", raising=False)


def make_it_fast_once(baseline):
    text = re.sub(r"\b(ratio|tvm_ms) = [^,]+", r"\1 = 1e-9", baseline.read_text())
    baseline.write_text(text)


@pytest.mark.lengthy
def test_each_pass_is_timed_even_with_a_shared_build_or_a_cache(project):
    project.add("net.onnx", NET)
    project.add("celu.onnx", UNSUPPORTED)
    options = ("--tvm-opsets=18,21", "--tvm-cache", "--tvm-reduce=0", "--tvm-findings=1")
    project.run(*options, "-k", "net")
    assert [case["latency"] for case in project.cases().values()] == [None, None]
    for _ in range(2):
        result = project.run(*options, MEASURE, "-k", "net or opset18")
        result.assert_outcomes(passed=2, failed=1)
        failed, *passed = project.cases().values()
        assert (failed["latency"], failed["untimed"]) == (None, "only a case that passes is timed")
        assert [case["shared_build"] for case in passed] == [False, True]
        for case in passed:
            times = case["latency"]
            assert not case["cached"]
            assert case["operators"] == ["MatMul", "Relu"]
            assert times["ratio"] == pytest.approx(times["tvm_ms"] / times["onnxruntime_ms"], 0.01)
            assert times["threads"] == 1
            assert "matmul" in [each["kernel"] for each in times["slowest"]]
            assert 0.9 < sum(each["share"] for each in times["slowest"]) < 1.01


def test_slow_kernels_have_their_onnx_nodes_and_generic_code_is_called_so(project):
    project.add(
        "net.onnx",
        """(float[64,96] x, float[96,96] w, float[96,64] v, float[64] b) => (float[64,64] y) {
          p = MatMul (x, w)  r = Relu (p)  y = Gemm (r, v, b) }""",
    )
    result = project.run(MEASURE, "--tvm-pipeline=default", "--tvm-pipeline=fused")
    plain, fused = (
        [[(n["op"], n["name"]) for n in each["nodes"]] for each in case["latency"]["slowest"][:2]]
        for case in project.cases().values()
    )
    assert sorted(plain) == [[("Gemm", "y")], [("MatMul", "p")]]
    assert sorted(fused) == [[("Gemm", "y")], [("MatMul", "p"), ("Relu", "r")]]
    assert "MatMul &#34;p&#34;" in (project.path / "tvm-results/report.html").read_text("utf-8")

    if not project.cases()[CASE]["latency"]["unused_mcpu"]:
        pytest.skip("LLVM has no name for this CPU")
    advice = re.search(r'generic code.*--tvm-target="(.*)"', result.stdout.str())
    better = project.run(MEASURE, f"--tvm-target={advice[1]}")
    better.assert_outcomes(passed=1)
    better.stdout.no_fnmatch_line("*generic code*")


@pytest.mark.lengthy
def test_a_slowdown_from_its_baseline_to_its_acceptance(project, capsys):
    project.add("net.onnx", NET)
    baseline = project.path / "base.toml"
    project.run(*HELD, UPDATE)
    project.run(*HELD, MEASURE).assert_outcomes(passed=1)  # a line without figures is no news
    project.run(*HELD, MEASURE, UPDATE, "--tvm-out=before")
    recorded = baseline.read_bytes()
    assert b"matmul" in recorded
    for options in ([MEASURE], []):
        project.run(*HELD, UPDATE, *options).assert_outcomes(passed=1)
        assert baseline.read_bytes() == recorded

    make_it_fast_once(baseline)
    result = project.run(*HELD, MEASURE, "--runxfail")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["slower: * times as slow: *Kernels that grew: *matmul*"])
    case = project.cases()[CASE]
    assert (case["status"], case["baseline"], case["reproducer"]) == ("slower", "new", None)
    assert main(["merge", "all", "tvm-results", "before"]) == 0
    assert project.statuses("all") == {CASE: "slower"}
    for page in ("summary.md", "report.html"):
        assert "Kernels that grew" in (project.path / "all" / page).read_text()
    capsys.readouterr()
    assert main(["diff", "before", "tvm-results"]) == 1
    assert f"{CASE}: passed → slower" in capsys.readouterr().out

    assert project.run(*HELD, MEASURE, UPDATE).ret == 0
    [line] = tomllib.loads(baseline.read_text())["cases"][CASE].values()
    assert line["status"] == "passed"
    assert line["latency"]["ratio"] == project.cases()[CASE]["latency"]["ratio"]

    make_it_fast_once(baseline)
    baseline.write_text(re.sub(r'cpu = "[^"]*"', 'cpu = "Z80"', baseline.read_text()))
    result = project.run(*HELD, MEASURE)
    result.assert_outcomes(passed=1)
    assert "cannot tell whether it is slower: the CPU went from Z80" in str(project.cases()[CASE])


def test_a_slowdown_that_cannot_be_measured_again_is_not_called_slower(project):
    project.add("net.onnx", NET)
    options = (*HELD, MEASURE, "--tvm-pipeline=slow_passes:dying_when_compiled_again")
    project.run(*options, UPDATE)
    (project.path / "compiled").unlink()
    make_it_fast_once(project.path / "base.toml")
    project.run(*options).assert_outcomes(failed=1)
    [case] = project.cases().values()
    assert (case["latency"], case["status"]) == (None, "crash")


def test_models_with_unusual_inputs_and_weights_passed_at_run_time_are_timed(project):
    project.add("none.onnx", "() => (float[2] y) <float[2] c = {1, 2}> { y = Neg (c) }")
    project.add("scalar.onnx", "(float x) => (float y) <float c = {2}> { y = Mul (x, c) }")
    project.add("shape.onnx", "(float[N,3] x) => (int64[2] y) { y = Shape (x) }")
    project.run(MEASURE, "--tvm-pipeline=params")
    passed = [case for case in project.cases().values() if case["status"] == "passed"]
    assert len(passed) >= 3
    assert all(case["latency"] for case in passed), passed


def test_a_marker_times_a_test_of_the_users(project):
    project.pytester.makepyfile(f"""
        from harness_kit import proto
        def test_relu(tvm_check):
            tvm_check(proto({RELU!r}), measure=True)
    """)
    project.pytest().assert_outcomes(passed=1)
    [case] = project.cases().values()
    assert case["latency"]["tvm_ms"] > 0


def test_there_is_nothing_to_time_without_a_device(project):
    project.add("relu.onnx", RELU)
    result = project.run(MEASURE, "--tvm-device=none")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["warning: 1 case not timed: nothing runs with --tvm-device=none"])


def test_a_crash_while_a_case_is_timed_is_a_crash(project):
    project.add("m.onnx", "(float[2] x) => (float[2] y) { y = Sigmoid (x) }")
    result = project.run("--tvm-measure", "--tvm-pipeline=bad_kernels:crashes_when_run_again")
    result.assert_outcomes(failed=1)
    [case] = project.cases().values()
    assert (case["status"], case["cause"]) == ("crash", "measure-crash")
    assert case["message"].startswith("SIGABRT in the run for --tvm-measure")
