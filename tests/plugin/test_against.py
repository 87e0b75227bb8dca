"""--tvm-against: a case is red only if it is worse than on the other build."""

import sys
from dataclasses import replace

import pytest
from harness_kit import IMPORT_ERROR, MISMATCH, RELU, UNSUPPORTED
from tvm_copies import RENAMED, copy_of_tvm

from pytest_tvm.core.case import Wants
from pytest_tvm.core.result import Status
from pytest_tvm.core.rival import OnRival, Rival, Whereabouts
from pytest_tvm.core.toolchain import Installation
from pytest_tvm.core.verdict import Verdict, verdict_of
from pytest_tvm.diagnosis.locate import locate
from pytest_tvm.engine.against import _are_alike_after_lowering
from pytest_tvm.judging.judge import Judge
from pytest_tvm.reduce.reducer import Budget

#: The other build takes any exponent, and has a wrong Abs. So here Pow broke, and Abs was mended.
OTHER = """
class _Pow(OnnxOpConverter):
    @classmethod
    def _impl_v1(cls, bb, inputs, attr, params):
        return relax.op.multiply(inputs[0], inputs[0])

_usual = _converters
_converters = lambda: _usual() | {"Pow": _Pow, "Abs": Neg}
"""
SIGNED = "(float[2,3] x) => (float[2,3] y) { y = Abs (x) }"
#: Both builds lack the Celu, and only this one refuses what lies behind it.
BEHIND = (
    "(float[3] x) => (float[3] y) <int64 e = {2}> { c = Celu (x)  n = Neg (c)  y = Pow (n, e) }"
)
NON_ZERO = "(float[2,3] x) => (int64[2,N] y) { y = NonZero (x) }"

#: Here the result is int64 at any N.
MEAN = "(int32[%s,1] x) => (int32[?,1] y) <int64[1] last = {1}> { y = ReduceMean (x, last) }"
#: Its mean of one number is wrong only for a batch of one.
WRONG_AT_AN_EDGE = """
class _Mean(OnnxOpConverter):
    @classmethod
    def _impl_v1(cls, bb, inputs, attr, params):
        batch = relax.op.sum(relax.op.ones_like(inputs[0], "float32"))
        return inputs[0] + relax.op.astype(relax.op.equal(batch, relax.const(1.0)), "int32")

_usual = _converters
_converters = lambda: _usual() | {"ReduceMean": _Mean}
"""


@pytest.fixture
def other(tmp_path):
    return f"--tvm-against={copy_of_tvm(tmp_path / 'other', RENAMED, OTHER)}"


@pytest.mark.lengthy
def test_only_what_is_worse_here_is_red(project, other, lab):
    lab.skip_if_mended(IMPORT_ERROR)
    models = {"same": RELU, "broke": IMPORT_ERROR, "mended": SIGNED, "behind": BEHIND}
    models |= {"python": NON_ZERO, "wrong_on_both": MISMATCH}
    models["refused_by_both"] = UNSUPPORTED
    for name, graph in models.items():
        project.add(f"{name}.onnx", graph)
    result = project.run(other)
    cases = {case["model"][4:-5]: case for case in project.cases().values()}
    assert {name: (case["status"], case["baseline"]) for name, case in cases.items()} == {
        "same": ("unchanged", None),
        "wrong_on_both": ("unchanged", None),
        "python": ("passed", None),
        "mended": ("passed", "fixed"),
        "broke": ("import-error", "new"),
        "refused_by_both": ("unsupported", "known"),
        "behind": ("unsupported", "changed"),
    }
    result.assert_outcomes(passed=2, skipped=2, failed=2, xfailed=1)
    faults = [(each["culprit"]["op"], each["baseline"]) for each in cases["behind"]["findings"]]
    assert faults == [("Celu", "known"), ("Pow", "new")]
    assert project.report()["runs"][0]["against"]["tvm"] == lab.worker.environment["tvm"]
    [folder] = project.path.glob("tvm-results/repro/*")
    assert folder.name == cases["broke"]["cause"]
    issue = (folder / "ISSUE.md").read_text()
    assert "Regression: Pow" in issue.partition("\n")[0]
    assert "the same model passes on another build of TVM" in issue
    assert "R.multiply" in (folder / "ir/against.diff").read_text()
    headline = "1 regression in 2 cases against TVM *; 1 case fixed; 1 case known to fail; 2 cases*"
    result.stdout.fnmatch_lines([headline, "Broke: *", "  pow-import-error*", "Fixed: *"])
    summary = (project.path / "tvm-results/summary.md").read_text()
    assert summary.startswith("## ❌ pytest-tvm: 1 regression in 2 cases")
    assert "- `mismatch in Abs` is mended" in summary


