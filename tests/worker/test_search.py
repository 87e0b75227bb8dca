import numpy as np
import onnx
import pytest
from harness_kit import BATCHED_RELU, RELU, ZOOS
from onnx import numpy_helper

from pytest_tvm.core.case import InputSetting, ShapeSet


def test_different_dims_get_different_sizes(lab):
    verdict = lab.check("(float[A,?,B,-1] x) => (float[?,?,?,?] y) { y = Relu (x) }")
    assert verdict.status == "passed"
    assert len(set(verdict.shapes["x"])) == 4
    assert 1 not in verdict.shapes["x"]


def test_dims_that_must_agree_do_and_the_rest_stay_apart(lab):
    shapes = lab.check(
        "(float[?,?] a, float[?,?] b) => (float[?,?] y) { y = MatMul (a, b) }"
    ).shapes
    assert shapes["a"][1] == shapes["b"][0]
    assert len({shapes["a"][0], shapes["a"][1], shapes["b"][1]}) == 3


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_an_input_of_unknown_rank_gets_the_rank_that_runs(lab, rank):
    graph = f"(float[] x) => (float[] y) {{ y = Transpose <perm = {[*range(rank)]}> (x) }}"
    assert len(lab.check(graph).shapes["x"]) == rank


def test_an_image_is_large_enough_for_the_net(lab):
    graph = """(float[N,C,H,W] x) => (float[?,?,?,?] y) <float[1,3,1,1] w = {1, 2, 3}> {
        c = Conv (x, w)
        y = MaxPool <kernel_shape = [40, 40], strides = [20, 20]> (c) }"""
    verdict = lab.check(graph)
    assert verdict.status == "passed"
    assert verdict.shapes["x"] == [2, 3, 64, 96]


def test_a_size_hidden_in_a_reshape_is_found(lab):
    graph = "(float[N,D] x) => (float[?,?,?] y) <int64[3] s = {0, 6, 7}> { y = Reshape (x, s) }"
    assert lab.check(graph).shapes["x"][1] == 42


