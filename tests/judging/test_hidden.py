"""A node that is wrong fails its case, whether or not these inputs carry its error to an output."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from gates import GATES, buried
from harness_kit import MODELS, ZOOS, proto

from pytest_tvm.core.inside import Cover

ERF = "(float[3,5] x) => (float[3,5] y) { y = Erf (x) }"
WRONG_ERF = {"pipeline": "faulty_passes:tanh_gelu"}
CLOSED = (
    "(float[3,5] x) => (float[3,5] y) <float k = {9}> { e = Erf (x)  t = Sub (e, k)  y = Relu (t) }"
)


@pytest.mark.parametrize(
    "name",
    "boxes_scores_fp16 if_loud nan_reference score_threshold special_token yolo_head_f32".split(),
)
def test_the_traps_are_mismatches_in_resize(lab, name):
    lab.skip_before("0.27", "the traps' answers are for TVM 0.27")
    finding = lab.check(ZOOS / "hidden" / f"{name}.onnxtxt").finding
    assert (finding.status, finding.seen_in.op) == ("mismatch", "Resize")


@pytest.mark.parametrize(
    ("name", "culprit"),
    [("unchosen_expert", "LpPool"), ("resized_positions", "Resize"), ("zero_conv", None)],
)
def test_a_fault_counts_where_some_input_would_show_it(lab, name, culprit):
    lab.skip_before("0.27", "the traps' answers are for TVM 0.27")
    verdict = lab.check(ZOOS / "hidden" / f"{name}.onnxtxt")
    assert verdict.status == ("mismatch" if culprit else "passed")
    assert (verdict.finding and verdict.finding.seen_in.op) == culprit


@pytest.mark.parametrize("gate", list(GATES)[1::3])
def test_a_gate_hides_no_fault_and_makes_none(lab, gate):
    onnx.save(buried(proto(ERF), gate), lab.folder / "gated.onnx")
    finding = lab.check(lab.folder / "gated.onnx", **WRONG_ERF).finding
    assert (finding.seen_in.op, finding.hidden.cover) == ("Erf", Cover.GATE)
    right = lab.check(lab.folder / "gated.onnx")
    assert (right.status, right.checked) == ("passed", 1)


#: The Sin turns the last digits of TVM's sums into several times the tolerance.
MAGNIFYING = """(float[8,512] x, float[512,64] w) => (float[8,64] y) <float k = {9}> {
    m = MatMul (x, w)  s = Sin (m)  t = Sub (s, k)  y = Relu (t) }"""


#: TVM drops the product with 1.
TIMES_ONE = """(float[8,8] x) => (float[8,8] y) <float k = {1}> {
    s = Sin (x)  t = Mul (s, k)  y = Relu (t) }"""


@pytest.mark.parametrize(
    "graph", [CLOSED, MAGNIFYING, TIMES_ONE], ids=["plain", "magnifying", "times one"]
)
def test_a_right_model_is_built_once(lab, tmp_path, graph):
    (tmp_path / "counting.py").write_text(
        "def count(m):\n    open('builds', 'a').write('x')\n    return m"
    )
    lab.engine = lab.new_engine(cwd=tmp_path)
    assert lab.check(graph, pipeline="counting:count").checked == 1
    assert (tmp_path / "builds").read_text() == "x"


def test_the_users_tolerance_and_comparison_have_the_last_word(lab):
    case = lab.case(CLOSED, tolerance=1e-4, **WRONG_ERF)
    assert lab.check(case).status == "passed"
    assert lab.check(CLOSED, output_tolerances={"y": 1e-4}, **WRONG_ERF).status == "passed"
    trial = lab.check(CLOSED, **WRONG_ERF).trial
    opinions = {True: "passed", None: "mismatch"}
    for opinion, status in opinions.items():
        assert lab.judge.for_case(lambda *_, o=opinion: o, None).examine(trial).status == status


@pytest.mark.parametrize(
    "graph",
    [
        # TVM's Relu drops a NaN, which only arises where the mask is shut.
        """(float[40] x) => (float[40] y) <float z = {0}> { n = Neg (x)  m = Max (n, x)
            s = Sub (x, z)  p = Sqrt (s)  r = Relu (p)  c = Greater (x, z)
            y = Where (c, r, m) }""",
        # Only the slice of it that is cut away is computed on anything but zeros.
        """(float[2,4] x) => (float[2,1] y)
            <float[4] m = {0, 1, 1, 1}, int64[1] a = {0}, int64[1] b = {1}> { s = Mul (x, m)
            e = Erf (s)  t = Add (e, x)  y = Slice (t, a, b, b) }""",
        # It is wrong above zero alone, and that is where it is never selected.
        """(float[60] x) => (float[60] y) <float z = {0}> { r = Relu (x)  e = Erf (r)
            c = Greater (x, z)  y = Where (c, x, e) }""",
    ],
    ids=["nan", "constant", "guard"],
)
def test_what_no_input_could_bring_to_an_output_is_not_charged(lab, graph):
    shape = [dim.dim_value for dim in proto(graph).graph.input[0].type.tensor_type.shape.dim]
    feeds = ({"x": np.random.default_rng(0).standard_normal(shape, "f")},)
    assert lab.check(graph, feeds=feeds, **WRONG_ERF).status == "passed"


BRANCHES = """(float[3,5] x) => (float[3,5] y) { m = ReduceSumSquare <keepdims = 0> (x)
    n = Neg (m)  c = %s
    y = If <then_branch = t () => (float[3,5] a) { e = Erf (x)  a = Neg (e) },
            else_branch = f () => (float[3,5] b) { b = Abs (x) }> (c) }"""


def test_a_branch_that_no_input_takes_is_run_alone(lab):
    finding = lab.check(BRANCHES % "Less (m, n)", **WRONG_ERF).finding
    assert (finding.seen_in.op, finding.hidden.cover) == ("Erf", Cover.UNTAKEN_BRANCH)
    assert lab.check(BRANCHES % "Less (m, n)").checked == 1


def test_checked_leaves_out_nodes_that_only_ever_held_nan(lab):
    verdict = lab.check("""(float[6] x) => (float[6] y) <float k = {-1}> {
        a = Abs (x)  b = Sub (k, a)  c = Log (b)  d = IsNaN (c)  y = Where (d, x, a) }""")
    assert (verdict.status, verdict.checked) == ("passed", 0.8)
    assert 'a fault in Log "c" might not have shown' in verdict.notes


def test_without_inner_values_each_part_of_an_output_has_its_own_scale(lab):
    graph = """(float[3,5] x) => (float[5,6] y) <float k = {640}> { e = Erf (x)  b = Mul (x, k)
        both = Concat <axis = 0> (b, e)  y = Transpose (both) }"""
    verdict = lab.check(graph, pipeline="faulty_passes:fused_with_few_outputs")
    assert (verdict.status, verdict.finding.hidden.cover) == ("mismatch", Cover.SCALE)


@pytest.mark.lengthy
def test_a_hidden_fault_is_news_that_says_tvm_did_not_change(project):
    project.add("m.onnx", CLOSED)
    project.pytester.syspathinsert(ZOOS.parent)
    options = [
        "--tvm-pipeline=faulty_passes:tanh_gelu",
        "--tvm-baseline=b.toml",
        "--tvm-findings=1",
    ]
    project.run(*options, "--tvm-update-baseline", "--tvm-tolerance=1e-4").assert_outcomes(passed=1)
    result = project.run(*options)
    result.stdout.fnmatch_lines(["*TVM did not change*"])
    [case] = project.cases().values()
    assert (case["culprit"]["op"], case["reduction"]["verified"]) == ("Erf", "verified")
    assert not any(remedy["helps"] for remedy in case["remedies"])


def test_stale_memory_shows_every_time_and_in_the_script(project, lab):
    graph = "(float[P] x) => (float y) { y = ReduceSum <keepdims = 0> (x) }"
    feeds = ({"x": np.zeros(0, "f")},)
    lab.skip_if_mended(graph, shape_mode="dynamic", feeds=feeds)
    project.add("m.onnx", graph)
    project.run("--tvm-dim=P=0", "--tvm-shape-modes=dynamic", "--tvm-findings=1")
    [case] = project.cases().values()
    folder = project.path / "tvm-results" / case["reproducer"]
    assert "ReduceSum returns uninitialized memory" in (folder / "ISSUE.md").read_text()
    script = subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True)
    assert (script.returncode, "77." in script.stderr) == (1, True)


def test_what_onnxruntime_writes_into_its_inputs_is_not_taken_for_stale_memory(lab):
    feed = {name: np.ones(2, "f") for name in ("scale", "bias", "mean")}
    feed["x"] = np.arange(8, dtype="f").reshape(4, 2)
    path = MODELS / "bugs" / "batchnorm_training.onnxtxt"
    lab.skip_if_mended(path, feeds=(feed,))
    finding = lab.check(path, feeds=(feed,)).finding
    assert (finding.is_stale, finding.sample.feed["mean"].tolist()) == (False, [1, 1])


def test_a_hidden_fault_is_shown_by_what_feeds_it_and_the_rest_is_still_searched(lab):
    tail = " ".join(f"t{n + 1} = Neg (t{n})" for n in range(30))
    graph = f"""(float[3,5] x, float[3] z) => (float[3,5] y, float[3] w) <float k = {{9}}> {{
        e = Erf (x)  s = Sub (e, k)  y = Relu (s)  t0 = Abs (z)  {tail}  w = Neg (t30) }}"""
    shown_by = lab.check(graph, **WRONG_ERF).finding.model
    assert [node.op_type for node in shown_by.graph.node] == ["Erf"]
    result = lab.survey(graph, **WRONG_ERF)
    assert [each.culprit.op for each in result.findings] == ["Erf"]
    assert result.checked == pytest.approx(34 / 35, abs=1e-4)
