"""The results folder, and safe reading and writing of stored files."""

import contextlib
import glob
import hashlib
import itertools
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.locks import in_use, locked, remove_if_unused, scratch_folder
from pytest_tvm.core.manifest import (
    DIGESTS,
    MANIFEST,
    TOP_FILES,
    Manifest,
    append_line,
    digest_line,
    reproducer_of,
    sha256_of,
)

T = TypeVar("T")


def write_atomically(path: Path, data: bytes) -> None:
    """Leave either the old file or the new one, whatever happens meanwhile."""
    with _replacing(path) as partial, partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def amend(path: Path, data: bytes) -> None:
    """Replace a file at the top of a reproducer, without making it count as the user's edit."""
    path = path.resolve()
    manifest = Manifest.read(path.parent.parent.parent)
    name = path.relative_to(manifest.folder).as_posix()
    is_ours = name in manifest.written and not manifest.is_edited(name)
    write_atomically(path, data)
    if is_ours:
        append_line(manifest.folder / DIGESTS, digest_line(name, sha256_of(path)))


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Gives a file to fill, which takes the place of `path` if the block ends well."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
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
    """A results folder, in which only files that pytest-tvm wrote are ever replaced.

    Several processes may share one run. The first to call `reserve` keeps other runs out until
    it calls `end`, and the first to call `begin` clears the last run. An earlier reproducer
    stays whole if this run reads it, or if the user has edited one of its files.
    """

    def __init__(self, path: Path, run_id: str) -> None:
        self.path = path
        #: Temporary files that the processes of this run share.
        self.scratch = scratch_folder(run_id)
        self._run_id = run_id
        self._held = contextlib.ExitStack()

    def use_scratch(self) -> None:
        """Keep the scratch folder until `end`."""
        self._held.enter_context(in_use(self.scratch))

    def reserve(self) -> None:
        """Make sure that this run can write here. Nothing is removed yet."""
        with self._changing():
            manifest = Manifest.read(self.path)
            if manifest.writer != self._run_id and not self._mark("reserved").exists():
                self._refuse_foreign_files(manifest)
                self._held.enter_context(locked(self.path / ".pytest-tvm.lock", wait=False))
                self._mark("reserved").touch()

    def spare(self, paths: Iterable[Path]) -> None:
        """Say that this run reads these, so that the reproducers which hold them stay."""
        top = Path(os.path.realpath(self.path))
        for path in paths:
            for each in (path, Path(os.path.realpath(path))):
                if each.is_relative_to(top):
                    self._mark(f"reads {reproducer_of(each.relative_to(top).as_posix())}").touch()

    def postpone_sweep(self) -> None:
        """Leave the earlier reproducers until `sweep`, as it is not yet known which are read."""
        self._mark("postponed").touch()

    def begin(self) -> None:
        """Clear the last run's results, so that they cannot pass for this one's."""
        self.reserve()
        with self._changing():
            last = Manifest.read(self.path)
            if last.writer == self._run_id:
                return
            self._refuse_foreign_files(last)
            names = [name for name in last.written.difference(TOP_FILES) if self._is_inside(name)]
            present = [name for name in names if (self.path / name).is_file()]
            self._record({name: last.digest_as_written(name) for name in present})
            self._remove([*TOP_FILES, *set(names).difference(present)])
            write_atomically(self.path / MANIFEST, "\n".join([self._run_id, *TOP_FILES]).encode())
            if not self._mark("postponed").exists():
                self._sweep()

    def sweep(self) -> None:
        """Remove the earlier reproducers that are left. Call it when no process writes any more."""
        with self._changing():
            self._sweep()

    def place_for(self, name: str) -> str:
        """Where this run puts a reproducer: at `name`, or at `name`-2 if an earlier one stays."""
        if not (self.path / name).exists():
            return name
        with self.lock("manifest"):
            manifest = Manifest.read(self.path)
            earlier = self._earlier(manifest)
            for place in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))):
                if self._may_go(place, earlier[place], manifest):
                    self._remove(earlier[place])
                elif earlier[place]:
                    continue
                record = f"{place}/reproducer.json"
                if record in manifest.names or not (self.path / record).exists():
                    break
            return place

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with self.lock("manifest"):
                yield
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
        return Manifest.read(self.path).writer == self._run_id

    def wrote(self, name: str) -> bool:
        return name in Manifest.read(self.path).names and (self.path / name).exists()

    def reproducers(self) -> list[Path]:
        """The folders of this run's own."""
        folders = set(map(reproducer_of, Manifest.read(self.path).names))
        return [self.path / name for name in folders if name.startswith("repro/")]

    def write(self, name: str, data: bytes) -> None:
        self._claim(name, hashlib.sha256(data).hexdigest())
        write_atomically(self.path / name, data)

    def copy_folder(self, source: Path, name: str, last: str) -> None:
        """Copy a folder in. The file `last` arrives last, as a sign that all are there."""
        files = [file for file in source.rglob("*") if file.is_file() and not file.is_symlink()]
        for file in sorted(files, key=lambda file: file == source / last):
            target = f"{name}/{file.relative_to(source).as_posix()}"
            if file == source / last:
                self.write(target, file.read_bytes())
            else:
                self._claim(target, sha256_of(file))
                with _replacing(self.path / target) as partial:
                    shutil.copyfile(file, partial)

    def _claim(self, name: str, digest: str) -> None:
        if not self._is_inside(name):
            raise UsageError(f"{name!r} is not a path inside {self.path}.")
        if (self.path / name).exists() and not self.wrote(name):
            raise FileExistsError(f"{self.path / name} was not written by pytest-tvm")
        if name not in TOP_FILES:
            append_line(self.path / DIGESTS, digest_line(name, digest))
            append_line(self.path / MANIFEST, name)

    def _is_inside(self, name: str) -> bool:
        return (self.path / name).resolve().is_relative_to(self.path.resolve())

    def _mark(self, fact: str) -> Path:
        """A file whose presence tells the fact to all processes of this run."""
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        return self.scratch / f"{hashlib.sha256(os.fsencode(fact)).hexdigest()[:16]}.mark"

    def _earlier(self, manifest: Manifest) -> dict[str, list[str]]:
        """The files that earlier runs wrote and that are still here, by reproducer."""
        folders = defaultdict(list)
        for name in manifest.written - manifest.names:
            if (self.path / name).is_file():
                folders[reproducer_of(name)].append(name)
        return folders

    def _may_go(self, reproducer: str, files: list[str], manifest: Manifest) -> bool:
        is_read = self._mark(f"reads {reproducer}").exists()
        return not (is_read or any(map(manifest.is_edited, files)))

    def _sweep(self) -> None:
        manifest = Manifest.read(self.path)
        for reproducer, files in self._earlier(manifest).items():
            if self._may_go(reproducer, files, manifest):
                self._remove(files)
        self._record({n: d for n, d in manifest.digests.items() if (self.path / n).exists()})

    def _record(self, digests: dict[str, str]) -> None:
        if digests:
            lines = itertools.starmap(digest_line, sorted(digests.items()))
            write_atomically(self.path / DIGESTS, "\n".join(lines).encode())
        else:
            (self.path / DIGESTS).unlink(missing_ok=True)

    def _refuse_foreign_files(self, manifest: Manifest) -> None:
        for name in TOP_FILES:
            if name not in manifest.names and (self.path / name).exists():
                raise UsageError(
                    f"{self.path / name} was not written by pytest-tvm, so it is not replaced. "
                    "Move it, or choose another folder with --tvm-out."
                )

    def _remove(self, names: list[str]) -> None:
        for name in filter(self._is_inside, names):
            path = self.path / name
            if path.is_file():
                path.unlink()
            for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):  # after a kill
                partial.unlink()
            for parent in Path(name).parents[:-1]:
                with contextlib.suppress(OSError):  # not empty: the user keeps something there
                    (self.path / parent).rmdir()
