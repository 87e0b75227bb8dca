"""The quick tests can fail: each mistake that is planted in a copy of the source turns one red."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERIFIED = "reproducer/test_script.py::test_a_script_that_does_not_show_the_fault_is_not_verified"
SPOILED = "adapt/test_output.py::test_a_file_that_was_spoiled_in_the_writing_is_not_published"
TAKEN = (
    "reduce/test_reduce.py"
    "::test_a_smaller_model_is_taken_only_with_the_same_fault_and_the_kept_operator"
)
DEATHS = (
    "judging/test_deaths.py::test_a_death_is_tvms_in_its_stages_and_where_it_has_damaged_the_heap"
)

#: mistake: (file, old text, new text, the test that must fail)
MUTANTS = {
    "repro.py is never run": (
        "reproducer/folder.py",
        "return self._judge.ask(job) == 1",
        "return True",
        VERIFIED,
    ),
    "adapt never runs the file that it wrote": (
        "adapt/adapter.py",
        "load_model(staged)",
        "found.trial.model.value",
        SPOILED,
    ),
    "the reducer accepts any failure": (
        "reduce/reducer.py",
        " start.shows_in(found):",
        " found:",
        TAKEN,
    ),
    "the reducer loses the cause's operator": (
        "reduce/reducer.py",
        "if self._kept_op and all(",
        "if False and all(",
        TAKEN,
    ),
    "the reducer has no deadline": (
        "reduce/reducer.py",
        "raise _SpentError",
        "pass",
        "reduce/test_reduce.py::test_the_budget_holds_though_no_cut_can_be_tried",
    ),
    "a failure is not confirmed in a fresh worker": (
        "judging/runs.py",
        "if not has_failed or (was_fresh and not lacks_kernel):",
        "if True:",
        "isolation/test_workers.py::test_what_one_case_leaves_behind_cannot_fail_the_next",
    ),
    "rounding in one sample excuses the next": (
        "judging/runs.py",
        "if part.status.is_red or ",
        "if True or ",
        "judging/test_kinds_of_trap.py::test_a_later_sample_is_judged_though_the_first_is_rounding",
    ),
    "a broken toolchain is an operator's fault": (
        "judging/acquittals.py",
        "if is_suspect and all(",
        "if False and all(",
        "judging/test_kinds_of_trap.py"
        "::test_a_pipeline_that_the_target_refuses_is_the_toolchains_fault",
    ),
    "a damaged heap is not TVM's fault": (
        "judging/deaths.py",
        'if death.position.stage == "compare" and death.kind == "crash":',
        "if False:",
        DEATHS,
    ),
    "a comparison without an opinion accepts": (
        "judging/own_comparison.py",
        "if opinions[0] is True and not objections",
        "if not objections",
        "reproducer/test_postable_reports.py::test_a_hook_that_accepts_one_sample_excuses_no_other",
    ),
    "the tolerance is ten times as wide": (
        "models/compare.py",
        "errors > allowed",
        "errors > 10 * allowed",
        "models/test_compare.py::test_the_tolerance_scales_with_the_output",
    ),
    "a far worse mismatch stays known": (
        "report/baseline.py",
        "is_same and not (is_worse or result.provisional)",
        "is_same and not result.provisional",
        "report/test_baseline_file.py::test_a_mismatch_that_grows_far_worse_is_news",
    ),
    "a pass that is skipped now is no news": (
        "report/baseline.py",
        'return "changed" if line and line.status is Status.PASSED else None',
        "return None",
        "report/test_baseline_file.py::test_verdict",
    ),
    "an unknown release is held to the oldest": (
        "report/baseline.py",
        "older[-1] if older",
        "older[0] if older",
        "report/test_baseline_file.py::test_a_release_is_held_to_its_own_line_or_else_the_nearest",
    ),
}


@pytest.mark.parametrize("mistake", MUTANTS)
def test_a_quick_test_catches(mistake, tmp_path):
    name, old, new, test = MUTANTS[mistake]
    source = shutil.copytree(ROOT / "src", tmp_path / "src")
    file = source / "pytest_tvm" / name
    text = file.read_text(encoding="utf-8")
    assert old in text, "the source has changed, so this mutant needs a new text"
    file.write_text(text.replace(old, new), encoding="utf-8")

    options = ["-qx", "--tb=line", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'run'}"]
    command = [sys.executable, "-m", "pytest", *options, f"tests/{test}"]
    search_path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path}
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert f"FAILED tests/{test}" in run.stdout, run.stdout + run.stderr
