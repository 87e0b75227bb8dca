"""Where `adapt` may write. Nothing appears there until it has been verified."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_tvm.core.errors import UsageError
from pytest_tvm.models.loading import data_locations
from pytest_tvm.models.saving import data_path


def refuse_unsafe(out: Path, model: Path) -> None:
    if out.suffix.lower() != ".onnx":
        raise UsageError(f"-o {out}: the file's name must end in .onnx.")
    if not out.parent.is_dir():
        raise UsageError(f"-o {out}: the folder {out.parent} does not exist. Make it first.")
    folders = (model.parent, model.resolve().parent)
    inputs = [model, *(folder / name for name in data_locations(model) for folder in folders)]
    for path in (out, data_path(out)):
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            reason = "is the model itself or holds its weights, and is never overwritten"
        elif path.is_symlink():
            reason = "is a link, and nothing is written through a link"
        elif path.exists() and not path.is_file():
            reason = "is not a plain file"
        else:
            continue
        raise UsageError(f"-o {out}: {path} {reason}. Choose another name.")


@contextlib.contextmanager
def staging_folder(out: Path) -> Iterator[Path]:
    """Beside the output, so that a move is all that is left to do."""
    try:
        folder = tempfile.TemporaryDirectory(prefix=".pytest-tvm-", dir=out.parent)
    except OSError as error:
        raise UsageError(f"-o {out}: cannot write in {out.parent}: {error.strerror}.") from None
    with folder as name:
        yield Path(name).absolute()


def publish(staged: Path, out: Path) -> list[Path]:
    """The model last, so that it never lacks its weights. Gives the files written."""
    pairs = [(data_path(staged), data_path(out)), (staged, out)]
    written = [final for source, final in pairs if source.exists()]
    for source, final in pairs[-len(written) :]:
        os.replace(source, final)  # noqa: PTH105
    return written[::-1]
