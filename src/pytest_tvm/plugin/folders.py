"""This process's hold on the results folder and on the run's temporary files."""

import shutil
import signal
import threading

import pytest

from pytest_tvm.core.outdir import OutDir
from pytest_tvm.plugin.options import read_options
from pytest_tvm.plugin.shared_facts import facts_of

_OUT = pytest.StashKey[OutDir]()


def out_of(config: pytest.Config) -> OutDir:
    if _OUT not in config.stash:
        facts = facts_of(config)
        out = OutDir(read_options(config).out, facts["run_id"])
        if not facts["shares_disk"]:  # its reproducers are sent to the controller
            out = OutDir(out.scratch / "results", facts["run_id"])
        config.stash[_OUT] = out
        out.use_scratch()
        config.add_cleanup(out.end)
        _end_on_sigterm(config, out)
    return config.stash[_OUT]


def _end_on_sigterm(config: pytest.Config, out: OutDir) -> None:
    """CI cancels a job that way, and unpacked archives can fill a disk."""

    def restore() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def end_and_die(*_: object) -> None:
        restore()
        try:
            out.end()
            if not hasattr(config, "workerinput"):  # xdist stops its workers without any cleanup
                shutil.rmtree(out.scratch, ignore_errors=True)
        finally:
            signal.raise_signal(signal.SIGTERM)

    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, end_and_die)
        config.add_cleanup(restore)
