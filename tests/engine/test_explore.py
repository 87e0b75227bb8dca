import re
import tomllib

import pytest
from harness_kit import BATCHED_RELU, MISMATCH, model_text
from hypothesis import find, given, settings

from pytest_tvm import strategies

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
POOL = MISMATCH.replace("[1,1,5]", "[1,1,W]").replace("[1,1,3]", "[1,1,?]")
LOOKUP = model_text("(float[5,D] t, int64[N,M] i) => (float[N,M,D] y) { y = Gather (t, i) }")


def explore(lab, case, nonfinite=False):
    tried = []
    lab.engine = lab.new_engine(nonfinite=nonfinite, progress=tried.append)
    return lab.check(case), tried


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


def test_an_earlier_failure_is_tried_first(lab):
    case = lab.case(POOL, explore=20)
    first, searched = explore(lab, case)
    second, searched_again = explore(lab, case)
    assert (second.status, second.shapes) == ("mismatch", first.shapes)
    assert searched
    assert not searched_again


def test_dynamic_mode_compiles_once(lab):
    # This pipeline fails if it runs twice in one process.
    pipeline = "faulty_passes:poisons_the_next"
    lab.worker.retire()
    case = lab.case(
        BATCHED_RELU, explore=30, shape_mode="dynamic", pipeline=pipeline, explore_static=False
    )
    verdict = explore(lab, case)[0]
    assert (verdict.status, verdict.notes) == ("passed", ())
    # An example that is drawn twice counts once.
    assert re.fullmatch(
        r"(2\d|30) examples: \1 passed, 0 inconclusive, 0 discarded", verdict.message
    )


@pytest.mark.slow
def test_nan_comes_only_on_request(lab):
    case = lab.case(BATCHED_RELU, explore=60, shape_mode="dynamic")
    assert explore(lab, case)[0].status == "passed"
    assert "only the handling of NaN differs" in explore(lab, case, nonfinite=True)[0].finding.notes


def test_it_says_when_nearly_everything_was_discarded(lab):
    graph = "(float[N] x) => (float[6,7] y) <int64[2] s = {6, 7}> { y = Reshape (x, s) }"
    verdict = explore(lab, lab.case(graph, explore=10))[0]
    assert verdict.status == "inconclusive"
    assert "rejected nearly every example" in verdict.notes[0]


@seeded
@given(strategies.inputs(LOOKUP, dims={"M": 3}, max_elements=500))
def test_drawn_inputs_are_valid_and_bounded(feed):
    assert -5 <= feed["i"].min() <= feed["i"].max() < 5
    assert feed["i"].shape[1] == 3
    assert feed["t"].size + feed["i"].size <= 500


def test_drawn_sizes_reach_vector_widths_and_shrink_to_one():
    assert find(strategies.sizes(), lambda size: size > 30, settings=seeded) == 31
    assert find(strategies.shapes(LOOKUP), bool, settings=seeded) == {"t": [5, 1], "i": [1, 1]}
