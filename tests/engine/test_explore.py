import re
import tomllib

from harness_kit import BATCHED_RELU, MISMATCH, case_of, model_text
from hypothesis import find, given, settings

from pytest_tvm import strategies
from pytest_tvm.engine.explore import Explorer

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
POOL = MISMATCH.replace("[1,1,5]", "[1,1,W]").replace("[1,1,3]", "[1,1,?]")
LOOKUP = model_text("(float[5,D] t, int64[N,M] i) => (float[N,M,D] y) { y = Gather (t, i) }")


def explore(checker, case, memory=None, nonfinite=False):
    tried = []
    return *Explorer(checker, case, None, memory, nonfinite, tried.append).explore(), tried


def test_a_failure_shrinks_to_width_one_and_can_be_pinned(project):
    project.add("pool.onnx", POOL)
    project.run("--tvm-explore=50", "-k", "explore").assert_outcomes(failed=1)
    case = project.cases()["zoo/pool.onnx::opset18-explore"]
    assert (case["status"], case["shapes"]) == ("mismatch", {"x": [1, 1, 1]})
    assert case["reduction"]["verified"] == "verified"
    [pin] = [note.partition("\n")[2] for note in case["notes"] if note.startswith("pin")]
    assert tomllib.loads(pin)["models"]["pool.onnx"] == {
        "input-shapes": [{"x": [1, 1, 1]}],
        "inputs": {"x": {"value": 0}},
    }


def test_an_earlier_failure_is_tried_first(checker, tmp_path):
    case, memory = case_of(tmp_path, POOL, explore=20), tmp_path / "memory"
    first, _, searched = explore(checker, case, memory)
    second, outcome, searched_again = explore(checker, case, memory)
    assert (outcome.status, second.shape_sets) == ("mismatch", first.shape_sets)
    assert searched
    assert not searched_again


def test_dynamic_mode_compiles_once(checker, tmp_path):
    # This pipeline fails if it runs twice in one process.
    pipeline = "faulty_passes:poisons_the_next"
    checker.worker.retire()
    case = case_of(tmp_path, BATCHED_RELU, explore=30, shape_mode="dynamic", pipeline=pipeline)
    outcome = explore(checker, case)[1]
    assert (outcome.status, outcome.notes) == ("passed", ())
    # An example that is drawn twice counts once.
    assert re.fullmatch(
        r"(2\d|30) examples: \1 passed, 0 inconclusive, 0 discarded", outcome.message
    )


def test_nan_comes_only_on_request(checker, tmp_path):
    case = case_of(tmp_path, BATCHED_RELU, explore=60, shape_mode="dynamic")
    assert explore(checker, case)[1].status == "passed"
    assert "only the handling of NaN differs" in explore(checker, case, nonfinite=True)[1].notes


def test_it_says_when_nearly_everything_was_discarded(checker, tmp_path):
    graph = "(float[N] x) => (float[6,7] y) <int64[2] s = {6, 7}> { y = Reshape (x, s) }"
    outcome = explore(checker, case_of(tmp_path, graph, explore=10))[1]
    assert outcome.status == "inconclusive"
    assert "rejected nearly every example" in outcome.notes[0]


@seeded
@given(strategies.inputs(LOOKUP, dims={"M": 3}, max_elements=500))
def test_drawn_inputs_are_valid_and_bounded(feed):
    assert 0 <= feed["i"].min() <= feed["i"].max() < 5
    assert feed["i"].shape[1] == 3
    assert feed["t"].size + feed["i"].size <= 500


def test_drawn_sizes_reach_vector_widths_and_shrink_to_one():
    assert find(strategies.sizes(), lambda size: size > 30, settings=seeded) == 31
    assert find(strategies.shapes(LOOKUP), bool, settings=seeded) == {"t": [5, 1], "i": [1, 1]}
