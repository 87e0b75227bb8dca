"""Stock passes through pytest."""

import shutil

import pytest
from harness_kit import RELU, ZOOS

from pytest_tvm.cli import main

TWO_RESHAPES = """(float[2,3] x) => (float[3,2] y) <int64[1] flat = {6}, int64[2] tall = {3, 2}> {
  t = Reshape (x, flat)  y = Reshape (t, tall) }"""


def test_passes_are_counted_and_one_that_never_fires_is_warned_of(project):
    project.add("relu.onnx", RELU)
    project.add("reshapes.onnx", TWO_RESHAPES)
    project.run("--tvm-pipeline=RemoveRedundantReshape+ConvertLayout").stdout.fnmatch_lines(
        [
            "runs in which a pass changed the module: RemoveRedundantReshape 1 of 2",
            "warning: never changed a module, and so went untested: ConvertLayout (2 runs)",
        ]
    )
    counts = {
        "ConvertLayout": {"ran": 2, "changed": 0},
        "RemoveRedundantReshape": {"ran": 2, "changed": 1},
    }
    assert project.report()["passes"] == counts
    assert main(["merge", "all", "tvm-results"]) == 0
    assert project.report("all")["passes"] == counts


def test_a_zoo_and_generated_graphs_each_draw_their_lists(project):
    project.add("relu.onnx", RELU)
    project.run("--tvm-pipeline=passes", "--tvm-generate=2").assert_outcomes(passed=3)
    report = project.report()
    [case], generated = report["cases"], report["generated"]["passes"]
    assert (case["id"], case["pipeline"]) == ("zoo/relu.onnx::opset18-static-passes", "passes")
    assert any(each["changed"] for each in generated.values())
    runs = [sum(it["ran"] for it in each.values()) for each in (case["passes"], generated)]
    assert all(runs)
    assert sum(each["ran"] for each in report["passes"].values()) == sum(runs)


@pytest.mark.slow
def test_only_drawn_passes_change_the_graphs(project):
    def operators(pipeline):
        project.pytest("--tvm-generate=1", f"--tvm-pipeline={pipeline}", "--tvm-reduce=0")
        return project.report()["generated"]["operators"]

    assert operators("default") == operators("FoldConstant") != operators("passes")


@pytest.mark.slow
def test_a_cached_case_still_counts(project):
    project.add("reshapes.onnx", TWO_RESHAPES)
    for _ in range(2):
        project.run("--tvm-pipeline=RemoveRedundantReshape", "--tvm-cache")
    [case] = project.report()["cases"]
    assert (case["cached"], case["passes"]["RemoveRedundantReshape"]["changed"]) == (True, 1)


@pytest.mark.slow
def test_the_issue_leads_with_the_module_before_and_after_the_pass(project, lab):
    if not lab.is_on("0.27"):
        pytest.skip("it needs two bugs of TVM 0.27")
    for name in ("conv_then_layernorm", "matmul_chain_vec"):
        shutil.copy(ZOOS / "passes" / f"{name}.onnxtxt", project.zoo)
    project.run("--tvm-pipeline=AdjustMatmulOrder+ConvertLayout+FuseTIR").assert_outcomes(failed=2)
    wrong, error = project.report()["cases"]
    assert wrong["cause"] == "convertlayout-layernormalization-mismatch"
    assert error["cause"] == "adjustmatmulorder-invalid-module"

    def read(case, file):
        assert case["reduction"]["verified"] == "verified"
        return (project.path / "tvm-results" / case["reproducer"] / file).read_text()

    lead = read(wrong, "ISSUE.md").partition("### Expected behavior")[0]
    before, _, after = lead.partition("After the pass:")
    assert ('data_layout="NCHW"' in before, 'data_layout="NHWC"' in after) == (True, True)
    assert "no module after it" in read(error, "ISSUE.md")
    script = read(wrong, "repro.py")
    assert ("relax.transform.ConvertLayout(" in script, "FuseTIR" in script) == (True, False)
