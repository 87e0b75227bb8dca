"""Each model in zoos/stories once got a report that was false. Its first line has the truth."""

import re
import shutil
import subprocess
import sys

import pytest
from harness_kit import IMPORT_ERROR, MISMATCH, TVM, ZOOS

from pytest_tvm.core.known import Known
from pytest_tvm.core.result import Gravity

STORIES = ZOOS / "stories"


class Story:
    def __init__(self, project, name):
        [self.case] = [case for case in project.cases().values() if name in case["model"]]
        self.folder = project.path / "tvm-results" / self.case["reproducer"]
        self.issue = (self.folder / "ISSUE.md").read_text(encoding="utf-8")
        self.title = self.issue.partition("\n")[0].partition("[ONNX] ")[2]
        self.notes = "\n".join(self.case["notes"])


@pytest.fixture
def tell(project, lab):
    def tell(*names, mode="static"):
        """Runs those stories, in that order, and gives the last."""
        lab.skip_before("0.27", "the stories are of TVM 0.27")
        for number, name in enumerate(names):
            lab.skip_if_mended(STORIES / f"{name}.onnxtxt", shape_mode=mode)
            shutil.copy(STORIES / f"{name}.onnxtxt", project.zoo / f"{number}-{name}.onnxtxt")
        project.run(f"--tvm-shape-modes={mode}", "--tvm-findings=1")
        return Story(project, names[-1])

    return tell


def line_at(place):
    return (TVM / place["file"]).read_text(encoding="utf-8").splitlines()[place["line"] - 1]


def test_a_concat_that_gives_a_shape_is_no_limit_of_its_reader(tell):
    story = tell("concat_constants_not_a_limit")
    assert (story.case["culprit"]["op"], story.case["gravity"]) == ("Concat", "error")
    assert story.title.startswith("Concat with constant inputs makes ReduceLogSum fail to import")
    assert "Feature request" not in story.issue
    assert "shapeexpr-import-error-09a61e" in story.case["former_causes"]
    converter, *_, refusal = story.case["findings"][0]["source"]
    assert converter["function"] == "Concat._impl_v13"
    assert ("def _impl_v13" in line_at(converter), "raise" in line_at(refusal)) == (True, True)
    ir = (story.folder / "ir" / "imported.py").read_text()
    assert '#   "v0": R.Shape([1, -2])' in ir
    assert "def main(x0: R.Tensor(" in ir
    assert ir.rstrip() in story.issue


def test_an_assert_below_the_frontend_is_no_stated_limit(lab):
    lab.skip_before("0.27", "the stories are of TVM 0.27")
    found = lab.locate(STORIES / "clip_not_a_stated_limit.onnxtxt", shape_mode="dynamic").diagnosis
    assert (found.culprit.op, found.raiser, found.gravity) == ("Add", "Clip", Gravity.ERROR)
    assert found.finding.gravity is Gravity.ERROR


@pytest.mark.slow
def test_a_case_has_its_own_notes_and_says_whose_reproducer_it_shares(tell):
    story = tell("length_mask", "anchor_grid")
    assert story.case["culprit"]["op"] == "Range"
    assert not re.search("GreaterOrEqual|Where", story.notes)
    assert "its reproducer is cut from zoo/0-length_mask.onnxtxt" in story.notes


@pytest.mark.slow
def test_the_long_way_from_a_lost_size_to_its_victim_is_cut_out(lab):
    lab.skip_before("0.27", "earlier releases compile it")
    smallest = lab.reduce(lab.locate(STORIES / "anchor_grid.onnxtxt", shape_mode="static"))
    ops = [node.op_type for node in smallest.model.graph.node]
    assert ops == ["Shape", "Gather", "Cast", "Range", "Sub"]


@pytest.mark.slow
def test_bare_compile_is_not_called_right_where_it_is_wrong_too(tell):
    story = tell("batchnorm_bare_is_not_right")
    assert "is right" not in story.issue + story.notes
    assert "It fails without `DecomposeOpsForInference` too" in story.issue
    assert story.case["culprit"]["pass"] is None
    assert story.case["cause"] == "batchnormalization-mismatch-3d3eb1"  # as 5c7d92b has it
    assert "running_var" in story.title
    assert "An error is relative" in story.issue


@pytest.mark.slow
def test_the_node_that_first_declares_a_wrong_shape_is_the_culprit(tell):
    story = tell("nms_blamed_on_add")
    assert story.title == "NonMaxSuppression declares the wrong shape"
    assert story.case["reduction"] | {"nodes_before": 0} == {
        "nodes_before": 0,
        "nodes_after": 2,
        "verified": "verified",
        "holds_weights": False,
    }
    assert any(each.startswith("add-mismatch-") for each in story.case["former_causes"])


@pytest.mark.slow
def test_regression_tests_run_together_and_fail_for_their_own_reason(tell, project):
    project.add("pool.onnx", MISMATCH)
    story = tell("dotted")
    assert story.title == "ReduceMean gives the wrong dtype with int32 data"
    assert "matches a known bug" in story.notes
    tests = list(project.path.glob("tvm-results/repro/*/regression.py"))
    assert "input.1" not in (story.folder / "regression.py").read_text()
    command = [sys.executable, "-m", "pytest", "--tb=short", "--disable-plugin-autoload", *tests]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert "2 failed" in output
    assert "dtypes int64, int32 mismatch" in output


def is_known_as(cause, fault):
    """To a baseline that has only that cause."""
    return Known(fault.status, cause, also=[]).has(fault, [fault])


def test_the_node_that_loses_a_size_is_the_culprit_and_its_old_cause_stays_known(lab):
    lab.skip_before("0.27", "earlier releases import it")
    found = lab.locate(STORIES / "t5_blamed_on_where.onnxtxt", shape_mode="dynamic").diagnosis
    assert (found.culprit.op, found.raiser) == ("Expand", "Gather")
    assert is_known_as("where-import-error-b3398e", found.as_fault())  # as 5c7d92b has it
    assert not is_known_as("range-import-error-b3398e", found.as_fault())


def test_titles_name_what_sets_a_fault_off(project):
    project.add("pow.onnx", IMPORT_ERROR)
    project.add(
        "topk.onnx", "(float[5] x, int64[1] k) => (float[?] y, int64[?] i) { y, i = TopK (x, k) }"
    )
    project.run("--tvm-findings=1")
    power, top_k = Story(project, "pow"), Story(project, "topk")
    assert power.title.startswith("Pow fails to import with int64 input Y: Binary operators must")
    assert "The same model passes with float32 in place of int64." in power.issue
    assert top_k.title.startswith("Feature request: support TopK with non-constant K (")
