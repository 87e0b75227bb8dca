"""From a --tvm-models value to model files, each with a label that is the same everywhere."""

import hashlib
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pytest_tvm.errors import InvalidModelError, UsageError, suggest
from pytest_tvm.outdir import MANIFEST
from pytest_tvm.text import printable
from pytest_tvm.zoo import hub
from pytest_tvm.zoo.archives import is_archive_name, unpack
from pytest_tvm.zoo.labels import absolute
from pytest_tvm.zoo.model import MODEL_SUFFIXES, is_model_name


@dataclass(frozen=True)
class ModelFile:
    label: str
    path: Path
    #: Each folder that may hold settings for it, farthest first, with its path from there.
    scopes: tuple[tuple[Path, str], ...]
    #: Why it cannot be read, if that is known already.
    problem: str | None = None


def find_models(
    source: str, label: str | None, start: Path, scratch: Path
) -> tuple[str, list[ModelFile]]:
    """The source's label and its models. Archives are unpacked under `scratch`."""
    if label is None:
        root, path, label = hub.download(source)
        folders = [folder for folder in path.parents if folder.is_relative_to(root)]
    else:
        path = absolute(start / Path(source).expanduser())
        folders = list(path.parents)
    if not os.path.lexists(path):
        siblings = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
        raise UsageError(f"--tvm-models: {source} does not exist.{suggest(path.name, siblings)}")
    scopes = tuple((folder, path.relative_to(folder).as_posix()) for folder in reversed(folders))
    models = list(_Walk(scratch).visit(path, label, scopes, in_archive=False))
    if not models:
        raise UsageError(
            f"--tvm-models: no model was found in {source}. A model's name ends in "
            f"{' or '.join(MODEL_SUFFIXES[:2])}, also inside a .tar.gz or .zip."
        )
    return _tidy(label), models


def _tidy(label: str) -> str:
    # macOS decomposes accents, and "::" would end the path in a node id.
    label = printable(unicodedata.normalize("NFC", label.removeprefix("./")))
    return label.replace("::", ":%3A")


class _Walk:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._seen: set[Path] = set()

    def visit(
        self, path: Path, label: str, scopes: tuple[tuple[Path, str], ...], *, in_archive: bool
    ) -> Iterator[ModelFile]:
        try:
            if path.is_dir():
                yield from self._visit_folder(path, label, scopes, in_archive=in_archive)
            elif is_model_name(path.name):
                yield ModelFile(_tidy(label), path, scopes)
            elif is_archive_name(path.name) and not in_archive:
                yield from self._visit_folder(self._unpacked(path), label, scopes, in_archive=True)
        except InvalidModelError as error:
            yield ModelFile(_tidy(label), path, scopes, str(error))
        except OSError as error:
            problem = f"Cannot read it: {error.strerror}."
            yield ModelFile(_tidy(label), path, scopes, problem)

    def _visit_folder(
        self, folder: Path, label: str, scopes: tuple[tuple[Path, str], ...], *, in_archive: bool
    ) -> Iterator[ModelFile]:
        if folder.resolve() in self._seen:
            return
        self._seen.add(folder.resolve())
        # Links come last, so that a folder keeps its real name.
        for entry in sorted(os.scandir(folder), key=lambda e: (e.is_symlink(), e.name)):
            path = Path(entry.path)
            is_candidate = is_model_name(entry.name) or is_archive_name(entry.name)
            if is_candidate or (path.is_dir() and not self._is_foreign(path)):
                deeper = (
                    *((f, f"{rest}/{entry.name}") for f, rest in scopes),
                    (folder, entry.name),
                )
                yield from self.visit(path, f"{label}/{entry.name}", deeper, in_archive=in_archive)

    @staticmethod
    def _is_foreign(folder: Path) -> bool:
        """Hidden folders, macOS litter, virtual environments and our own results."""
        if folder.name.startswith(".") or folder.name == "__MACOSX":
            return True
        return any(os.path.exists(folder / mark) for mark in (MANIFEST, "pyvenv.cfg"))  # noqa: PTH110

    def _unpacked(self, archive: Path) -> Path:
        """xdist workers share `scratch`, so the first one unpacks for all."""
        folder = self._scratch / hashlib.sha256(os.fsencode(archive)).hexdigest()[:16]
        done = folder.with_suffix(".done")
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not done.exists():
                unpack(archive, folder)
                done.touch()
        return folder