def test_a_size_that_no_constant_spells_out_is_found(lab):
    graph = f"""(float[N,1,H,W] x) => (float[?,?] y) <float[25] w = {{{", ".join("1" * 25)}}}> {{
        p = MaxPool <kernel_shape = [8, 8], strides = [8, 8]> (x)
        f = Flatten (p)  y = MatMul (f, w) }}"""
    assert [size // 8 for size in lab.check(graph).shapes["x"][2:]] in ([5, 5], [25, 1], [1, 25])


def test_a_dim_that_is_a_formula_follows_it(lab):
    graph = '(float[past] a, float["past + 1"] b) => (float[?] y) { y = Concat <axis = 0> (a, b) }'
    verdict = lab.check(graph, shape_mode="dynamic")
    assert verdict.status == "passed"
    assert verdict.shapes["b"][0] == verdict.shapes["a"][0] + 1


CACHED_DECODER = """(float[B,seq] x, float[B,past_length] past, float[B,total] mask)
    => (float[?,?] y) { all = Concat <axis = 1> (past, x)  y = Mul (all, mask) }"""


def test_a_mask_covers_the_cache_and_the_new_steps(lab):
    shapes = lab.check(CACHED_DECODER).shapes
    assert shapes["mask"][1] == shapes["past"][1] + shapes["x"][1]


def test_an_empty_cache_works(lab):
    verdict = lab.check(CACHED_DECODER, shape_sets=(ShapeSet({"past_length": 0}),))
    assert (verdict.status, verdict.shapes["past"][1]) == ("passed", 0)


def test_dynamic_mode_runs_two_sizes_if_it_may_choose(lab):
    automatic = lab.check(BATCHED_RELU, shape_mode="dynamic")
    assert [sample.shapes["x"] for sample, _ in automatic.runs if not sample.edge] == [
        [2, 3],
        [3, 3],
    ]
    chosen = lab.check(BATCHED_RELU, shape_mode="dynamic", shape_sets=(ShapeSet({"N": 5}),))
    assert [sample.shapes["x"] for sample, _ in chosen.runs] == [[5, 3]]


BRANCHES = """(%s k, float[2] x) => (float[2] y) <int64 rate = {16000}, float far = {99}> { %s
    y = If <then_branch = t () => (float[2] a) { a = Neg (x) },
            else_branch = e () => (float[2] b) { b = Identity (x) }> (c) }"""


@pytest.mark.parametrize(
    ("kind", "condition"),
    [
        ("bool", "c = Identity (k)"),
        ("bool", "c = Not (k)"),
        ("int64", "c = Equal (k, rate)"),
        ("float", "g = Less (far, k)  c = Not (g)"),
    ],
)
def test_a_switch_runs_both_branches(lab, kind, condition):
    verdict = lab.check(BRANCHES % (kind, condition))
    assert (verdict.status, verdict.notes) == ("passed", ())
    assert {(s.feed["x"] == s.expected["y"]).all() for s, _ in verdict.runs} == {True, False}


def test_other_values_are_tried_where_the_first_give_nan(lab):
    verdict = lab.check(
        "(float[9] x) => (float[9] y) { a = Mul (x, x)  b = Mul (a, x)  y = Log (b) }"
    )
    assert verdict.status == "passed"
    assert verdict.runs[0][0].feed["x"].min() > 0


def test_only_nan_proves_nothing(lab):
    verdict = lab.check("(float[3] x) => (float[3] y) <float n = {nan}> { y = Add (x, n) }")
    assert verdict.status == "inconclusive"
    assert 'inputs."x"' in verdict.message


def test_nan_that_the_model_plants_must_get_through(lab):
    verdict = lab.check(
        "(float[2] x) => (float[1] y) <float[2] h = {nan, 0}> { a = Add (x, h) y = ReduceSum (a) }"
    )
    assert verdict.status == "passed"
    assert "only that NaN gets through" in verdict.notes[-1]


OFFSET_INDEX = """(float[4] t, int64[2] ids) => (float[2] y) <int64 k = {1000}> {
    a = Neg (ids)  b = Add (a, k)  y = Gather (t, b) }"""


def test_if_no_value_works_the_input_is_named_with_lines_to_write(lab):
    verdict = lab.check(OFFSET_INDEX)
    assert verdict.status == "no-reference"
    assert 'for input "ids"' in verdict.message
    assert 'inputs."ids" = { range' in verdict.message
    assert (
        lab.check(OFFSET_INDEX, inputs={"ids": InputSetting(range=(997, 1001))}).status == "passed"
    )


def test_settings_that_onnxruntime_rejects_are_the_models_fault(lab):
    graph = "(float[A] a, float[B] b) => (float[?] y) { y = Add (a, b) }"
    assert lab.check(graph, shape_sets=(ShapeSet({"A": 2, "B": 3}),)).status == "invalid-model"


def test_a_pass_that_ignores_its_input_is_noted(lab):
    graph = "(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { z = Sub (x, x)  y = Add (z, w) }"
    assert "proves little" in lab.check(graph).notes[0]
    assert lab.check(RELU).notes == ()


@pytest.mark.parametrize(
    ("graph", "offset", "status", "note"),
    [
        ("(int16[2] x) => (int16[2] y) { y = Relu (x) }", 0, "passed", "onnx.reference is"),
        ("(int16[2] x) => (int16[2] y) { y = Relu (x) }", 1, "passed", "agrees with onnx.ref"),
        ("(float[2] x) => (float[2] y) { y = Relu (x) }", 1, "passed", "agrees with onnxruntime"),
    ],
)
def test_stored_outputs(lab, tmp_path, graph, offset, status, note):
    data = tmp_path / "test_data_set_0"
    data.mkdir()
    x = np.array([-3, 4], "int16" if "int16" in graph else "float32")
    onnx.save_tensor(numpy_helper.from_array(x), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(np.maximum(x, 0) + offset), data / "output_0.pb")
    verdict = lab.check(graph)
    assert verdict.status == status
    assert any(note in each for each in verdict.notes)


def test_small_values_that_are_all_lost_do_not_pass(lab, tmp_path):
    """In float16, TVM adds 1 and e^-10 to 1, so it gives 0 for -4.5e-5."""
    data = tmp_path / "test_data_set_0"
    data.mkdir()
    x = np.array([0, -10], "float16")
    y = (x - np.log1p(np.exp(np.float64(-10)))).astype("float16")
    onnx.save_tensor(numpy_helper.from_array(x), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(y), data / "output_0.pb")
    graph = "(float16[2] x) => (float16[2] y) { y = LogSoftmax (x) }"
    verdict = lab.check(graph)
    assert verdict.status == "inconclusive"
    assert "no correct digit in 1 small value" in verdict.message
    assert lab.check(graph, tolerance=4e-3).status == "passed"


WINDOW = ZOOS / "blocked" / "vad_window_inside_if.onnxtxt"


def test_a_long_window_and_a_batch_under_two_names_are_found_for_each_branch(lab):
    verdict = lab.check(WINDOW)
    assert verdict.status == "passed"
    (batch, window), state = verdict.shapes["audio"], verdict.shapes["state"]
    assert (batch, state[1]) == (2, 2)
    assert window > 64
    assert {s.feed["sr"] == 16000 for s, _ in verdict.runs} == {True, False}


def test_a_refusal_in_a_branch_names_the_input_that_reaches_that_node(lab):
    message = lab.check(WINDOW, shape_sets=(ShapeSet({"audio[1]": 9}),)).message
    assert 'for input "audio": Non-zero status code returned while running Pad' in message
    assert "inputs." not in message


def test_a_size_that_only_the_other_branch_takes_is_an_edge(lab):
    graph = """(float[N] x, int64 rate) => (float[?] y)
      <int64 wide = {16000}, int64[2] far = {0, 4}> { c = Equal (rate, wide)
      y = If (c) <then_branch = t () => (float[?] a) { a = Neg (x) },
                  else_branch = e () => (float[?] b) { b = Pad <mode = "reflect"> (x, far) }> }"""
    runs = lab.check(graph, shape_mode="dynamic").runs
    assert [s.feed["rate"] for s, _ in runs if s.shapes["x"] == [1]] == [16000]
