"""--tvm-device=none, and how targets and devices are read."""

import shutil
import tomllib

import pytest
from harness_kit import MISMATCH, RELU, ZOOS
from sample_reports import case, report

from pytest_tvm.core.device import parse_device
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.result import Fault, Status
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.report.baseline import read_baseline
from pytest_tvm.report.diff import diff_reports
from pytest_tvm.report.news import headline

NONE = "--tvm-device=none"
LIBRARIES = {"tvm": "0.27.0"}


@pytest.mark.lengthy
def test_every_kind_of_target_compiles_without_its_device(project):
    project.add("pool.onnx", MISMATCH)
    targets = ["cuda", "opencl", "metal", "webgpu", "rocm", "llvm -mtriple=riscv64-linux-gnu"]
    targets += ["raspberry-pi/4b-aarch64 -num-cores=2", "llvm"]
    result = project.run(NONE, *(f"--tvm-target={each}" for each in targets))
    result.assert_outcomes(passed=len(targets))
    assert {(c["status"], c["checked"]) for c in project.cases().values()} == {("compiled", 0)}
    assert (
        "8 cases compiled but did not run" in (project.path / "tvm-results/summary.md").read_text()
    )


@pytest.mark.lengthy
def test_a_fault_in_a_gpus_schedule_has_a_reproducer_that_needs_no_gpu(project):
    shutil.copy(ZOOS / "traps" / "gpu_schedule_fails.onnxtxt", project.zoo)
    project.run(NONE, "--tvm-target=cuda", "--tvm-reduce=0", "--tvm-findings=1")
    [failure] = project.cases().values()
    assert (failure["status"], failure["reduction"]["verified"]) == ("compile-error", "verified")
    note = "on the host's own CPU (target llvm), the whole model passes"
    assert note in failure["notes"]
    assert note in (project.path / "tvm-results" / failure["reproducer"] / "ISSUE.md").read_text()


@pytest.mark.parametrize(
    ("target", "graph", "lacking"),
    [
        ("metal", "(float[3] x) => (double[3] y) { y = Cast <to = 11> (x) }", "float64"),
        ("webgpu", "(int64[3] x) => (int64[3] y) { y = Add (x, x) }", "int64"),
    ],
)
def test_a_type_that_the_target_lacks_is_no_fault(project, target, graph, lacking):
    project.add("model.onnx", graph)
    project.run(NONE, f"--tvm-target={target}")
    [skip] = project.cases().values()
    assert skip["status"] == "skipped"
    assert skip["message"].startswith(f"the target {target} has no {lacking}")


@pytest.mark.parametrize("target", ["metal", "nvidia/jetson-agx-xavier", "riscv/sifive-u74"])
def test_a_skip_for_want_of_a_device_names_the_option(lab, target):
    verdict = lab.check(RELU, target=target)
    assert verdict.status == "skipped"
    assert NONE in verdict.message


@pytest.mark.parametrize(
    ("target", "advice"),
    [
        ("llvm -mcpu=skylak", "Did you mean 'skylake'"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=Cortex-A72", "Did you mean 'cortex-a72'"),
        ('{"kind": "cuda", "host": {"kind": "llvm", "mcpu": "znver"}}', "Did you mean 'znver"),
        ("llvm -mcpu=native", "This machine's is"),
        ("llvm -mtriple=aarch46-linux-gnu", "Did you mean 'aarch64'"),
        ("CUDA", "Did you mean 'cuda'"),
    ],
)
def test_a_mistyped_target_is_refused_with_the_nearest(lab, target, advice):
    with pytest.raises(UsageError, match=advice):
        lab.engine.why_unavailable(Toolchain(target=target, device="none"))


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (" QEMU ", "qemu"),
        ("RPC://Board:9090/", "rpc://board:9090"),
        ("tracker://[::1]:9190/Pi", "tracker://[::1]:9190/Pi"),
    ],
)
def test_a_device_has_one_spelling(typed, clean):
    assert Toolchain(device=typed).device == clean


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("qmeu", "Did you mean 'qemu'"),
        ("board:9090", "Did you mean 'rpc://board:9090'"),
        ("cuda", "--tvm-target=cuda"),
        ("rpc://board", "with a port"),
        ("rpc://board:99999", "with a port"),
        ("tracker://hub:9190", "needs the key"),
        ("rpc://me:secret@board:9090", "^(?!.*secret).*no authentication"),
    ],
)
def test_a_mistyped_device_is_refused(typed, advice):
    with pytest.raises(ValueError, match=advice):
        parse_device(typed)


def failing(status, *causes, searched="some", **fields):
    faults = [Fault(status=Status(status), cause=cause) for cause in causes]
    return case(status=status, cause=causes[0], findings=faults, searched=searched, **fields)


def line_after(path, *runs):
    for each in runs:
        read_baseline(path, may_be_missing=True).update([each], LIBRARIES)
    [lines] = tomllib.loads(path.read_text())["cases"].values()
    return lines["0.27"]


COMPILED = case(status="compiled", device="none")


@pytest.mark.parametrize(
    ("earlier", "recorded", "heading"),
    [
        (case(), "passed", "Lost coverage"),
        (failing("mismatch", "a-mismatch-1"), "mismatch", "No case changed"),
        (failing("crash", "crash-1", stage="run"), "crash", "No case changed"),
        (failing("crash", "crash-1", stage="compile"), "compiled", "did not run"),
        (failing("import-error", "import-error-1"), "compiled", "did not run"),
        (failing("import-error", "import-error-1", "a-mismatch-1"), "import-error", "did not run"),
    ],
)
def test_compiling_is_no_fix_and_erases_nothing(tmp_path, earlier, recorded, heading):
    path = tmp_path / "known.toml"
    line_after(path, earlier)
    judged = read_baseline(path, may_be_missing=False).judge(COMPILED, LIBRARIES)
    assert judged.baseline is None
    assert headline(report(judged)).text == "No failures; 1 case compiled but did not run"
    assert line_after(path, COMPILED)["status"] == recorded
    text, has_regressed = diff_reports(report(earlier), report(COMPILED))
    assert heading in text
    assert has_regressed == text.startswith("Lost coverage")


@pytest.mark.parametrize(
    ("searched", "kept"),
    [("all", ["a-mismatch-3"]), ("some", ["a-mismatch-3", "b-compile-error-2"])],
)
def test_a_failure_without_a_device_keeps_the_faults_that_it_cannot_see(tmp_path, searched, kept):
    real = failing("import-error", "import-error-1", "b-compile-error-2", "a-mismatch-3")
    unrun = failing("import-error", "import-error-1", device="none", searched=searched)
    assert sorted(line_after(tmp_path / "known.toml", real, unrun)["also"]) == kept


@pytest.mark.parametrize(
    ("status", "heading"), [("compile-error", "Regressions"), ("mismatch", "New cases that fail")]
)
def test_only_what_compiling_could_have_shown_is_a_regression_from_it(status, heading):
    assert diff_reports(report(COMPILED), report(case(status=status)))[0].startswith(heading)
