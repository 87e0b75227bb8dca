"""MetaSchedule with real trials. It needs the tune extra."""

import sys

from harness_kit import ZOOS

CONV = """(float[%s,2,8,8] x) => (float[?,2,6,6] y) <float[2,2,3,3] w = {%s}> {
  c = Conv (x, w)  y = Relu (c) }"""
WEIGHTS = ", ".join(str((i * 7 % 11 - 5) / 8) for i in range(36))
TUNED = ("--tvm-pipeline=tuned", "--tvm-tune-trials=4")


def test_a_frozen_conv_net_is_still_right_when_tuned(project):
    project.add("conv.onnx", CONV % (1, WEIGHTS))
    project.run(*TUNED).assert_outcomes(passed=1)


def test_trials_are_spread_over_the_kernels_and_reused(project):
    model = f"--tvm-models={ZOOS / 'traps' / 'tuned_three_kernels.onnxtxt'}"
    options = (model, "--tvm-pipeline=tuned", "--tvm-cache", "--tvm-measure")

    def case_with(trials):
        project.pytest(*options, f"--tvm-tune-trials={trials}").assert_outcomes(passed=1)
        [case] = project.cases().values()
        return case

    assert case_with(2)["notes"] == [
        "tuned 2 of 3 kernels; 0 of 2 trials were reused",
        "fewer trials than kernels: all need --tvm-tune-trials=3 or more",
    ]
    first, second = case_with(3), case_with(3)
    assert first["notes"] == ["tuned 3 of 3 kernels; 2 of 3 trials were reused"]
    assert second["notes"] == ["tuned 3 of 3 kernels; 3 of 3 trials were reused"]
    assert first["latency"]["workload"] == second["latency"]["workload"] != ""


def test_a_symbolic_batch_is_explained_with_the_shapes_to_freeze(project):
    project.add("conv.onnx", CONV % ("N", WEIGHTS))
    result = project.run(*TUNED, "--tvm-shape-modes=dynamic", "--tvm-reduce=0")
    result.assert_outcomes(failed=1)
    [case] = project.cases().values()
    assert case["message"].startswith(
        "MetaSchedule cannot tune a model with symbolic dims (N). "
        "Freeze them with shape_dict={'x': [2, 2, 8, 8]}."
    )
    script = project.path / "tvm-results" / case["reproducer"] / "repro.py"
    assert "ms.tune_tir(" in script.read_text()
    assert project.pytester.run(sys.executable, script).ret == 1
