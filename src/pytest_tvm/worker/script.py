"""Running a repro.py, to see that it shows its fault."""

import ast
import contextlib
import io
import runpy
import subprocess
import sys
from typing import Any
from unittest import mock

from pytest_tvm.core.jobs import RunScript


def run_script(job: RunScript) -> int:
    """Gives its exit status."""
    if not job.alone:
        return subprocess.call([sys.executable, job.script], cwd=job.folder)
    sys.path[:] = [str(job.script.parent), *_plain_search_path()]
    # Starting Python and importing TVM take twenty times as long as a small script does.
    with mock.patch("subprocess.run", _as_if_in_a_child):
        return _exit_status([str(job.script)])


def _plain_search_path() -> list[str]:
    """That of a new Python: a pipeline may need what is only on pytest's, and a reader lacks."""
    command = [sys.executable, "-P", "-c", "import sys; print(ascii(sys.path))"]
    return list(ast.literal_eval(subprocess.check_output(command).splitlines()[-1].decode()))


def _as_if_in_a_child(command: list[str], **options: Any) -> "subprocess.CompletedProcess[bytes]":
    """The script runs itself once more, so as to survive a crash. Here the host sees to that."""
    mock.patch.stopall()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = _exit_status(command[1:])
    return subprocess.CompletedProcess(command, status, output.getvalue().encode())


def _exit_status(arguments: list[str]) -> int:
    sys.argv[:] = arguments
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as end:
        return int(end.code or 0)
    return 0
