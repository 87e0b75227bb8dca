"""The action's script with pip left out, and the workflows. tests/long runs the action whole."""

import configparser
import shutil
import subprocess
import threading
from pathlib import Path

import check_zoo
import pytest
import yaml
from harness_kit import RELU, UNSUPPORTED
from workflows import ROOT, users_workflow

from pytest_tvm.core.releases import GOOD_PAIRS


class WithoutPip:
    """Runs pytest in the project, on the TVM that is installed."""

    def __init__(self, project, unavailable=""):
        self._project, self._unavailable = project, unavailable
        self.installed = []

    def succeeds(self, module, *words):
        if module == "pytest":
            return self._project.pytest(*words).ret == 0
        self.installed.append(words[2:])
        return self._unavailable not in words


def test_the_zoo_alone_runs_with_the_repositorys_settings_and_its_baseline_is_kept(project):
    project.add("celu.onnx", UNSUPPORTED)
    project.pytester.makeini("[pytest]\ntvm_reduce = 0\ntvm_findings = 1\ntvm_opsets = 17")
    project.pytester.makepyfile(test_theirs="import not_installed")
    options = "--models=zoo\n", "--baseline=b.toml", "--summary=job.md", "--packages=-r 'a b.txt'"
    commands = WithoutPip(project)
    assert not check_zoo.check_zoo(check_zoo.parse(options), commands)
    assert "wrote no report" in Path("job.md").read_text("utf-8")

    update = check_zoo.parse([*options, "--options=--tvm-update-baseline"])
    assert check_zoo.check_zoo(update, commands)
    assert project.statuses() == {"zoo/celu.onnx::opset17-static": "unsupported"}
    assert Path("tvm-results/b.toml").read_bytes() == Path("b.toml").read_bytes()
    tvm, ffi = [*GOOD_PAIRS.values()][-1]
    assert commands.installed[-1] == (
        "-r",
        "a b.txt",
        f"apache-tvm=={tvm}",
        f"apache-tvm-ffi=={ffi}",
    )


def test_a_release_that_does_not_install_is_red_and_the_next_still_runs(project):
    project.add("relu.onnx", RELU)
    given = check_zoo.parse(["--models=zoo", "--tvm=0.26, 0.27.0", "--summary=job.md"])
    assert not check_zoo.check_zoo(given, WithoutPip(project, "apache-tvm==0.26.0"))
    assert list(project.statuses().values()) == ["passed"]
    assert "tvm-results-0.26 holds no results" in Path("job.md").read_text("utf-8")


def test_a_cancelled_job_ends_its_command_and_starts_no_other():
    commands = check_zoo.Commands()
    assert commands.succeeds("platform")
    threading.Timer(0.5, commands.stop).start()
    assert not commands.succeeds("timeit", "-n1", "-r1", "import time; time.sleep(30)")
    assert not commands.succeeds("platform")


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("--tvm=0.27 0.3", "'0.3' is none of 0.25, 0.26"),
        ("--models= ", "name a zoo"),
        ("--options=-k 'a", "No closing quotation"),
    ],
)
def test_a_bad_input_names_the_fix(capsys, option, advice):
    with pytest.raises(SystemExit):
        check_zoo.parse(["--models=zoo", option])
    assert advice in capsys.readouterr().err


def test_our_own_night_calls_the_action_on_every_known_release():
    workflow = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_bytes())
    step = workflow["jobs"]["zoo"]["steps"][-1]
    assert (step["uses"], step["with"]["tvm"].split()) == ("./", list(GOOD_PAIRS))
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini", encoding="utf-8")
    assert f'--tvm="{" ".join(GOOD_PAIRS)}"' in tox["testenv:nightly-zoo"]["commands"]
    for tvm, ffi in GOOD_PAIRS.values():
        assert {f"apache-tvm=={tvm}", f"apache-tvm-ffi=={ffi}"} <= {*tox["testenv"]["deps"].split()}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint_passes_our_workflow_the_users_and_the_actions_steps(tmp_path):
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    shutil.copy(ROOT / "action.yml", tmp_path)
    (tmp_path / ".git").mkdir()
    # It knows the inputs of a local action only, and looks at steps only in a workflow.
    action = yaml.safe_load((ROOT / "action.yml").read_bytes())
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
    workflows = {
        "user.yml": users_workflow(),
        "local.yml": users_workflow().replace("OWNER/pytest-tvm@main", "./"),
        "steps.yml": yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}}),
    }
    for name, text in workflows.items():
        (tmp_path / ".github/workflows" / name).write_text(text)
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
