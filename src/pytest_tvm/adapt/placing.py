"""Where each model of a zoo goes in the output folder."""

import collections
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from pytest_tvm.adapt.destination import side_path
from pytest_tvm.adapt.stamp import is_stamped
from pytest_tvm.adapt.tasks import Task
from pytest_tvm.core.chain import SIDES
from pytest_tvm.core.errors import UsageError
from pytest_tvm.zoo.labels import local_path


def placed(
    tasks: Sequence[Task], folder: Path, *, may_split: bool = False
) -> list[tuple[Task, Path]]:
    """Each model with an output of its own, at the path that it has in the zoo."""
    tasks = [each for each in tasks if not _is_earlier_output(each, folder)]
    if not tasks:
        raise UsageError(f"The only models are those that adapt wrote to {folder}. Name their zoo.")
    pairs = list(zip(tasks, (folder / name for name in _names(tasks, may_split)), strict=True))
    inputs = {os.path.realpath(each.case.path): each for each in tasks}
    for task, out in pairs:
        files = [out, *(side_path(out, side) for side in SIDES if may_split)]
        if other := next(filter(None, (inputs.get(os.path.realpath(f)) for f in files)), None):
            raise UsageError(
                f"-o {folder}: the output of {task.name} would replace {other.name}, and a model "
                "is never overwritten. Choose another folder."
            )
    return pairs


def make_room(out: Path, folder: Path) -> None:
    """Makes the folders on the way from `folder` to `out`."""
    for each in reversed(out.relative_to(folder).parents[:-1]):
        if (folder / each).is_symlink():
            raise UsageError(f"{folder / each} is a link, and nothing is written through a link.")
        (folder / each).mkdir(exist_ok=True)


def _is_earlier_output(task: Task, folder: Path) -> bool:
    """As `adapt . -o out` finds them when it is run again."""
    path, inside = task.case.path, folder.resolve()
    is_below_source = local_path(task.given, Path.cwd()).resolve() in inside.parents
    is_inside = is_below_source and path.parent.resolve().is_relative_to(inside)
    return is_inside and os.access(path, os.R_OK) and is_stamped(path)


def _names(tasks: Sequence[Task], may_split: bool) -> list[PurePosixPath]:
    """A hash sets apart those that would meet, also on a file system that ignores case."""
    wanted = [
        PurePosixPath(re.sub(r"[\\:]", "_", str(each.place))).with_suffix(".onnx") for each in tasks
    ]
    ways = [each for name in wanted for each in (name, *name.parents)]
    ways += [side_path(name, side) for name in wanted for side in SIDES if may_split]
    uses = collections.Counter(str(each).casefold() for each in ways)
    return [
        name.with_stem(f"{name.stem}-{hashlib.sha256(bytes(task.place)).hexdigest()[:8]}")
        if uses[str(name).casefold()] > 1
        else name
        for task, name in zip(tasks, wanted, strict=True)
    ]
