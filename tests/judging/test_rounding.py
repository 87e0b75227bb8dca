"""Only rounding is excused, and only up to a bound. Each model's first line says what is right."""

import numpy as np
import pytest
from harness_kit import ZOOS

from pytest_tvm.cli import main


def trap(name):
    return ZOOS / "judge" / f"{name}.onnxtxt"


@pytest.mark.parametrize(
    ("name", "fault", "culprit"),
    [
        ("layernorm_fp16", "no_mean", "LayerNormalization"),
        ("matmul_fp16", "drop_tail", "MatMul"),
        ("matmul_fp32", "via_half", "MatMul"),
        ("conv_fp32", "via_half", "Conv"),
    ],
)
def test_a_fault_in_a_long_sum_is_no_rounding(lab, name, fault, culprit):
    verdict = lab.check(trap(name), pipeline=f"faulty_passes:{fault}")
    assert (verdict.status, verdict.finding.seen_in.op) == ("mismatch", culprit)
    assert lab.check(trap(name)).status == "passed"


@pytest.mark.slow
def test_what_float16_sums_must_lose_is_excused(lab):
    assert lab.check(trap("attention_fp16")).status == "passed"


@pytest.mark.parametrize(
    ("graph", "opset", "x"),
    [
        (
            "(float[2] x) => (float[2] y) { y = MeanVarianceNormalization <axes = [0]> (x) }",
            29,
            np.ones(2, "f"),
        ),
        (
            "(float16[1,1,9] x) => (float16[1,1,9] y) <float[1] f = {1}> {"
            "s = Cast <to = 10> (f)  y = InstanceNormalization (x, s, s) }",
            22,
            np.arange(9, dtype="e").reshape(1, 1, 9) * 100,
        ),
        (
            "(float[2] x) => (float8e8m0[2] y) { y = Cast <to = 24> (x) }",
            25,
            np.array([1.1, 8], "f"),
        ),
    ],
    ids=["a NaN from exact sums", "zeros from an overflow", "a cast that rounds down"],
)
def test_what_no_sum_lost_is_no_rounding(lab, graph, opset, x):
    lab.skip_before("0.27", "the answers are for TVM 0.27")
    lab.skip_if_mended(graph, opset, feeds=({"x": x},))
    assert lab.check(graph, opset, feeds=({"x": x},)).status == "mismatch"


def test_a_tie_that_the_reference_rounds_away_is_a_note(lab):
    verdict = lab.check(trap("mask_nearest"))
    assert verdict.status == "passed"
    assert "at a tie, TVM follows ONNX's formula" in " ".join(verdict.notes)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("sin_fp16", 'It grows at Sin "y". To settle it, compute Mul'),
        ("variance_fp32", 'compute ReduceMean "a", ReduceMean "m" and what follows'),
        ("detrended_fp16", 'compute Add "reading" and what follows up to Sub "change" in float32'),
        ("rms_fp16", "float16"),
    ],
)
def test_an_output_past_the_bound_is_inconclusive(lab, name, words):
    verdict = lab.check(trap(name))
    assert (verdict.status, verdict.is_rounding) == ("inconclusive", False)
    assert words in verdict.message


@pytest.mark.parametrize(
    "name",
    [
        "variance_fp32",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("sin_fp16", "detrended_fp16", "rms_fp16")
        ),
    ],
)
def test_adapt_writes_nothing_past_the_bound(project, name):
    assert main(["adapt", str(trap(name)), "-o", "out.onnx"]) != 0
    assert not (project.path / "out.onnx").exists()
