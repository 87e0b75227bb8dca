import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from harness_kit import (
    BATCHED_RELU,
    COMPILE_ERROR,
    CRASH,
    MISMATCH,
    MODELS,
    RELU,
    UNSUPPORTED,
    proto,
)

TESTS = Path(__file__).parents[1]
HOSTILE = '"""\nopen("pwned", "w")\n```\n</script>\x1b[31m../{x}\\'


def replay(folder, cwd, **variables):
    """Run a reproducer's script where the plugin cannot be imported."""
    block = cwd / "block"
    block.mkdir(exist_ok=True)
    (block / "pytest_tvm.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": str(block)} | variables
    command = [sys.executable, folder / "repro.py"]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True).returncode


def test_each_failure_arrives_as_a_verified_report(project):
    project.add("crash.onnx", CRASH)
    project.add("pool.onnx", MISMATCH)
    project.add("pool_again.onnx", MISMATCH.replace("x", "signal").replace("Masignal", "Max"))
    project.add("pow.onnx", COMPILE_ERROR)
    project.add("relu.onnx", RELU)
    result = project.run()

    result.assert_outcomes(passed=1, failed=4)
    result.stdout.fnmatch_lines(
        [
            "*_ pool.onnx [[]opset 18, static[]] _*",
            'mismatch in output "y": *',
            'culprit:      MaxPool "y"',
            "reproducer:   tvm-results/repro/maxpool-mismatch-*/   1 node, verified",
            "works with:   --tvm-rewrite=equivalents.MaxPool",
            "rerun:        pytest --tvm-models=zoo zoo/pool.onnx::opset18-static --tvm-out=*",
            "mismatch            2  1 cause",
        ]
    )
    result.stdout.no_fnmatch_line("*pytest_tvm/*")
    cases = {case["model"].removeprefix("zoo/"): case for case in project.cases().values()}
    assert cases["pool.onnx"]["reproducer"] == cases["pool_again.onnx"]["reproducer"]
    assert cases["relu.onnx"]["reproducer"] is None
    assert cases["relu.onnx"]["seconds"].keys() >= {"import", "compile", "run", "total"}
    crash, pool, power = (
        project.path / "tvm-results" / cases[name]["reproducer"]
        for name in ("crash.onnx", "pool.onnx", "pow.onnx")
    )
    assert {file.name for file in (power / "ir").iterdir()} == {
        "imported.py",
        "before-LegalizeOps.py",
    }
    assert "T.prim_func" in (crash / "ir" / "lowered.py").read_text()
    onnx.checker.check_model(pool / "model.onnx", full_check=True)
    assert replay(crash, project.path) == 1

    issue = (pool / "ISSUE.md").read_text()
    assert issue.startswith("# [Bug] [Relax][ONNX] MaxPool (auto_pad=SAME_LOWER) gives")
    headings = [line[4:] for line in issue.splitlines() if line.startswith("### ")]
    assert headings == [
        "Expected behavior",
        "Actual behavior",
        "Environment",
        "Steps to reproduce",
        "Triage",
    ]
    pasted = project.path / "pasted"
    pasted.mkdir()
    (pasted / "repro.py").write_text(issue.partition("```python\n")[2].partition("\n```")[0])
    assert replay(pasted, project.path) == 1
    (project.path / "block" / "tvm.py").write_text("raise ImportError")
    assert replay(pasted, project.path) == 125


def test_names_from_a_model_stay_text(project):
    model = proto("(float[2] x) => (float[2] y) { y = Celu (x) }")
    node = model.graph.node[0]
    node.name = node.input[0] = model.graph.input[0].name = HOSTILE
    onnx.save(model, project.zoo / "m.onnx")
    result = project.run()

    [case] = project.cases().values()
    assert (case["culprit"]["node"], case["reduction"]["verified"]) == (HOSTILE, "verified")
    assert "\x1b[31m" not in result.stdout.str()
    assert not list(project.path.rglob("pwned"))
    issue = (project.path / "tvm-results" / case["reproducer"] / "ISSUE.md").read_text()
    assert "Feature request: support the Celu operator" in issue.splitlines()[0]
    assert issue.count("\n````") == 2
    assert "y = Celu (value_0)" in issue


