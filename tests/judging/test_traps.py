"""Models that are easy to get wrong. The first line of each file says what is right."""

import json

import numpy as np
import pytest
from harness_kit import ZOOS

EXPECTED = json.loads((ZOOS / "traps.json").read_text())


def trap(name):
    [path] = (ZOOS / "traps").rglob(f"{name.removesuffix('.onnxtxt')}.onnxtxt")
    return path


@pytest.fixture
def lab(lab):
    lab.skip_before("0.27", "the traps' answers are for TVM 0.27")
    return lab


@pytest.mark.parametrize("name", EXPECTED)
def test_status_and_culprit(lab, name):
    right = EXPECTED[name]
    if "passed" not in right["right"]:
        lab.skip_if_mended(trap(name), shape_mode=right["mode"])
    checked = lab.checked(trap(name), shape_mode=right["mode"])
    verdict = checked.verdict
    assert verdict.status in right["right"]
    assert verdict.notes or not right.get("needs_note")
    if "culprit" in right:
        finding = lab.diagnose(checked)
        assert finding.finding.status in right["right"]
        assert finding.culprit.op in right["culprit"]
        assert finding.cause.startswith((finding.culprit.op or finding.finding.status).lower())


def test_a_fault_of_the_pass_that_the_plugin_adds_is_called_that(lab):
    finding = lab.diagnose(trap("batchnorm_training"))
    assert finding.culprit.pass_name == "DecomposeOpsForInference"
    assert "bare tvm.compile is right" in finding.notes[-1]


def test_a_draw_that_blanks_the_outputs_is_drawn_again(lab):
    assert [lab.check(trap("blank_draw"), seed=seed).notes for seed in range(3)] == [()] * 3


def test_an_overflow_of_float16_is_neither_rounding_nor_a_fault(lab):
    assert lab.check(trap("fp16_overflow")).status == "passed"
    verdict = lab.check(trap("fp16_overflow"), feeds=({"x": np.full((4, 16), 2, "float16")},))
    assert verdict.status == "inconclusive"
    assert 'At Mul "a" the result overflows float16' in verdict.message


def test_a_long_sum_shows_each_runtimes_distance_from_the_exact_result(lab):
    assert 'MatMul "y": TVM is 2.4e-05 from the exact result' in lab.check(trap("long_sum")).message


def test_local_functions_are_one_cause_whatever_their_names(lab):
    renamed = trap("local_function").read_text().partition("\n")[2].replace("Linear_fc1", "Dense")
    one, other = lab.diagnose(trap("local_function")), lab.diagnose(renamed)
    assert (one.cause, one.culprit.op, one.finding.unsupported_ops) == (other.cause, None, ())


@pytest.mark.slow
def test_a_dim_of_minus_one_has_the_cause_of_a_one_node_model(lab):
    small = "(float[-1,6] x) => (float[-1,6] y) { y = Relu (x) }"
    one, other = (lab.diagnose(m, shape_mode="dynamic") for m in (trap("minus_one_dim"), small))
    assert (one.cause, one.declared) == (other.cause, "float32[-1,6]")


def test_a_wrong_softmax_is_caught_behind_a_long_stride(lab):
    verdict = lab.check(trap("one_frame"), pipeline="faulty_passes:other_softmax_axis")
    assert (verdict.status, verdict.finding.seen_in.op) == ("mismatch", "Softmax")


def test_scatter_rows_do_not_repeat(lab):
    for seed in range(5):
        runs = lab.check(trap("repeated_scatter_indices"), seed=seed).runs
        assert runs
        for sample, _ in runs:  # an index may count from the end
            rows = sample.feed["i"] % sample.expected["y"].shape[: sample.feed["i"].shape[1]]
            assert len(np.unique(rows, axis=0)) == 4


def test_a_target_that_this_cpu_cannot_run_is_no_operators_fault(lab):
    """Few CPUs have both Intel's AVX-512 and AMD's old FMA4."""
    if "x86_64" not in lab.worker.environment["platform"]:
        pytest.skip("the targets are x86")
    assert lab.check(trap("cast_uint32"), target="aws/cpu/c5.large").status in ("passed", "skipped")
    graph = "(float[8,8] a, float[8,8] b) => (float[8,8] y) { y = MatMul (a, b) }"
    verdict = lab.check(graph, target="llvm -mcpu=bdver2")
    assert verdict.status == "passed" or "this CPU lacks instructions" in verdict.message


@pytest.mark.parametrize("name", ["gpu_schedule_fails", "tuned_three_kernels"])
def test_what_is_right_on_llvm_passes(lab, name):
    assert lab.check(trap(name)).status == "passed"


@pytest.mark.slow
def test_the_cause_keeps_its_operator_with_no_time_to_reduce(project, lab):
    slow = "import time\n\ndef busy(module):\n    time.sleep(0.05)\n    return module"
    project.pytester.makepyfile(slow=slow)
    model = f"--tvm-models={trap('slow_to_locate')}"
    project.pytest(model, "--tvm-reduce=0", "--tvm-pipeline=slow:busy")
    [case] = project.cases().values()
    assert case["cause"] == "range-compile-error-79404e"
