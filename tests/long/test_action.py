"""The workflow of the docs in a new repository. It installs the plugin and each TVM release."""

import json
import subprocess

from harness_kit import RELU, UNSUPPORTED
from workflows import Runner, users_workflow

from pytest_tvm.core.releases import GOOD_PAIRS

WORKFLOW = ".github/workflows/tvm.yml"


def night(project, folder):
    """Commits the zoo, the baseline and the workflow, and nothing else."""
    git = ["git", "-c", "user.name=A user", "-c", "user.email=user@example.org"]
    for words in (["init"], ["add", "zoo", "baseline.toml", WORKFLOW], ["commit", "-m", "Zoo"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    runner = Runner(project.path, folder)
    return runner.is_green(WORKFLOW), runner.summary.read_text("utf-8"), runner.artifacts


def test_a_quiet_night_is_green_and_news_is_red(project, tmp_path):
    project.add("relu.onnx", RELU)
    project.add("celu.onnx", UNSUPPORTED)
    project.run("--tvm-baseline=baseline.toml", "--tvm-update-baseline")
    (project.path / WORKFLOW).parent.mkdir(parents=True)
    (project.path / WORKFLOW).write_text(users_workflow())

    is_green, summary, artifacts = night(project, tmp_path / "first")
    assert is_green
    assert "No news: 2 known failures" in summary
    assert "pytest-tvm adapt zoo/celu.onnx" in summary
    runs = json.loads((artifacts / "tvm-results/report.json").read_bytes())["runs"]
    pairs = [(run["environment"]["tvm"], run["environment"]["tvm_ffi"]) for run in runs]
    assert pairs == [GOOD_PAIRS["0.26"], GOOD_PAIRS["0.27"]]

    project.add("relu.onnx", UNSUPPORTED)
    is_green, summary, artifacts = night(project, tmp_path / "second")
    assert not is_green
    assert "2 new failures" in summary
    assert len(list(artifacts.glob("tvm-results/repro/celu-*/repro.py"))) == 2
    assert len(list(artifacts.glob("tvm-results/junit-*.xml"))) == 2
