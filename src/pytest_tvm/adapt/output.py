"""Where `adapt` may write. Nothing appears there until it has been verified."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from pytest_tvm.adapt.stamp import add_stamp, has_stamp, without_stamp
from pytest_tvm.core.case import SizeRange
from pytest_tvm.core.errors import InvalidModelError, UsageError
from pytest_tvm.models.files import is_model_name
from pytest_tvm.models.loading import data_locations
from pytest_tvm.models.saving import save_model


@dataclass(frozen=True)
class Output:
    """The file that `adapt` was asked to write."""

    path: Path
    #: The input's file, and the name by which a later `adapt` of it knows this output.
    model: Path
    origin: str
    force: bool
    #: What -o named, if this file only goes with that.
    asked: Path | None = None

    def refuse_unsafe(self) -> None:
        out = self.path
        if out.suffix.lower() != ".onnx":
            raise UsageError(f"-o {out}: the file's name must end in .onnx.")
        if not out.parent.is_dir():
            raise UsageError(f"-o {out}: the folder {out.parent} does not exist. Make it first.")
        fix = "Choose another name"
        if self._is_input(out):
            reason = "is the model itself or holds its weights, and is never overwritten"
        elif out.is_symlink():
            reason = "is a link, and nothing is written through a link"
        elif out.exists() and not out.is_file():
            reason = "is not a plain file"
        elif out.exists() and not (self.force or has_stamp(out, self.origin)):
            reason = "exists, and is not as adapt wrote it from a model at this path"
            fix += ", or replace it with --force"
        else:
            return
        raise UsageError(f"-o {self.asked or out}: {out} {reason}. {fix}.")

    @contextlib.contextmanager
    def staging_folder(self) -> Iterator[Path]:
        """Beside the output, so that a move is all that is left to do."""
        out = self.path
        try:
            folder = tempfile.TemporaryDirectory(prefix=".pytest-tvm-", dir=out.parent)
        except OSError as error:
            raise UsageError(f"-o {out}: cannot write in {out.parent}: {error.strerror}.") from None
        with folder as name:
            yield Path(name).absolute()

    def stage(self, model: ModelProto, staging: Path) -> Path:
        """Write the files that are then sealed and moved. Gives the model's."""
        for earlier in staging.iterdir():
            earlier.unlink()
        staged = staging / self.path.name
        numbered = (f"{staged.name}.{number}.data" for number in itertools.count(2))
        data = next(filter(self._is_free, itertools.chain([f"{staged.name}.data"], numbered)))
        save_model(without_stamp(model), staged, data, apart=bool(data_locations(self.model)))
        return staged

    def seal(self, staging: Path, ranges: Mapping[str, SizeRange], part: str | None) -> None:
        """Stamps the staged model. Raises UsageError if its files may no longer be moved."""
        self.refuse_unsafe()  # the search took a while
        add_stamp(staging / self.path.name, self.origin, ranges, part)
        for name in itertools.filterfalse(self._is_free, self._data_in(staging)):
            raise UsageError(f"-o {self.path}: {name} appeared meanwhile. Run adapt again.")

    def move(self, staging: Path) -> list[Path]:
        """The model last, so that it never lacks its weights. Gives the files written."""
        data = self._data_in(staging)
        for name in (*data, self.path.name):
            (staging / name).replace(self.path.with_name(name))
        return [self.path, *map(self.path.with_name, data)]

    def remove(self) -> list[Path]:
        """Deletes the file, and the data that `adapt` wrote for it alone. Gives what is gone."""
        names = sorted(data_locations(self.path)) if has_stamp(self.path, self.origin) else []
        gone = [self.path, *map(self.path.with_name, filter(self._is_free, names))]
        for each in gone:
            each.unlink()
        return gone

    def _data_in(self, staging: Path) -> list[str]:
        return [file.name for file in staging.iterdir() if file.name != self.path.name]

    def _is_free(self, name: str) -> bool:
        """Whether a data file may take this name: if it is there, only the old output uses it."""
        data = self.path.with_name(name)
        if not os.path.lexists(data):
            return True
        if data.is_symlink() or self._is_input(data) or not _uses(self.path, data):
            return False
        others = (each for each in data.parent.iterdir() if is_model_name(each.name))
        out = os.path.realpath(self.path)
        return not any(os.path.realpath(each) != out and _uses(each, data) for each in others)

    def _is_input(self, path: Path) -> bool:
        folders = (self.model.parent, self.model.resolve().parent)
        weights = (folder / name for name in data_locations(self.model) for folder in folders)
        return any(_is_same(path, each) for each in (self.model, *weights))


def _uses(model: Path, data: Path) -> bool:
    try:
        return any(_is_same(model.parent / name, data) for name in data_locations(model))
    except InvalidModelError:
        return False


def _is_same(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)
