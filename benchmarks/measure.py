"""Running pytest in a folder that holds `zoo/`, and measuring it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

_POLL_SECONDS = 0.25


class Cost(NamedTuple):
    seconds: float
    #: Peak resident MB of pytest's own process, and of the largest process below it.
    own_mb: float
    worker_mb: float


def plugin(folder, *args, must_pass=True):
    return _pytest(folder, ["--tvm-models=zoo", "--tvm-shape-modes=static", *args], must_pass)


def explaining(folder, python, *args):
    """The seconds that went into explaining failures, and the nodes of each case's reproducer."""
    _pytest(folder, ["--tvm-models=zoo", *args], must_pass=False, python=python)
    cases = json.loads((folder / "tvm-results" / "report.json").read_text())["cases"]
    nodes = {case["id"]: case["reduction"]["nodes_after"] for case in cases if case["reduction"]}
    return sum(case["seconds"].get("explain", 0) for case in cases), nodes


def hand_written(folder, *args, must_pass=True):
    """Runs the cases of the plugin's last report."""
    shutil.copy(Path(__file__).with_name("hand_written.py"), folder)
    return _pytest(folder, ["-p", "no:tvm", "hand_written.py", *args], must_pass)


def _pytest(folder, args, must_pass, python=sys.executable):
    variables = os.environ | {"PLUGIN_REPORT": "tvm-results/report.json"}
    log, own, worker = folder / "pytest.log", 0, 0
    began = time.perf_counter()
    with log.open("w") as file:
        command = [python, "-m", "pytest", "-q", *args]
        child = subprocess.Popen(command, cwd=folder, env=variables, stdout=file, stderr=file)
    next_poll = began
    while child.poll() is None:
        time.sleep(0.01)
        if time.perf_counter() > next_poll:
            next_poll += _POLL_SECONDS
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(child.pid)
                own = max(own, process.memory_info().rss)
                worker = max([worker, *(p.memory_info().rss for p in process.children(True))])
    seconds = time.perf_counter() - began
    if must_pass and child.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{log.read_text()[-3000:]}")
    return Cost(seconds, own / 1e6, worker / 1e6)
