import re
from pathlib import Path

import onnx
import pytest
from harness_kit import proto
from long.real_models import fetch

STATIC = "--tvm-shape-modes=static"


def run(project, model, *args):
    path = model if isinstance(model, Path) else fetch(model)
    tests = Path(__file__).parents[1]
    project.pytest(f"--tvm-models={path}", "-o", f"pythonpath={tests}", *args)
    cases = list(project.cases().values())
    for case in cases:
        print(*(case[key] for key in ("id", "status", "message", "reduction", "seconds")))
    return cases


@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_passes_at_three_opsets_with_no_settings(project, name):
    cases = run(project, name, "--tvm-opsets=native,17,21")
    assert [case["status"] for case in cases] == ["passed"] * 6
    assert not any(case["notes"] for case in cases)


@pytest.mark.parametrize(
    ("name", "ops"), [("piper", ["RandomNormalLike"]), ("kokoro", ["LSTM", "STFT"])]
)
def test_missing_operators_are_named(project, name, ops):
    [case] = run(project, name, STATIC)
    assert (case["status"], case["unsupported_ops"]) == ("unsupported", ops)
    assert case["reduction"]["nodes_after"] == 1


@pytest.mark.parametrize("seed", range(10))
def test_flipped_quantisation_steps_pass(project, seed):
    sizes = ["--tvm-dim=batch_size=2", "--tvm-dim=sequence_length=23"]
    [case] = run(project, "minilm_quantized", STATIC, *sizes, f"--tvm-seed={seed}")
    assert case["status"] == "passed"


def test_whispers_long_sums_are_not_blamed(project):
    [case] = run(project, "whisper_encoder", STATIC)
    assert case["status"] in ("passed", "inconclusive")


def test_distilbert_gives_an_issue_about_range(project):
    [case] = run(project, "distilbert", STATIC)
    issue = (project.path / "tvm-results" / case["reproducer"] / "ISSUE.md").read_text()
    assert (case["culprit"]["op"], case["cause"][:6]) == ("Range", "range-")
    assert re.match(r"# \[Bug\] \[Relax\]\[ONNX\] Range .*makes Reshape fail", issue)
    assert "Save this as `repro.py` and run it." in issue
    assert case["reduction"]["verified"] == "verified"


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("minilm", "other_epsilon"),
        ("distilgpt2_slim", "other_epsilon"),
        ("minilm", "tanh_gelu"),
        ("resnet50", "shifted_padding"),
        ("minilm", "ignored_mask"),
        ("minilm_quantized", "tanh_gelu"),
    ],
)
def test_subtle_faults_are_caught(project, name, fault):
    [case] = run(project, name, STATIC, f"--tvm-pipeline=faulty_passes:{fault}", "--tvm-reduce=0")
    assert case["status"] == "mismatch"
    assert case["culprit"]["pass"] == fault.title().replace("_", "")


#: Real TVM faults that fit into a feature map. status: (operator, nodes needed, graph)
SPLICES = {
    "import-error": ("Pow", 1, "<int64 e = {1}> { y = Pow (x, e) }"),
    "compile-error": (
        "Resize",
        1,
        """<float[4] s = {1, 1, 1, 1}> {
        y = Resize <coordinate_transformation_mode = "half_pixel_symmetric"> (x, "", s) }""",
    ),
    "crash": (
        "If",
        4,
        """<float limit = {1e30}, int64[1] far = {400000000000}> {
        m = ReduceMax <keepdims = 0> (x)
        c = Less (m, limit)
        y = If <then_branch = t () => (float[?,?,?,?] a) { a = Identity (x) },
          else_branch = e () => (float[?,?,?,?] b) { g = Gather (x, far)  b = Add (x, g) }>
          (c) }""",
    ),
    "mismatch": ("Resize", 1, '<float[4] s = {1, 1, 1.38, 1.38}> { y = Resize (x, "", s) }'),
}


@pytest.mark.parametrize("status", SPLICES)
def test_a_fault_in_the_middle_of_resnet_is_cut_out(project, status):
    op, needed, body = SPLICES[status]
    model = onnx.version_converter.convert_version(onnx.load(fetch("resnet50")), 19)
    nodes = list(model.graph.node)
    index = next(i for i, n in enumerate(nodes) if i > len(nodes) * 0.65 and n.op_type == "Relu")
    part = proto(f"(float[?,?,?,?] x) => (float[?,?,?,?] y) {body}", 19).graph
    part.node[-1].output[0], nodes[index].output[0] = nodes[index].output[0], "x"
    part.node[-1].name = "spliced"
    del model.graph.node[:], model.graph.value_info[:]
    model.graph.node.extend([*nodes[: index + 1], *part.node, *nodes[index + 1 :]])
    model.graph.initializer.extend(part.initializer)
    onnx.save(model, project.zoo / "spliced.onnx")

    [case] = run(project, project.zoo, STATIC)
    assert (case["status"], case["culprit"]["op"], case["culprit"]["node"]) == (
        status,
        op,
        "spliced",
    )
    assert case["reduction"]["nodes_after"] <= needed
    assert case["reduction"]["verified"] == "verified"
    assert not case["reduction"]["holds_weights"]


def test_piper_is_cut_to_eight_nodes(project):
    """docs/reproducers.md says why it misses the target of five."""
    [case] = run(project, "piper_without_noise", STATIC)
    assert case["status"] == "import-error"
    assert case["reduction"]["nodes_before"] == 6423
    assert case["reduction"]["nodes_after"] <= 8
    assert case["reduction"]["verified"] == "verified"


@pytest.mark.parametrize("name", ["distilgpt2_script", "distilgpt2_dynamo"])
def test_distilgpt2_is_cut_to_five_nodes_and_cured_by_folding(project, name):
    [case] = run(project, name, STATIC)
    folder = project.path / "tvm-results" / case["reproducer"]
    assert case["reduction"]["nodes_after"] <= 5
    assert case["reduction"]["verified"] == "verified"
    assert sum(file.stat().st_size for file in folder.rglob("*")) < 10**6
    assert "fold" in [remedy["name"] for remedy in case["remedies"] if remedy["helps"]]
