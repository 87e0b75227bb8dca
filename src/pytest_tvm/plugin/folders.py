"""This process's hold on the results folder and on the run's temporary files."""

import contextlib
import shutil
import signal
import sys
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.signals import on_stop_signal
from pytest_tvm.plugin.options import read_options
from pytest_tvm.plugin.shared_facts import facts_of
from pytest_tvm.zoo.stored_files import stored_files

if TYPE_CHECKING:
    from pytest_tvm.zoo.plan import Model

_HOLD = pytest.StashKey["_Hold"]()


def out_of(config: pytest.Config) -> OutDir:
    if _HOLD not in config.stash:
        facts = facts_of(config)
        out = OutDir(read_options(config).out, facts["run_id"])
        if not facts["shares_disk"]:  # its reproducers are sent to the controller
            out = OutDir(out.scratch / "results", facts["run_id"])
        config.stash[_HOLD] = hold = _Hold(config, out)
        config.pluginmanager.register(hold, "tvm-folders")
        config.add_cleanup(hold.end)
    return config.stash[_HOLD].out


def spare_models(config: pytest.Config, models: Iterable["Model"]) -> None:
    """Keep each earlier reproducer that holds one of these models, its weights or its data."""
    for model in models:
        config.stash[_HOLD].spare(model)


class _Hold:
    """Tells the results folder what the run reads, and treats SIGTERM and SIGHUP as Ctrl-C."""

    def __init__(self, config: pytest.Config, out: OutDir) -> None:
        self.out = out
        self._config = config
        self._seen: set[Path] = set()
        self._searched: set[Path] = set()
        self._signal: int | None = None
        self._is_finishing = False
        out.use_scratch()
        self._handlers = contextlib.ExitStack()
        self._handlers.enter_context(on_stop_signal(self._interrupt))

    def spare(self, model: "Model") -> None:

        file = model.file
        # The scopes lead to an archive's own folder too.
        paths = {file.path, *(path for path, _ in (*model.stamps, *file.scopes))}
        if file.path.parent not in self._searched:
            self._searched.add(file.path.parent)
            with contextlib.suppress(OSError):  # its own case will say so
                paths.update(stored_files(file.path))
        self.out.spare(paths - self._seen)
        self._seen |= paths

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        from pytest_tvm.plugin.selection import planned_case

        if planned := planned_case(item):
            self.spare(planned[0])
        if "tvm_check" in getattr(item, "fixturenames", ()):  # it names its models as it runs
            self.out.postpone_sweep()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        self._is_finishing = True
        yield

    def end(self) -> None:
        """After a signal the process dies of it, which is what its sender expects to see."""
        self._is_finishing = True
        self.out.end()
        self._handlers.close()
        if self._signal:
            if not hasattr(self._config, "workerinput"):  # xdist may kill a worker uncleaned
                shutil.rmtree(self.out.scratch, ignore_errors=True)
            with contextlib.suppress(OSError):  # the terminal may be gone
                sys.stdout.flush()
            signal.raise_signal(self._signal)

    def _interrupt(self, number: int) -> None:
        self._signal = number
        if not self._is_finishing:  # or it would cost the reports that are being written
            raise KeyboardInterrupt(signal.Signals(number).name)
