from harness_kit import BATCHED_RELU

TWO_DIMS = BATCHED_RELU.replace("N,3", "N,M")


def test_a_pass_that_is_wrong_only_at_batch_one_is_found(lab):
    settings = {"explore": 3, "shape_mode": "dynamic", "pipeline": "generating.batch_one:wrong"}
    verdict = lab.check(TWO_DIMS, **settings)
    assert (verdict.status, verdict.shape_mode, verdict.shapes["x"][0]) == ("mismatch", "static", 1)
    assert lab.check(TWO_DIMS, explore_static=False, **settings).status == "passed"


def test_every_pipeline_and_target_is_explored(project):
    project.add("a.onnx", BATCHED_RELU)
    axes = ["--tvm-pipeline=default", "--tvm-pipeline=fused", "--tvm-target=llvm", "--tvm-target=c"]
    ids = project.ids("--tvm-explore=5", "-k", "explore", *axes)
    ends = [each.removeprefix("zoo/a.onnx::opset18-explore") for each in ids]
    assert ends == ["", "-c", "-fused", "-c-fused"]
