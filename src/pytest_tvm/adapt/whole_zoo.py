"""`pytest-tvm adapt ZOO -o FOLDER`: each model in turn, as if alone, and then one table."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pytest_tvm.adapt import summary
from pytest_tvm.adapt.command import (
    Flags,
    adapt_model,
    check_toolchain,
    checked_destination,
    started_judge,
    trials_folder,
)
from pytest_tvm.adapt.placing import make_room, placed
from pytest_tvm.adapt.progress import Steps, shown_progress
from pytest_tvm.adapt.table import Row, Standing, print_table, row_of, stopped
from pytest_tvm.adapt.tasks import Task, find_tasks
from pytest_tvm.core.errors import OUR_BUG, InvalidModelError, UsageError, traceback_of
from pytest_tvm.core.text import printable
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.files import is_model_name
from pytest_tvm.zoo.settings import Layer


def means_folder(out: str, sources: Sequence[str]) -> bool:
    """Whether -o names a folder. For one model, `out.bin` is rather a mistyped file's name."""
    if out.endswith(("/", os.sep)):
        return True
    path, is_one_model = Path(out), len(sources) == 1 and is_model_name(Path(sources[0]).name)
    if is_model_name(path.name):
        return False
    return path.is_dir() or not (is_one_model and path.suffix)


def adapt_zoo(sources: Sequence[str], folder: Path, options: Sequence[Layer], flags: Flags) -> int:
    """Prints the table, also of a run that is cut short. Gives the exit status."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"-o {folder}: it is not a folder. Choose another name.")
    run = _ZooRun(folder, flags)
    try:
        with tempfile.TemporaryDirectory() as scratch, shown_progress() as steps:
            tasks = find_tasks(sources, options, Path(scratch), steps.tell)
            pairs = placed(tasks, folder, may_split=flags.split)
            with started_judge(Path(scratch), steps.tell) as judge:
                toolchains = {task.case.toolchain for task, _ in pairs if not task.case.settled}
                if len(toolchains) == 1:  # then its fault is the command's, and no model's
                    check_toolchain(judge, *toolchains)
                folder.mkdir(parents=True, exist_ok=True)
                for done, (task, out) in enumerate(pairs):
                    steps.begin(str(task.place), done, len(pairs))
                    run.add(judge, task, out, steps)
    finally:
        if run.rows:
            print_table(run.rows)
    return 2 if run.met_our_bug else int(any(row.standing is Standing.BLOCKED for row in run.rows))


class _ZooRun:
    """Collects a row for each model, whatever goes wrong with it."""

    def __init__(self, folder: Path, flags: Flags) -> None:
        self.rows: list[Row] = []
        self.met_our_bug = False
        self._folder = folder
        self._flags = flags

    def add(self, judge: Judge, task: Task, out: Path, steps: Steps) -> None:
        name, case = str(task.place), task.case
        try:
            if case.settled:
                standing = Standing.SKIPPED if case.is_skipped_by_user else Standing.BLOCKED
                row, text = stopped(name, case.settled[1], standing), case.settled[1]
            else:
                row, text = self._adapted(judge, task, out)
        except (UsageError, InvalidModelError, OSError) as error:
            row, text = stopped(name, str(error)), printable(str(error))
        except Exception as error:  # the other models still get their answers
            row, text = stopped(name, OUR_BUG), f"{OUR_BUG}:\n{traceback_of(error)}"
            self.met_our_bug = True
        self.rows.append(row)
        steps.say(text)
        shutil.rmtree(trials_folder(judge, case), ignore_errors=True)

    def _adapted(self, judge: Judge, task: Task, out: Path) -> tuple[Row, str]:
        make_room(out, self._folder)
        destination = checked_destination(task, out, self._flags)
        outcome = adapt_model(judge, task, destination, self._flags, with_figures=True)
        return row_of(str(task.place), outcome), summary.told(task, outcome)
