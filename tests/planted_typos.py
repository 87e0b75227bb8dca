"""Puts a typo into one of the plugin's functions, in this process and in the workers.

The host imports this once. Each worker that it forks then reads which function is meant.
"""

import contextlib
import os
import pkgutil
import sys
from pathlib import Path

from harness_kit import TESTS

from pytest_tvm.core.jobs import CheckInternals

FILE_NAME = "planted-typo.txt"


def _plant(name):
    function = pkgutil.resolve_name(f"pytest_tvm.{name}")
    right = function.__code__
    function.__code__ = eval(compile("lambda *a, **k: tpyo", right.co_filename, "eval")).__code__
    return function, right


@contextlib.contextmanager
def typo_in(name, worker):
    """`name` is such as "worker.ir:dump_ir"."""

    def replace_worker():
        worker.run(CheckInternals(), TESTS, print).answer()
        worker.retire()
        worker.run(CheckInternals(), TESTS, print).answer()

    worker.start()
    worker.preload(__name__)
    file = worker.scratch / FILE_NAME
    file.write_text(name)
    replace_worker()
    planted = (
        None if name.startswith(("worker.", "backends.", "judging.in_worker.")) else _plant(name)
    )
    try:
        yield
    finally:
        if planted:
            planted[0].__code__ = planted[1]
        file.unlink()
        replace_worker()


def _plant_in_a_worker():
    file = Path(os.environ["TMPDIR"], FILE_NAME)  # the host's scratch folder
    if file.exists():
        _plant(file.read_text())


if sys.argv[0].endswith("host.py"):
    os.register_at_fork(after_in_child=_plant_in_a_worker)