@pytest.mark.slow
def test_a_fault_at_an_edge_there_excuses_none_on_ordinary_inputs(project, tmp_path, lab):
    lab.skip_if_mended(MEAN % 1)
    project.add("spread.onnx", MEAN % "N")
    project.add("as_before.onnx", MEAN % 1)
    other = copy_of_tvm(tmp_path / "other", RENAMED, WRONG_AT_AN_EDGE)
    project.run(f"--tvm-against={other}", "--tvm-shape-modes=dynamic", "--tvm-reduce=0")
    cases = {case["model"][4:-5]: case for case in project.cases().values()}
    for case in cases.values():
        assert (case["status"], case["other_build"]["status"]) == ("mismatch", "mismatch")
        assert case["other_build"]["op"] == case["findings"][0]["culprit"]["op"] == "ReduceMean"
    assert (cases["spread"]["baseline"], cases["as_before"]["baseline"]) == ("changed", "known")


@pytest.mark.slow
def test_a_regression_is_found_behind_many_layers_that_both_builds_lack(project, other, lab):
    lab.skip_if_mended(IMPORT_ERROR)
    layers = " ".join(f"v{n + 1} = Celu (v{n})" for n in range(10))
    graph = f"(float[3] v0) => (float[3] y) <int64 e = {{2}}> {{ {layers}  y = Pow (v10, e) }}"
    project.add("deep.onnx", graph)
    project.run(other, "--tvm-reduce=0", "--tvm-findings=2").assert_outcomes(failed=1)
    [case] = project.cases().values()
    faults = [(each["culprit"]["op"], each["baseline"]) for each in case["findings"]]
    assert faults == [("Celu", "known"), ("Pow", "new")]


@pytest.mark.lengthy
def test_a_baseline_records_the_regressions_alone_and_then_accepts_them(project, other, lab):
    lab.skip_if_mended(IMPORT_ERROR)
    project.add("broke.onnx", IMPORT_ERROR)
    project.add("same.onnx", RELU)
    options = [other, "--tvm-baseline=b.toml", "--tvm-reduce=0"]
    project.run(*options, "--tvm-update-baseline")
    assert "same.onnx::" not in (project.path / "b.toml").read_text()
    result = project.run(*options)
    result.assert_outcomes(xfailed=1, skipped=1)
    assert result.ret == 0


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("nowhere", "nowhere does not exist. Name a release*"),
        ("zoo", "zoo holds no TVM*"),
        ("0.9", "0.9 is not one of the releases 0.25, *"),
        ("broken", "the TVM in broken does not load: *not built*"),
        (sys.prefix, "* gives the very TVM that is tested*"),
    ],
    ids=["missing", "no TVM", "unknown release", "broken", "this one"],
)
def test_a_build_that_cannot_serve_is_a_usage_error(project, spec, complaint):
    project.add("a.onnx", RELU)
    (project.path / "broken/tvm").mkdir(parents=True)
    (project.path / "broken/tvm/__init__.py").write_text("raise OSError('not built')")
    result = project.run(f"--tvm-against={spec}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*--tvm-against: {complaint}"])


@pytest.mark.parametrize(
    ("file", "text", "is_alike"),
    [
        ("relax/frontend/a.py", "x = 2", True),
        ("tirx/build.py", '"""New words."""\nx  =  1  # and a comment', True),
        ("tirx/build.py", "x = 2", False),
        ("relax/vm_build.py", "x = 2", False),
        ("runtime/new.py", "", False),
        ("lib/libtvm.so", "other code", False),
    ],
)
def test_equal_modules_count_only_if_all_that_comes_later_is_equal(tmp_path, file, text, is_alike):
    usual = ["relax/frontend/a.py", "tirx/build.py", "relax/vm_build.py", "lib/libtvm.so"]
    builds = []
    for folder, edits in ((tmp_path / "a", {}), (tmp_path / "b", {file: text})):
        for name, content in (dict.fromkeys(usual, "x = 1") | edits).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)
        builds.append(Whereabouts(folder, {"libtvm.so": folder / "lib/libtvm.so"}))
    assert _are_alike_after_lowering(*builds) == is_alike


def test_a_regression_is_not_reduced_to_a_model_that_fails_on_both(lab, tmp_path, monkeypatch):
    """Here the other build is taken to refuse any Pow that has no Neg before it."""
    graph = "(float[3] x) => (float[3] y) <int64 e = {2}> { a = Abs(x) n = Neg(a) y = Pow(n, e) }"
    start = replace(lab.check(graph).finding, on_rival=OnRival(Status.PASSED))
    other, probe = Installation((tmp_path,)), Judge.probe

    def probing(judge, trial, like=None):
        if trial.toolchain.tvm != other:
            return probe(judge, trial, like)
        has_neg = any(node.op_type == "Neg" for node in trial.model.value.graph.node)
        return Verdict(Status.PASSED) if has_neg else verdict_of(start)

    monkeypatch.setattr(Judge, "probe", probing)
    judge = lab.judge.for_case(None, Rival(other, is_alike_after_lowering=False))
    smallest = locate(judge, start, Wants(), tmp_path, Budget()).smallest
    assert [node.op_type for node in smallest.model.graph.node] == ["Neg", "Pow"]
