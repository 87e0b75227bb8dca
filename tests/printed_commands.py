"""Running the commands that the plugin prints, in a shell, as a user who pastes them would."""

import os
import re
import subprocess
import sys
from pathlib import Path


def printed(result):
    """Each command of a pytest run's output once, with its label."""
    pattern = r"^(rerun|save that): +(.*)$"
    return list(dict.fromkeys(re.findall(pattern, result.stdout.str(), re.MULTILINE)))


def pasted(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path}
    return subprocess.run(
        command, shell=True, cwd=folder, env=variables, capture_output=True, text=True, check=False
    )


def assert_runs(label, command, folder):
    """`adapt` must write its file, and a rerun must fail in just its one case."""
    done = pasted(command, folder)
    status, words = (1, " 1 failed") if label == "rerun" else (0, "wrote:")
    assert (done.returncode, words in done.stdout) == (status, True), (command, done)
