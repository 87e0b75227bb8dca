"""As much of GitHub's runner as the workflow in the docs needs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]


def users_workflow():
    page = (ROOT / "docs" / "nightly.md").read_text(encoding="utf-8")
    return re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]


class Runner:
    """Runs the `run` steps as they stand. GitHub's own actions have stand-ins."""

    def __init__(self, repository, folder):
        self._repository = repository
        self._workspace, self._action, temp = (folder / n for n in ("work", "the action", "temp"))
        self.artifacts, self.summary = folder / "artifacts", folder / "summary.md"
        temp.mkdir(parents=True)
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("PY", "KEPT"))
        } | {
            "CI": "true",
            "RUNNER_TEMP": str(temp),
            "GITHUB_ACTION_PATH": str(self._action),
            "GITHUB_STEP_SUMMARY": str(self.summary),
        }

    def is_green(self, workflow):
        [job] = yaml.safe_load((self._repository / workflow).read_bytes())["jobs"].values()
        return self._steps(job["steps"], {})

    def _steps(self, steps, values):
        is_green = True
        for step in steps:
            if is_green or step.get("if") == "${{ always() }}":
                is_green &= self._step(step, values)
        return is_green

    def _step(self, step, values):
        def filled(section):
            return {
                name: re.sub(r"\$\{\{ (.*?) }}", lambda found: values[found[1]], str(text))
                for name, text in step.get(section, {}).items()
            }

        given = filled("with")
        match step.get("uses", "").partition("@")[0]:
            case "":
                command = [step["shell"], "-e", "-o", "pipefail", "-c", step["run"]]
                variables = self._environment | filled("env")
                return subprocess.run(command, cwd=self._workspace, env=variables).returncode == 0
            case "actions/checkout":
                subprocess.run(
                    ["git", "clone", "-q", self._repository, self._workspace], check=True
                )
            case "actions/setup-python":
                values[f"steps.{step['id']}.outputs.python-path"] = sys.executable
            case "actions/upload-artifact":
                shutil.copytree(self._workspace / given["path"], self.artifacts / given["name"])
            case other:
                assert other == "OWNER/pytest-tvm"
                return self._our_action(given)
        return True

    def _our_action(self, given):
        """GitHub unpacks the committed files, without .git."""
        for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
            (self._action / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self._action / name)
        action = yaml.safe_load((self._action / "action.yml").read_bytes())
        assert given.keys() <= action["inputs"].keys()
        inputs = {name: each.get("default") for name, each in action["inputs"].items()} | given
        return self._steps(action["runs"]["steps"], {f"inputs.{k}": v for k, v in inputs.items()})
