"""The results folder, and safe reading and writing of stored files."""

import contextlib
import glob
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.locks import in_use, locked, remove_if_unused, scratch_folder

MANIFEST = "written-by-pytest-tvm.txt"
TOP_FILES = ("report.json", "report.html", "summary.md", "cases.jsonl")

T = TypeVar("T")


def write_atomically(path: Path, data: bytes) -> None:
    """Leave either the old file or the new one, whatever happens meanwhile."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_format(data: Any, path: Path, newest: int) -> None:
    number = data.get("format") if isinstance(data, dict) else None
    if not isinstance(number, int):
        raise UsageError(f"{path} has no format number, so pytest-tvm did not write it.")
    if number > newest:
        raise UsageError(
            f"{path} is in format {number}, and this pytest-tvm reads formats up to {newest}. "
            "Upgrade pytest-tvm."
        )


def read_versioned(path: Path, layout: type[T], newest: int) -> T:
    try:
        data = msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        check_format(data, path, newest)
        return msgspec.convert(data, layout)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from None


class OutDir:
    """A folder in which only files listed in its manifest are ever replaced.

    Several processes may share one run. The first to call `begin` clears the last run, and
    keeps other runs out until it calls `end`.
    """

    def __init__(self, path: Path, run_id: str) -> None:
        self.path = path
        #: Temporary files that the processes of this run share.
        self.scratch = scratch_folder(run_id)
        self._run_id = run_id
        self._manifest = path / MANIFEST
        self._held = contextlib.ExitStack()

    def use_scratch(self) -> None:
        """Keep the scratch folder until `end`."""
        self._held.enter_context(in_use(self.scratch))

    def begin(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with self.lock("manifest"):
                run_id, names = self._read_manifest()
                if run_id == self._run_id:
                    return
                self._refuse_foreign_files(names)
                self._held.enter_context(locked(self.path / ".pytest-tvm.lock", wait=False))
                self._remove(names)
                write_atomically(self._manifest, "\n".join([self._run_id, *TOP_FILES]).encode())
        except TimeoutError:
            raise UsageError(
                f"Another run is writing its results to {self.path}. "
                "Wait for it, or choose another folder with --tvm-out."
            ) from None
        except OSError as error:
            raise UsageError(
                f"Cannot write results to {self.path}: {error.strerror}. "
                "Choose another folder with --tvm-out."
            ) from None

    @contextlib.contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Keep out the other processes of this run."""
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self.scratch / f"{name}.lock"):
            yield

    def end(self) -> None:
        self._held.close()
        remove_if_unused(self.scratch)

    def is_ours(self) -> bool:
        """Whether what the folder holds is from this run."""
        return self._read_manifest()[0] == self._run_id

    def wrote(self, name: str) -> bool:
        return name in self._read_manifest()[1] and (self.path / name).exists()

    def write(self, name: str, data: bytes) -> None:
        self._claim(name)
        write_atomically(self.path / name, data)

    def copy_folder(self, source: Path, name: str, last: str) -> None:
        """Copy a folder in. The file `last` arrives last, as a sign that all are there."""
        files = [file for file in source.rglob("*") if file.is_file() and not file.is_symlink()]
        for file in sorted(files, key=lambda file: file == source / last):
            target = f"{name}/{file.relative_to(source).as_posix()}"
            if file == source / last:
                self.write(target, file.read_bytes())
            else:
                self._claim(target)
                (self.path / target).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, self.path / target)

    def _claim(self, name: str) -> None:
        if not self._is_inside(name):
            raise UsageError(f"{name!r} is not a path inside {self.path}.")
        if (self.path / name).exists() and not self.wrote(name):
            raise FileExistsError(f"{self.path / name} was not written by pytest-tvm")
        if name not in TOP_FILES:
            with self._manifest.open("a", encoding="utf-8") as manifest:
                manifest.write(f"\n{name}")  # a line that a full disk cut short ends here

    def _is_inside(self, name: str) -> bool:
        return (self.path / name).resolve().is_relative_to(self.path.resolve())

    def _read_manifest(self) -> tuple[str, list[str]]:
        if not self._manifest.exists():
            return "", []
        run_id, *names = self._manifest.read_text(encoding="utf-8", errors="replace").split("\n")
        return run_id, names

    def _refuse_foreign_files(self, ours: list[str]) -> None:
        for name in TOP_FILES:
            if name not in ours and (self.path / name).exists():
                raise UsageError(
                    f"{self.path / name} was not written by pytest-tvm, so it is not replaced. "
                    "Move it, or choose another folder with --tvm-out."
                )

    def _remove(self, names: list[str]) -> None:
        for name in filter(self._is_inside, filter(None, names)):
            path = self.path / name
            if path.is_file():
                path.unlink()
            for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):  # after a kill
                partial.unlink()
            for parent in Path(name).parents[:-1]:
                with contextlib.suppress(OSError):  # not empty: the user keeps something there
                    (self.path / parent).rmdir()
