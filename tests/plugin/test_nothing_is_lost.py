"""What an earlier run left in the results folder, and what the next run may do with it."""

import os
import signal

import pytest
from harness_kit import RELU, UNSUPPORTED, proto

from pytest_tvm.core.outdir import OutDir
from pytest_tvm.report.baseline_file import BaselineTables

QUICK = ("--tvm-reduce=0", "--tvm-findings=1")
UPDATING = ("--tvm-baseline=baseline.toml", "--tvm-update-baseline")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def earlier_run(project, *causes, out="tvm-results"):
    """Its reproducers hold a model that passes now."""
    earlier = OutDir(project.path / out, os.urandom(8).hex())
    earlier.begin()
    earlier.write("report.json", b"last night's")
    for cause in causes:
        earlier.write(f"repro/{cause}/model.onnx", proto(RELU).SerializeToString())
        earlier.write(f"repro/{cause}/ISSUE.md", b"a draft")
    earlier.end()
    return earlier.path


def test_a_reproducer_that_is_run_or_edited_stays_whole_beside_the_new_one(project):
    project.add("celu.onnx", UNSUPPORTED)
    project.run(*QUICK)
    [name] = {case["reproducer"] for case in project.cases().values()}
    folder = project.path / "tvm-results" / name

    def run_again(models):
        before = contents(folder)
        project.pytest(f"--tvm-models={models}", *QUICK)
        assert contents(folder) == before
        cases = project.cases().values()
        assert {(c["status"], c["reproducer"]) for c in cases} == {("unsupported", f"{name}-2")}
        assert (project.path / f"tvm-results/{name}-2/ISSUE.md").exists()

    run_again(f"tvm-results/{name}")
    (folder / "ISSUE.md").write_text("an hour's work")
    run_again("zoo")


def test_a_run_that_selects_no_case_removes_nothing(project):
    project.add("relu.onnx", RELU)
    before = contents(results := earlier_run(project, "a"))
    assert project.run("-k", "typo").ret == pytest.ExitCode.NO_TESTS_COLLECTED
    assert contents(results) == before
    assert project.run("--tvm-shard=2/2").ret == 0
    assert (project.cases(), (results / "repro").exists()) == ({}, False)


def test_the_fixtures_keep_what_they_read_however_late(project):
    results = earlier_run(project, "late", "marked", "linked", "unread")
    (project.zoo / "link.onnx").symlink_to(results / "repro/linked/model.onnx")
    project.pytester.makepyfile("""
        import pytest

        def test_first(tvm_check):
            tvm_check("zoo/link.onnx")

        def test_late(tvm_check):
            tvm_check("tvm-results/repro/late/model.onnx")

        @pytest.mark.tvm(models="tvm-results/repro/marked")
        def test_marked(tvm_case):
            tvm_case.run().assert_ok()
    """)
    project.pytest().assert_outcomes(passed=3)
    kept = {path.parent.name for path in results.glob("repro/*/ISSUE.md")}
    assert kept == {"late", "marked", "linked"}


@pytest.mark.slow
def test_xdist_keeps_what_it_reads_and_clears_nothing_for_no_case(project):
    before = contents(results := earlier_run(project, "read", "unread"))
    arguments = ("--tvm-models=tvm-results/repro/read", "--dist=load", "--tx=2*popen")
    project.pytest(*arguments, "-k", "typo", own_process=True)
    assert contents(results) == before
    project.pytest(*arguments, own_process=True).assert_outcomes(passed=1)
    assert [path.parent.name for path in results.glob("repro/*/ISSUE.md")] == ["read"]


@pytest.mark.parametrize("out", ["zoo/vision", "zoo"])
def test_results_inside_the_zoo_hide_no_model_and_add_none(project, out):
    project.add("top.onnx", RELU)
    project.add("vision/mine.onnx", RELU)
    earlier_run(project, "a", out=out)
    models = [case_id.partition("::")[0] for case_id in project.ids()]
    assert models == ["zoo/top.onnx", "zoo/vision/mine.onnx"]


def test_a_results_folder_without_other_models_is_a_zoo_of_its_reproducers(project):
    earlier_run(project, "a", out="zoo")
    assert project.ids() == ["zoo/repro/a/model.onnx::opset18-static"]


def test_ctrl_c_while_the_baseline_is_read_for_the_update_costs_no_report(project, monkeypatch):
    project.add("relu.onnx", RELU)
    monkeypatch.setattr(BaselineTables, "__init__", BaselineTables.__init__)  # to restore it
    project.pytester.makeconftest("""
        from pytest_tvm.report.baseline_file import BaselineTables

        def ctrl_c(*_):
            raise KeyboardInterrupt

        def pytest_runtest_logfinish():
            BaselineTables.__init__ = ctrl_c
    """)
    try:
        result = project.run(*UPDATING)
    except KeyboardInterrupt:
        pytest.fail("the interrupt was not handled")
    assert result.ret == pytest.ExitCode.INTERRUPTED
    assert list(project.statuses().values()) == ["passed"]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_sigterm_stops_a_run_as_ctrl_c_does_and_is_raised_again_at_the_end(project, monkeypatch):
    project.add("a.onnx", RELU)
    project.add("b.onnx", RELU)
    project.pytester.makeconftest("""
        import signal

        def pytest_runtest_logstart(nodeid):
            if "b.onnx" in nodeid:
                signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
    """)
    raised = []
    monkeypatch.setattr(signal, "raise_signal", raised.append)
    with pytest.raises(KeyboardInterrupt):  # pytester passes it on, once the run has ended
        project.run()
    assert project.statuses() == {"zoo/a.onnx::opset18-static": "passed"}
    assert not project.report()["runs"][0]["complete"]
    assert (raised, signal.getsignal(signal.SIGTERM)) == ([signal.SIGTERM], signal.SIG_DFL)
