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

#: Counting the pages of large processes takes time from the run that is measured.
_MEMORY_POLL_SECONDS = 1.0


class Cost(NamedTuple):
    seconds: float
    #: Peak resident MB of pytest's own process, and of the largest process below it.
    own_mb: float
    worker_mb: float
    #: Of all processes together. Pages that they share count once.
    total_mb: float
    #: Until the first workaround is in the journal, or the end.
    cure_seconds: float


def plugin(folder, *args, must_pass=True, mode="static", python=sys.executable):
    args = ["--tvm-models=zoo", f"--tvm-shape-modes={mode}", *args]
    return _pytest(folder, args, must_pass, python)


def explaining(folder, python, *args):
    """The cost of a run with default settings, and the cases of its report."""
    cost = _pytest(folder, ["--tvm-models=zoo", *args], must_pass=False, python=python)
    return cost, json.loads((folder / "tvm-results" / "report.json").read_text())["cases"]


def hand_written(folder, *args, must_pass=True):
    """Runs the cases of the plugin's last report."""
    shutil.copy(Path(__file__).with_name("hand_written.py"), folder)
    return _pytest(folder, ["-p", "no:tvm", "hand_written.py", *args], must_pass)


def _pytest(folder, args, must_pass, python=sys.executable):
    variables = os.environ | {"PLUGIN_REPORT": "tvm-results/report.json"}
    log, own, worker, total, cure = folder / "pytest.log", 0, 0, 0, None
    journal = folder / "tvm-results" / "cases.jsonl"
    journal.unlink(missing_ok=True)  # an earlier run's would show a cure at once
    began, size = time.perf_counter(), 0
    with log.open("w") as file:
        command = [python, "-m", "pytest", "-q", *args]
        child = subprocess.Popen(command, cwd=folder, env=variables, stdout=file, stderr=file)
    next_poll = began
    while child.poll() is None:
        time.sleep(0.01)
        if time.perf_counter() > next_poll:
            next_poll += _MEMORY_POLL_SECONDS
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(child.pid)
                family = [p.memory_full_info() for p in (process, *process.children(True))]
                own = max(own, family[0].rss)
                worker = max([worker, *(each.rss for each in family[1:])])
                total = max(total, sum(each.pss for each in family))
        with contextlib.suppress(FileNotFoundError):
            if cure is None and size != (size := journal.stat().st_size):
                is_cured = b'"helps":true' in journal.read_bytes()
                cure = time.perf_counter() - began if is_cured else None
    seconds = time.perf_counter() - began
    if must_pass and child.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{log.read_text()[-3000:]}")
    return Cost(seconds, own / 1e6, worker / 1e6, total / 1e6, cure or seconds)