def test_workarounds_are_reported_and_the_case_stays_red(project):
    project.add("dims.onnx", BATCHED_RELU.replace("[N,3]", "[?,?]"))
    project.add(
        "slice.onnx", "(float[4] x) => (float[2] y) { y = Slice <starts=[1], ends=[3]> (x) }", 9
    )
    result = project.run()
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        [
            "works with:   --tvm-rewrite=fold",
            "save that:    pytest-tvm adapt zoo/dims.onnx -o zoo.dims.tvm.onnx",
            "works with:   --tvm-rewrite=opset13",
        ]
    )


def test_workarounds_that_had_no_time_are_mentioned(project):
    project.add("pow.onnx", COMPILE_ERROR)
    project.run("--tvm-reduce=1e-6").stdout.fnmatch_lines(["note: *time ran out for workarounds*"])


@pytest.mark.slow
def test_a_wrong_pass_is_named_from_the_middle_of_a_sequence(project):
    (project.path / "mine.py").write_text((TESTS / "faulty_passes.py").read_text())
    model = MODELS / "networks" / "transformer_block.onnxtxt"
    options = ["--tvm-shape-modes=static", "--tvm-pipeline=mine:tanh_gelu_among_others"]
    options.append("--tvm-findings=1")
    result = project.pytest(f"--tvm-models={model}", "--tvm-pipeline=default", *options)

    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(['culprit:      Erf "e", wrong after pass TanhGelu'])
    [folder] = (project.path / "tvm-results" / "repro").iterdir()
    assert "R.erf" in (folder / "ir" / "before-TanhGelu.py").read_text()
    assert "R.tanh" in (folder / "ir" / "after-TanhGelu.py").read_text()
    assert "Report it to TVM only if" in (folder / "ISSUE.md").read_text()
    reduction = json.loads((folder / "reproducer.json").read_text())["reduction"]
    assert (reduction["nodes_after"], reduction["verified"]) == (1, "verified")
    (project.path / "mine.py").write_text(
        "def tanh_gelu_among_others(module):\n    return module\n"
    )
    assert replay(folder, project.path) == 0


@pytest.mark.parametrize(
    ("pipeline", "limit", "status", "name"),
    [
        ("segfaults", "--tvm-seed=0", "crash", "Segfaults"),
        ("hoards", "--tvm-memory=0.8", "out-of-memory", "Hoards"),
    ],
)
@pytest.mark.slow
def test_the_ir_going_into_a_deadly_pass_is_kept(project, pipeline, limit, status, name):
    project.add("a.onnx", "(float[3] x) => (float[3] y) { a = Neg (x)  y = Sigmoid (a) }")
    project.add("b.onnx", RELU)
    options = [f"--tvm-pipeline=faulty_passes:{pipeline}", "-o", f"pythonpath={TESTS}", limit]
    project.run(*options, "--tvm-reduce=0").assert_outcomes(passed=1, failed=1)
    case = next(iter(project.cases().values()))
    assert (case["status"], case["reduction"]["nodes_after"]) == (status, 2)
    assert case["reduction"]["verified"] == "verified"
    dump = project.path / "tvm-results" / case["reproducer"] / "ir" / f"before-{name}.py"
    assert "R.sigmoid" in dump.read_text()


def test_a_workaround_must_satisfy_the_users_comparison(project):
    project.add("m.onnx", UNSUPPORTED)
    project.run("--tvm-findings=1").stdout.fnmatch_lines(["works with:*=expand"])
    project.pytester.makeconftest("def pytest_tvm_compare(): return False")
    project.run("--tvm-findings=1").stdout.fnmatch_lines(["works with:*nothing tried helps*"])
