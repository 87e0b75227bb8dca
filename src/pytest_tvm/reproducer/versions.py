"""Replaying a reproducer on several TVM releases, each in an environment of its own."""

import itertools
import os
import re
import subprocess
import sys
import venv
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from pytest_tvm.core.errors import UsageError, suggest
from pytest_tvm.core.outdir import amend
from pytest_tvm.core.releases import GOOD_PAIRS

_VERDICTS = {0: "passes", 1: "fails"}
_UNKNOWN = "cannot tell"
_SCRIPT_SECONDS = 3600
_LINE = re.compile(r"^TVM releases: .*\n\n(?=### Steps to reproduce$)", re.MULTILINE)
_NEXT_HEADING = re.compile(r"^### Steps to reproduce$", re.MULTILINE)


def replay(folder: Path, releases: Sequence[str], cache: Path, say: Callable[[str], None]) -> str:
    """Gives a line such as "passes on 0.26, fails on 0.27", and adds it to ISSUE.md."""
    folder = folder.parent if folder.is_file() else folder
    script = folder.absolute() / "repro.py"
    if not script.is_file():
        raise UsageError(f"{folder} has no repro.py. Name a folder under tvm-results/repro/.")
    for release in releases:
        if release not in GOOD_PAIRS:
            raise UsageError(f"TVM {release} is not a known release.{suggest(release, GOOD_PAIRS)}")
    verdicts = {}
    for release in filter(releases.__contains__, GOOD_PAIRS):
        verdicts[release] = _run(python_with(release, cache, say), script)
        say(f"TVM {release}: {verdicts[release]}")
    line = summarize(verdicts)
    if (issue := folder / "ISSUE.md").is_file():
        text = issue.read_text(encoding="utf-8", errors="surrogateescape")  # the user may edit it
        amend(issue, with_releases(text, line).encode(errors="surrogateescape"))
    return line


def summarize(verdicts: dict[str, str]) -> str:
    line = ", ".join(f"{verdict} on {release}" for release, verdict in verdicts.items())
    known = [(release, verdict) for release, verdict in verdicts.items() if verdict != _UNKNOWN]
    for (older, before), (newer, after) in reversed(list(itertools.pairwise(known))):
        if before != after:
            change = "a regression" if after == "fails" else "fixed"
            return f"{line}: {change} from {older} to {newer}"
    return line


def with_releases(issue: str, line: str) -> str:
    """The line closes the Environment section, in place of an earlier one."""
    issue = _LINE.sub("", issue)
    heading = _NEXT_HEADING.search(issue)
    at = heading.start() if heading else len(issue)
    return f"{issue[:at]}TVM releases: {line}.\n\n{issue[at:]}"


def _run(python: Path, script: Path) -> str:
    # A source build of TVM on the path would stand in for every release.
    variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "TVM_LIBRARY_PATH")}
    variables |= {"ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    try:
        done = subprocess.run(
            [python, script],
            capture_output=True,
            env=variables,
            timeout=_SCRIPT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return _UNKNOWN
    return _VERDICTS.get(done.returncode, _UNKNOWN)


def python_with(release: str, cache: Path, say: Callable[[str], None]) -> Path:
    tvm, ffi = GOOD_PAIRS[release]
    folder = cache / f"tvm-{tvm}-ffi-{ffi}-py{sys.version_info.major}.{sys.version_info.minor}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists() or not python.exists():
            say(f"Installing TVM {release} in {folder}, once")
            venv.create(folder, clear=True, with_pip=True, symlinks=sys.platform != "win32")
            # pytest is there because TVM 0.25 imports it.
            packages = [
                f"apache-tvm=={tvm}",
                f"apache-tvm-ffi=={ffi}",
                "onnx",
                "onnxruntime",
                "pytest",
            ]
            command = [str(python), "-m", "pip", "install", "--quiet", *packages]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise UsageError(f"pip could not install TVM {release}:\n{done.stderr[-2000:]}")
            (folder / "ready").touch()
    return python
