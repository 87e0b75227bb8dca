"""Workarounds in a baseline, and what they make of a model's verdict."""

import re
import shutil

import pytest
from harness_kit import RELEASES, STORED, pinned_results
from msgspec.structs import replace
from sample_reports import case, report

from pytest_tvm.core.result import Remedy
from pytest_tvm.report.baseline import read_baseline
from pytest_tvm.report.history import Listing
from pytest_tvm.report.markdown import render_summary
from pytest_tvm.report.standing import standing_of
from pytest_tvm.report.store import read_report

FOLD = Remedy("fold", True, how="--tvm-rewrite=fold", command="pytest-tvm adapt zoo/a.onnx -o b")
USELESS = Remedy("fold", False)
LIBRARIES = {"tvm": "0.27.0"}


def failure(*remedies, cause="c", **fields):
    return case(status="crash", cause=cause, remedies=list(remedies), model_sha256="aa", **fields)


def told_after(path, updates, night):
    for each in updates:
        baseline = read_baseline(path, may_be_missing=True)
        baseline.update([baseline.judge(each, LIBRARIES)], LIBRARIES)
    baseline = read_baseline(path, may_be_missing=False)
    baseline.follow(["zoo"], {night.model: Listing(["opset17-static"], "aa")})
    return baseline.judge(night, LIBRARIES).workaround


@pytest.mark.parametrize(
    ("update", "night", "is_told"),
    [
        (failure(), failure(), True),
        (failure(USELESS, device="none"), failure(), True),
        (failure(USELESS), failure(), False),
        (failure(), failure(USELESS), False),
        (failure(), failure(cause="other"), False),
        (failure(cause="other"), failure(cause="other"), False),
        (case(), failure(), False),
    ],
    ids=["kept", "not run", "dropped", "tried tonight", "changed", "replaced", "fixed"],
)
def test_a_workaround_lasts_as_long_as_its_fault(tmp_path, update, night, is_told):
    told = told_after(tmp_path / "b.toml", [failure(FOLD), update], night)
    assert told == (replace(FOLD, recorded=True) if is_told else None)


def test_a_baseline_without_any_workaround_says_how_to_get_them():
    for remedies in ([], [FOLD]):
        summary = render_summary(report(failure(*remedies, baseline="known")))
        assert ("An update searches for them" in summary) == (not remedies)


def test_a_model_that_moved_is_not_given_the_command_for_its_old_path(tmp_path):
    told = told_after(tmp_path / "b.toml", [failure(FOLD)], failure(model="zoo/moved.onnx"))
    assert (told.how, told.command) == (FOLD.how, "")


@pytest.mark.parametrize("release", RELEASES)
def test_an_update_of_a_releases_baseline_adds_only_workarounds(tmp_path, release):
    stored = STORED / release / "exports.toml"
    path = tmp_path / shutil.copy(stored, tmp_path)
    whole = read_report(pinned_results("exports", tmp_path, release))
    assert read_baseline(path, may_be_missing=False).update(whole.cases, whole.environment)
    text, added = re.subn(r", works_with = {[^}]*}", "", path.read_text())
    assert text == stored.read_text()
    assert added == sum(bool(each.workaround) for each in whole.cases)


@pytest.mark.parametrize(
    ("cases", "verdict", "is_blocked"),
    [
        ([failure(FOLD), case(shape_mode="dynamic")], "passing after a rewrite", False),
        ([failure(FOLD), failure(USELESS, shape_mode="dynamic")], "failing", True),
        ([failure(), case(rewrite="fold")], "passing after a rewrite", False),
        ([failure(), case(rewrite="fold", shape_mode="dynamic")], "partly failing", True),
        ([failure(FOLD, device="none")], "failing", False),
        ([case(status="slower")], "failing", False),
        ([case(status="unchanged")], "unchanged", False),
    ],
)
def test_a_model_runs_after_a_rewrite_only_if_each_failing_case_does(cases, verdict, is_blocked):
    standing = standing_of("zoo/a.onnx", cases)
    assert (standing.verdict, standing.is_blocked) == (verdict, is_blocked)
