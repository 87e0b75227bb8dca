"""--tvm-rewrite, and what a failing case says of rewrites."""

import shlex

import numpy as np
import onnx
import pytest
from harness_kit import BATCHED_RELU, IMPORT_ERROR, RELU, UNSUPPORTED, ZOOS

from pytest_tvm.adapt.leads import leads
from pytest_tvm.cli import main
from pytest_tvm.core.rewrites import spelled

OWN = """
def to_abs(model):
    model.graph.node[0].op_type = "Abs"
    return model

def forgetful(model):
    model.graph.node[0].name = "renamed"
"""


def test_a_rewrite_is_an_axis_and_the_original_stays_the_reference(project):
    project.add("celu.onnx", UNSUPPORTED)
    (project.path / "own_rewrites.py").write_text(OWN)
    names = ["Expand + fold", "fold", "own_rewrites:to_abs", "own_rewrites:forgetful"]
    project.run(*(f"--tvm-rewrite={name}" for name in names), "--tvm-reduce=0")
    cases = {case["rewrite"]: case for case in project.cases().values()}
    assert {name: case["status"] for name, case in cases.items()} == {
        "expand+fold": "passed",
        "fold": "unsupported",
        "own_rewrites:to_abs": "unconvertible",
        "own_rewrites:forgetful": "unconvertible",
    }
    assert "the rewrite fold changes nothing in this model" in cases["fold"]["notes"]
    assert "changed the results in onnxruntime" in cases["own_rewrites:to_abs"]["message"]
    assert "returned NoneType" in cases["own_rewrites:forgetful"]["message"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("flod", "*Did you mean 'fold'*"), ("fold,expand", "*Join rewrites with +*")],
)
def test_a_mistyped_rewrite_is_refused(project, name, advice):
    project.add("relu.onnx", RELU)
    result = project.run(f"--tvm-rewrite={name}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([advice])


@pytest.mark.lengthy
def test_the_command_that_a_failure_prints_writes_a_model_that_passes(project, capsys):
    both = """(float[N,3] x) => (float[N,3] y, float[N,3] a) <int64 e = {2}> {
      a = Celu (x)  y = Pow (a, e) }"""
    original = project.add("my model.onnx", both).read_bytes()
    result = project.run("-k", "dynamic", "--tvm-findings=1")
    [line] = [line for line in result.outlines if line.startswith("save that:")]
    capsys.readouterr()
    assert main(shlex.split(line)[3:]) == 0
    said = capsys.readouterr().out
    assert "expand+equivalents.Pow" in said
    assert "symbolic:     N" in said
    assert (project.zoo / "my model.onnx").read_bytes() == original
    project.pytest("--tvm-models=zoo.my model.tvm.onnx").assert_outcomes(passed=2)


@pytest.mark.lengthy
def test_adapt_freezes_only_the_dim_that_it_must(project, capsys):
    steps = """(float[T,N,1] x) => (float[1,N,1] h) <float[1,3,1] w = {0.5, -1, 2}> {
      y, h = GRU <hidden_size = 1> (x, w, w) }"""
    project.add("gru.onnx", steps)
    assert main(["adapt", "zoo/gru.onnx", "-o", "out.onnx", "--dim", "T=3"]) == 0
    said = capsys.readouterr().out
    assert "frozen:       T=3\n" in said
    assert "symbolic:     N" in said


def test_adapt_keeps_a_weight_that_the_stored_data_overrides(project):
    graph = "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Mul (x, w) }"
    project.add("m.onnx", graph)
    np.savez(project.zoo / "test_data_0.npz", x=np.ones(2, "f"), w=np.full(2, 7, "f"))
    assert main(["adapt", "zoo/m.onnx", "-o", "out.onnx"]) == 0
    [weight] = onnx.load(project.path / "out.onnx").graph.initializer
    assert onnx.numpy_helper.to_array(weight).tolist() == [1, 2]


@pytest.mark.lengthy
def test_a_rewrite_of_the_users_is_never_served_from_the_cache(project):
    project.add("relu.onnx", RELU)
    (project.path / "own_rewrites.py").write_text("def same(model):\n    return model")
    for _ in range(2):
        project.run("--tvm-cache", "--tvm-rewrite=none", "--tvm-rewrite=own_rewrites:same+fold")
    cached = {case["rewrite"]: case["cached"] for case in project.cases().values()}
    assert cached == {"none": True, "own_rewrites:same+fold": False}


@pytest.mark.slow
def test_adapt_accepts_rounding_unless_the_user_has_set_a_tolerance(project, capsys):
    project.add("sum.onnx", "(float[4000000] x) => (float[1] y) { a = Abs (x)  y = ReduceSum (a) }")
    assert main(["adapt", "zoo/sum.onnx", "-o", "out.onnx"]) == 0
    said = capsys.readouterr().out
    assert "but the outputs differ" in said
    assert "Rounding explains it" in said
    (project.zoo / "tvm-zoo.toml").write_text('[models."sum.onnx"]\ntolerance = 1e-5')
    assert main(["adapt", "zoo/sum.onnx", "-o", "strict.onnx"]) == 1
    assert not (project.path / "strict.onnx").exists()


def test_onnxruntimes_attention_is_not_taken_for_the_standard_one(lab):
    finding = lab.check(ZOOS / "exports" / "quant" / "bert_ortopt.onnx").finding
    assert finding.seen_in.op == "Attention"
    assert "unfuse" in map(spelled, leads(finding, is_thorough=False))


@pytest.mark.slow
def test_adapt_writes_nothing_for_a_model_that_stays_blocked(project, capsys):
    project.add("det.onnx", "(float[2,2] x) => (float y) { y = Det (x) }")
    assert main(["adapt", "zoo/det.onnx", "-o", "zoo/out.onnx"]) == 1
    assert "no converter for Det" in capsys.readouterr().out
    assert [path.name for path in project.zoo.iterdir()] == ["det.onnx"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("zoo/pow.onnx -o zoo/../zoo/pow.onnx", "is never overwritten"),
        ("zoo/pow.onnx -o missing/out.onnx", "does not exist"),
        ("zoo/pow.onnx -o out.bin", "must end in .onnx"),
        ("zoo -o out.onnx", "holds 2 models"),
        ("zoo/relu.onnx -o out.onnx --dim M=2", "no model has the dim 'M'"),
        ("zoo/relu.onnx -o out.onnx --dim N=1,2 --freeze", "needs one size"),
    ],
)
def test_adapt_refuses_bad_input(project, capsys, arguments, reason):
    original = project.add("pow.onnx", IMPORT_ERROR).read_bytes()
    project.add("relu.onnx", BATCHED_RELU)
    assert main(["adapt", *arguments.split()]) == 2
    assert reason in capsys.readouterr().err
    assert (project.zoo / "pow.onnx").read_bytes() == original


def test_fold_counts_an_empty_cache_as_zero_after_a_longer_one(lab):
    """TVM leaves the sum of nothing unwritten, and the last call's result lies in its place."""
    graph = """(float[1,P] past, float[1,S] x) => (float[1,S] y) <int64 one = {1}> {
      sp = Shape (past)  p = Gather (sp, one)  sx = Shape (x)  s = Gather (sx, one)
      total = Add (p, s)  places = Range (p, total, one)  f = Cast <to = 1> (places)
      y = Add (x, f) }"""
    x = np.zeros((1, 3), "f")
    feeds = tuple({"past": np.ones((1, past), "f"), "x": x} for past in (5, 0, 7, 0))
    verdict = lab.check(graph, shape_mode="dynamic", rewrite="fold", feeds=feeds)
    assert verdict.status == "passed"
    assert [actual["y"][0, 0] for _, actual in verdict.runs] == [5, 0, 7, 0]
