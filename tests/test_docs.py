"""The examples in the docs, run as they stand. TOML examples are tested beside their parsers."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import yaml
from chain_kit import noise
from harness_kit import BATCHED_RELU, MODELS, ZOOS
from tvm_copies import FRONTEND, copy_of_tvm

from pytest_tvm.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
#: These install or download, so .ci/run, tox and tests/long run them.
ELSEWHERE = ("python3 -m venv", "tox run", "pytest-tvm versions")


def blocks(page, language):
    text = PAGES[page].read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True) for line in lines if not line.startswith(ELSEWHERE)]


def run(project, command):
    assert command[0] in ("pytest", "python")
    if command[0] == "python":
        return project.pytester.run(sys.executable, *command[1:])
    return project.pytest(*command[1:])


def assert_shown(result, example):
    """Each line of the example starts a line of the output."""
    for line in example.splitlines():
        start = re.split(r"\[…\]|…", line)[0].strip("_ ")
        assert any(each.strip("_ ").startswith(start) for each in result.outlines), line


@pytest.fixture
def project(project):
    project.add("resnet.onnx", BATCHED_RELU, 17)
    project.add("vision/classifier.onnx", BATCHED_RELU, 17)
    shutil.copytree(MODELS / "bugs", project.path / "models" / "bugs")
    return project


def test_no_page_has_examples_that_nothing_runs():
    assert {page for page in PAGES if blocks(page, "python")} == {"own-tests.md", "shipping.md"}
    tested = {
        "README.md",
        "against.md",
        "devices.md",
        "generating.md",
        "latency.md",
        "nightly.md",
        "own-tests.md",
        "passes.md",
        "reproducers.md",
        "rewrites.md",
        "shipping.md",
        "zoos.md",
    }
    assert {page for page in PAGES if commands(page)} == tested


def test_links_lead_somewhere():
    for page in PAGES.values():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (path or page.name)
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
                ]


def test_the_readme_installs_and_runs_what_ci_does():
    script = (ROOT / ".ci" / "run").read_text(encoding="utf-8")
    for block in blocks("README.md", "sh")[:2]:
        *_, install, command = block.strip().split(" && ")
        assert install.removeprefix("pip install ") in script
        assert command in script.splitlines()


def test_the_readme(project):
    own_zoo, red = (run(project, command) for command in commands("README.md"))
    own_zoo.assert_outcomes(passed=4)
    red.assert_outcomes(failed=1)
    if not project.report()["environment"]["tvm"].startswith("0.25"):  # other wording
        assert_shown(red, blocks("README.md", "text")[0])


@pytest.mark.slow
def test_own_tests(project):
    shutil.copy(MODELS / "networks" / "transformer_block.onnxtxt", project.zoo / "encoder.onnxtxt")
    for block in blocks("own-tests.md", "python"):
        (project.path / block.splitlines()[0].removeprefix("# ")).write_text(block)
    project.pytest().assert_outcomes(passed=10)
    pipelines, exploring = commands("own-tests.md")
    run(project, [*pipelines, "--ignore-glob=test_*"]).assert_outcomes(passed=12)
    assert project.cases()["zoo/encoder.onnxtxt::opset17-static"]["shapes"]["input_ids"] == [1, 4]
    assert run(project, exploring).parseoutcomes()["passed"] == 3


@pytest.mark.parametrize(
    ("page", "cases"),
    [
        ("zoos.md", [4, 1, 2, 1, 2, 2]),
        ("generating.md", [4, 1, 4]),
        ("devices.md", [8]),
        ("passes.md", [4, 4]),
        ("latency.md", [8]),
        ("rewrites.md", [8]),
    ],
)
def test_selecting_cases(project, page, cases):
    lines = [[*each, "--collect-only", "-q"] for each in commands(page) if each[0] == "pytest"]
    assert [sum("::" in line for line in run(project, each).outlines) for each in lines] == cases


def test_adapting(project, capsys):
    assert main(commands("rewrites.md")[0][1:]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert_shown(SimpleNamespace(outlines=printed), blocks("rewrites.md", "text")[0])


@pytest.mark.slow
def test_adapting_a_zoo(project, capsys):
    assert main(commands("rewrites.md")[1][1:]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert_shown(SimpleNamespace(outlines=printed), blocks("rewrites.md", "text")[1])


def ship(project, feed):
    """Runs the docs' scripts on shipped.onnx, and holds their outputs to the original's."""
    if not shutil.which("g++"):
        pytest.skip("export_library needs g++")
    for block in blocks("shipping.md", "python"):
        (project.path / block.splitlines()[0].removeprefix("# ")).write_text(block)
    np.savez("inputs.npz", **feed)
    assert [run(project, command).ret for command in commands("shipping.md")[1:]] == [0, 0]
    session = onnxruntime.InferenceSession("zoo/detector.onnx")
    for output, right in zip(session.get_outputs(), session.run(None, feed), strict=True):
        np.testing.assert_allclose(
            np.load("outputs.npz")[output.name], right, 1e-4, 1e-4, strict=True
        )


@pytest.mark.lengthy
def test_shipping_three_parts(project):
    graph = """(float[N,2,2] x) => (float[N,2,2] y, float[N] z) <int64[2] axes = {1, 2}> {
        d = Det (x)  u = Unsqueeze (d, axes)  a = Mul (x, u)  b = MatMul (a, x)  y = MatMul (b, x)
        z = Det (y) }"""
    project.add("detector.onnx", graph)
    assert main(commands("shipping.md")[0][1:]) == 0
    assert len(list(project.path.glob("shipped*.onnx"))) == 3
    ship(project, {"x": noise(5, 2, 2) / 2})


@pytest.mark.slow
def test_shipping_a_whole_model(project):
    project.add("detector.onnx", BATCHED_RELU)
    assert main(commands("shipping.md")[0][1:]) == 0
    ship(project, {"x": noise(5, 3)})


@pytest.mark.slow
def test_shipping_the_detector(project, lab, capsys):
    lab.skip_before("0.26", "its NonMaxSuppression has another fault")
    shutil.copy(ZOOS / "blocked" / "detector_with_nms.onnx", project.zoo / "detector.onnx")
    assert main(commands("shipping.md")[0][1:]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert_shown(SimpleNamespace(outlines=printed), blocks("shipping.md", "text")[0])
    ship(project, {"images": noise(1, 3, 160, 160)})


def test_nightly_runs(project):
    *runs, merge = commands("nightly.md")
    assert [run(project, command).ret for command in runs] == [0, 0]
    folders = [name.replace("*", "1") for name in merge[3:]]
    for name in folders:
        shutil.copytree("tvm-results", name)
    assert main([*merge[1:3], *folders]) == 0
    assert project.statuses("all") == project.statuses()


@pytest.mark.slow
def test_gating_a_pull_request_and_finding_the_commit(lab, tmp_path, monkeypatch):
    lab.skip_before("0.27", "the edit is to TVM 0.27")
    checkout, tools = tmp_path / "checkout", tmp_path / "bin"
    frontend = copy_of_tvm(checkout / "python", {}) / "tvm" / FRONTEND
    tools.mkdir()
    (tools / "cmake").symlink_to(shutil.which("true"))  # the wheel's libraries are built
    monkeypatch.setenv("PATH", f"{tools}:{Path(sys.executable).parent}", prepend=":")
    monkeypatch.setenv("BASE", "v0.26.0")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))

    def shell(script):
        script = script.replace("/tmp/repro", str(tmp_path / "repro"))
        script = script.replace("PYTHONPATH=python", "PYTHONPATH=python:$PYTHONPATH")
        script = script.replace("generate=9000", "generate=6 --tvm-generate-ops=Sigmoid")
        return subprocess.run(["sh", "-c", script], cwd=checkout, capture_output=True, text=True)

    commit = "git -c user.name=a -c user.email=a@example.com commit -qa --allow-empty -m"
    shell(f"git init && git add . && {commit} release && git tag v0.26.0 && {commit} before")
    frontend.write_text(frontend.read_text().replace("relax.op.sigmoid(", "relax.op.tanh("))
    shell(f"{commit} culprit && {commit} after")

    steps = yaml.safe_load(blocks("against.md", "yaml")[0])
    assert [shell(step["run"]).returncode for step in steps] == [0, 1, 0]
    assert "Sigmoid" in (tmp_path / "summary").read_text(encoding="utf-8")
    bisected = shell(blocks("against.md", "sh")[1].replace("range-import-error", "sigmoid"))
    assert "    culprit" in bisected.stdout.partition("is the first bad commit")[2]


@pytest.mark.lengthy
def test_the_walk_through(project, lab):
    lab.skip_before("0.27", "it shows a regression in TVM 0.27")
    lab.skip_if_mended(MODELS / "bugs" / "range_from_dim.onnxtxt")
    red, script = (run(project, command) for command in commands("reproducers.md"))
    failure, _, issue, _ = blocks("reproducers.md", "text")
    assert_shown(red, failure)
    assert script.ret == 1
    [written] = project.path.glob("tvm-results/repro/*/ISSUE.md")
    headings = [line for line in issue.splitlines() if line.startswith("#")]
    assert set(headings) <= set(written.read_text(encoding="utf-8").splitlines())


@pytest.mark.parametrize("block", blocks("options.md", "ini"), ids=["ini", "pyproject"])
def test_ini_files(project, block):
    name = re.match(r"# ([\w.]+)", block)[1]
    (project.path / name).write_text(re.sub(r" +hf://.*\n", "", block))
    assert "zoo/resnet.onnx::opset21-static" in project.pytest("--collect-only", "-q").outlines
