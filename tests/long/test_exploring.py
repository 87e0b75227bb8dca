"""200 examples on each bundled model that passes: a red one must be a real fault."""

import pytest
from harness_kit import MODELS

PASSING = [
    "networks/residual_convnet",
    "networks/transformer_block",
    "classics/conv_uint8_without_loop",
    "classics/convnet_symbolic_batch",
    "classics/named_dims_not_first",
    "classics/squeeze_without_if_opset9",
    "classics/torch_flatten_opset9",
]


@pytest.mark.parametrize("name", PASSING)
def test_no_false_alarm(project, name):
    project.pytest(f"--tvm-models={MODELS / name}.onnxtxt", "--tvm-explore=200", "-k", "explore")
    [case] = project.cases().values()
    print(case["id"], case["message"], case["notes"])
    assert case["status"] == "passed"
    assert case["message"].startswith("200 examples")
