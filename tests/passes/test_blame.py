"""Which pass a fault is charged to."""

import re

import numpy as np
import pytest
from harness_kit import IMPORT_ERROR, MISMATCH, MODELS, RELU, ZOOS

from pytest_tvm.core.result import PassCount
from pytest_tvm.core.stock.table import STOCK_PASSES

TRAPS = sorted((ZOOS / "passes").glob("*.onnxtxt"))
LAYER_NORM = ZOOS / "passes" / "conv_then_layernorm.onnxtxt"
ERF = RELU.replace("Relu", "Erf")


def product(dtype="float", factor=1):
    return f"""({dtype}[4,16] x, {dtype}[16,4] w) => ({dtype}[4,4] y) <{dtype} k = {{{factor}}}> {{
      large = Mul (x, k)  y = MatMul (large, w) }}"""


def needs_the_bug(lab, model, **settings):
    """The verdict. `skip_if_mended` takes a fault under any pipeline for a planted one."""
    verdict = lab.check(model, **settings)
    if verdict.status == "passed" and not lab.is_on("0.27"):
        pytest.skip("this TVM does not have the bug")
    return verdict


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_each_trap_fails_with_the_pass_that_it_names(lab, path):
    [name] = set(re.findall(r"\w+", path.read_text().splitlines()[0])) & STOCK_PASSES.keys()
    pipeline = f"CanonicalizeBindings+{name}+FoldConstant"
    finding = needs_the_bug(lab, path, pipeline=pipeline).finding
    assert (finding.stock_pass, finding.trial.toolchain.pipeline) == (name, name)
    assert finding.status == ("mismatch" if path == LAYER_NORM else "compile-error")


@pytest.mark.parametrize("model", [MISMATCH, IMPORT_ERROR], ids=["mismatch", "import"])
def test_a_fault_that_shows_without_the_passes_keeps_its_own_cause(lab, model):
    plain, under_passes = lab.diagnose(model), lab.diagnose(model, pipeline="ConvertLayout+FuseTIR")
    assert (under_passes.cause, under_passes.culprit) == (plain.cause, plain.culprit)
    assert under_passes.finding.trial.toolchain.pipeline == "default"


def test_the_passes_that_only_prepare_a_fault_are_kept_and_not_blamed(lab):
    model = "(float[N] x) => (float[N] y) { t = Relu (x)  y = Neg (t) }"
    pipeline = "FoldConstant+FuseOps+Normalize+InlinePrivateFunctions+ToNonDataflow"
    finding = needs_the_bug(lab, model, pipeline=pipeline, shape_mode="dynamic").finding
    needed = "LegalizeOps+AnnotateTIROpPattern+FuseOps+InlinePrivateFunctions"
    assert finding.trial.toolchain.pipeline == needed
    assert finding.stock_pass == "InlinePrivateFunctions" != finding.seen_in.pass_name


@pytest.mark.parametrize(
    ("pipeline", "blamed"),
    [
        ("wrong_behind_a_gap", "faulty_passes:wrong_behind_a_gap"),
        ("wrong_after_a_gap", "TanhGelu"),
    ],
)
def test_a_module_that_cannot_be_built_is_not_taken_for_a_right_one(lab, pipeline, blamed):
    assert lab.locate(ERF, pipeline=f"faulty_passes:{pipeline}").wrong_pass == blamed


def test_a_pass_may_round_as_its_row_says(lab):
    verdict = lab.check(product(), pipeline="ToMixedPrecision")
    assert (verdict.status, verdict.passes) == ("passed", {"ToMixedPrecision": PassCount(1, 1)})
    assert any("the passes may round otherwise" in note for note in verdict.notes)
    saturated = product().replace("y = MatMul (large, w)", "t = MatMul (x, w)  y = Sigmoid (t)")
    assert lab.check(saturated, pipeline="ToMixedPrecision").status == "passed"
    overflowing = lab.check(product(factor=1e6), pipeline="ToMixedPrecision")
    assert overflowing.status == "inconclusive"


def test_what_is_excused_without_a_pass_is_not_charged_to_it(lab):
    """onnxruntime's Sigmoid is coarse near 0, and the pass raises once `t` is exposed."""
    model = """(float[1,1] x, float[2,1] w) => (float[1,2] y) {
      t = Transpose <perm = [1, 0]> (w)  p = MatMul (x, t)  s = Sigmoid (p)  y = Sqrt (s) }"""
    feed = {"x": np.ones((1, 1), "f"), "w": np.array([[-14], [-15]], "f")}
    plain, fused = (
        lab.check(model, feeds=(feed,), pipeline=each)
        for each in ("default", "FuseTransposeMatmul")
    )
    assert plain.is_rounding or plain.excuses
    assert (fused.status, fused.finding) == (plain.status, None)


def test_the_right_to_round_excuses_no_wrong_result(lab):
    verdict = needs_the_bug(lab, LAYER_NORM, pipeline="ToMixedPrecision+ConvertLayout")
    assert verdict.finding.trial.toolchain.pipeline == "ConvertLayout"


def test_a_pass_is_not_charged_with_a_model_that_it_is_not_meant_for(lab):
    model = product("int32").replace("y = MatMul (large, w)", "t = MatMul (x, w)  y = Add (t, k)")
    verdict = needs_the_bug(lab, model, pipeline="ToMixedPrecision")
    assert verdict.status == "skipped"
    assert "meant for models in float32, and this one computes in int32" in verdict.message


def test_a_constant_that_is_overwritten_shows_though_the_first_run_is_right(lab):
    model = MODELS / "bugs" / "passes" / "inplace_constant.onnxtxt"
    finding = needs_the_bug(lab, model, pipeline="DataflowUseInplaceCalls").finding
    assert (finding.stock_pass, finding.position.sample) == ("DataflowUseInplaceCalls", 0)
    assert not finding.is_stale


def test_each_pass_of_a_users_pipeline_is_counted(lab):
    passes = lab.check(ERF, pipeline="faulty_passes:tanh_gelu_among_others").passes
    assert "sequential" not in passes
    assert (passes["DeadCodeElimination"], passes["TanhGelu"]) == (PassCount(1, 0), PassCount(1, 1))
