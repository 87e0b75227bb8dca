"""`adapt --split`. Det stands for any node that TVM lacks and no rewrite mends."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from chain_kit import dims_in, noise, operators_in, run_plainly
from harness_kit import BATCHED_RELU, ZOOS

from pytest_tvm.adapt.output import Output
from pytest_tvm.cli import main

WEIGHT = "float[2,2] w = {1, -2, 3, 0.5}"
ENDS_BLOCKED = f"""(float[N,2,2] x) => (float[N] y) <{WEIGHT}> {{
    a = MatMul (x, w)  b = MatMul (a, w)  y = Det (b) }}"""
ALL_BLOCKED = "(float[2,2] x) => (float y) { y = Det (x) }"
NOISY = f"""(float[N,2] x) => (float[N,2] y) <{WEIGHT}> {{
    n = RandomNormalLike (x)  a = Add (x, n)  u = RandomUniformLike (a)  s = Max (a, u)
    b = MatMul (s, w)  c = MatMul (b, w)  m = RandomUniformLike (c)  y = Mul (c, m) }}"""
#: Nothing is selected on any input that is drawn.
SELECTING = f"""(float[6] score, float[6,2,2] x) => (float[6,2,2] y, float[K] z)
    <{WEIGHT}, float far = {{1e30}}> {{
    keep = Greater (score, far)  rows = Compress <axis = 0> (x, keep)  d = Det (rows)  z = Neg (d)
    all = Concat <axis = 0> (score, d)  top = ReduceMax (all)  a = Mul (x, top)
    y = MatMul (a, w) }}"""


@pytest.fixture
def adapt(project, capsys):
    def run(model, *options):
        path = project.add("m.onnx", model) if isinstance(model, str) else model
        return main(["adapt", str(path), "-o", "out.onnx", *options]), capsys.readouterr().out

    return run


def written():
    return sorted(path.name for path in Path().glob("out*"))


def test_a_blocked_model_is_offered_the_split_that_it_then_gets(adapt):
    status, said = adapt(ENDS_BLOCKED)
    division = "TVM gets 94% of the work, and onnxruntime runs Det"
    assert (status, written()) == (1, [])
    assert f"add --split. Then {division}" in said
    status, said = adapt(ENDS_BLOCKED, "--split")
    assert (status, written()) == (0, ["out.after.onnx", "out.onnx"])
    assert division in said
    assert operators_in("out.onnx") == ["MatMul", "MatMul"]
    assert operators_in("out.after.onnx") == ["Det"]
    metadata = {each.key: each.value for each in onnx.load("out.onnx").metadata_props}
    assert list(json.loads(metadata["pytest-tvm.dims"])) == ["N"]


def test_a_large_part_is_offered_untried(adapt):
    nodes = " ".join(f"v{number + 1} = Sin (v{number})" for number in range(201))
    status, said = adapt(f"(float[2,2] v0) => (float y) {{ {nodes}  y = Det (v201) }}")
    assert status == 1
    assert "add --split. Then TVM may get 99% of the work" in said


def test_a_model_that_runs_is_not_split(adapt):
    assert (adapt(BATCHED_RELU, "--split")[0], written()) == (0, ["out.onnx"])


def test_no_split_is_offered_or_written_where_no_work_is_left(adapt):
    assert "--split" not in adapt(ALL_BLOCKED)[1]
    status, said = adapt(ALL_BLOCKED, "--split")
    assert (status, written()) == (1, [])
    assert "no work is left" in said


def test_random_parts_are_judged_on_the_same_numbers(adapt):
    status, said = adapt(NOISY, "--split")
    assert (status, written()) == (0, ["out.after.onnx", "out.before.onnx", "out.onnx"])
    assert "the parts together give the original's outputs" in said


@pytest.mark.slow
def test_a_chain_with_random_parts_is_the_original_once_both_are_seeded(adapt):
    assert adapt(NOISY, "--split")[0] == 0
    errors, share = run_plainly("zoo/m.onnx", "out.onnx", [{"x": noise(n, 2)} for n in (1, 77)])
    assert (max(errors) < 1e-5, share) == (True, 1)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [("out.before.onnx", "Add", "Sub"), ("out.after.onnx", "Mul", "Div")],
)
def test_a_random_part_that_was_spoiled_in_the_writing_stops_all(
    adapt, monkeypatch, name, right, wrong
):
    stage = Output.stage

    def spoil(output, model, folder):
        if output.path.name == name:
            text = model.SerializeToString().replace(right.encode(), wrong.encode())
            model = onnx.ModelProto.FromString(text)
        return stage(output, model, folder)

    monkeypatch.setattr(Output, "stage", spoil)
    status, said = adapt(NOISY, "--split")
    assert (status, written()) == (1, [])
    assert "the parts together differ" in said


def test_a_size_that_depends_on_the_data_stays_open_though_no_input_moved_it(adapt):
    status, said = adapt(SELECTING, "--split")
    assert status == 0, said
    assert dims_in("out.onnx")["d"] == ["cut0"]
    assert "cut0 0.." in said


def test_work_is_weighed_on_values_that_give_the_last_layers_something_to_do(adapt, project):
    graph = f"""(float[2,2] x, float speed) => (float[K,2] y)
        <{WEIGHT}, float zero = {{0}}, float one = {{1}}, float many = {{99}},
        int64[1] last = {{1}}> {{
        a = MatMul (x, w)  b = MatMul (a, w)  d = Det (b)  s = Sign (speed)  n = Mul (s, many)
        r = Range (zero, n, one)  u = Unsqueeze (r, last)  m = Mul (u, d)  e = RandomUniformLike (m)
        c = Concat <axis = 1> (m, e)  y = MatMul (c, w) }}"""
    (project.zoo / "tvm-zoo.toml").write_text('[models."m.onnx".inputs]\nspeed = {value = -1.0}')
    status, said = adapt(graph, "--split")
    assert (status, operators_in("out.onnx")) == (0, ["Concat", "MatMul"]), said
    assert "cut0 0..99" in said


def test_a_zoo_keeps_the_names_of_parts_free(project, capsys):
    project.add("m.onnx", ENDS_BLOCKED)
    project.add("m.after.onnx", BATCHED_RELU)
    assert main(["adapt", "zoo", "-o", "out/", "--split"]) == 0
    assert "runs split, 94% of its work" in capsys.readouterr().out
    assert operators_in("out/m.after.onnx") == ["Det"]
    [other] = Path("out").glob("m.after-*.onnx")
    assert operators_in(other) == ["Relu"]


@pytest.mark.slow
def test_a_zoos_table_offers_the_split(project, capsys):
    project.add("m.onnx", ENDS_BLOCKED)
    assert main(["adapt", "zoo", "-o", "out/"]) == 1
    assert "blocked by Det (unsupported); --split runs 94% of its work" in capsys.readouterr().out


@pytest.mark.slow
def test_a_selection_is_right_on_inputs_that_select(adapt):
    assert adapt(SELECTING, "--split")[0] == 0
    scores = [np.where(np.arange(6) < count, 2e30, 1).astype("f") for count in (0, 2, 6)]
    feeds = [{"score": each, "x": noise(6, 2, 2)} for each in scores]
    assert max(run_plainly("zoo/m.onnx", "out.onnx", feeds)[0]) < 1e-5


@pytest.mark.slow
def test_the_detector_has_all_its_convolutions_in_tvm(adapt, lab):
    lab.skip_before("0.26", "its NonMaxSuppression has another fault")
    path = ZOOS / "blocked" / "detector_with_nms.onnx"
    assert adapt(path, "--split")[0] == 0
    assert operators_in("out.onnx").count("Conv") == operators_in(path).count("Conv")
    # From no box to about fifty. On far larger values scores tie at 1, and rounding orders them.
    scales = {6: 0.5, 1: 1, 3: 3}
    feeds = [{"images": noise(1, 3, 160, 160, seed=seed) * by} for seed, by in scales.items()]
    errors, share = run_plainly(path, "out.onnx", feeds)
    assert (max(errors) < 1e-4, share) == (True, 1)


@pytest.mark.slow
def test_a_top_k_whose_k_depends_on_the_data(adapt):
    path = ZOOS / "blocked" / "mask_select_topk.onnxtxt"
    assert adapt(path, "--split")[0] == 0
    feeds = [{"logits": noise(12) + shift, "boxes": noise(12, 4)} for shift in (-9, -1.5, 0, 9)]
    assert max(run_plainly(path, "out.onnx", feeds)[0]) < 1e-5
