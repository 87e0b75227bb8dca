"""MetaSchedule with real trials. It needs the tune extra."""

CONV = """(float[%s,2,8,8] x) => (float[?,2,6,6] y) <float[2,2,3,3] w = {%s}> {
  c = Conv (x, w)  y = Relu (c) }"""
WEIGHTS = ", ".join(str((i * 7 % 11 - 5) / 8) for i in range(36))
TUNED = ("--tvm-pipeline=tuned", "--tvm-tune-trials=4")


def test_a_frozen_conv_net_is_still_right_when_tuned(project):
    project.add("conv.onnx", CONV % (1, WEIGHTS))
    project.run(*TUNED).assert_outcomes(passed=1)


def test_a_symbolic_batch_is_explained_with_the_shapes_to_freeze(project):
    project.add("conv.onnx", CONV % ("N", WEIGHTS))
    result = project.run(*TUNED, "--tvm-shape-modes=dynamic", "--tvm-reduce=0")
    result.assert_outcomes(failed=1)
    [case] = project.cases().values()
    assert case["message"].startswith(
        "MetaSchedule cannot tune a model with symbolic dims (N). "
        "Freeze them with shape_dict={'x': [2, 2, 8, 8]}."
    )
