"""From a --tvm-models value to model files, each with a label that is the same everywhere."""

import hashlib
import os
import unicodedata
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from pytest_tvm.core.errors import InvalidModelError, SourceError, suggest
from pytest_tvm.core.manifest import Manifest
from pytest_tvm.core.text import printable
from pytest_tvm.models.files import MODEL_SUFFIXES, is_model_name
from pytest_tvm.zoo import hub
from pytest_tvm.zoo.archives import is_archive_name, unpack
from pytest_tvm.zoo.labels import local_path


@dataclass(frozen=True)
class ModelFile:
    label: str
    path: Path
    #: Each folder that may hold settings for it, farthest first, with its path from there.
    scopes: tuple[tuple[Path, str], ...]
    #: Why it cannot be read, if that is known already.
    problem: str | None = None
    #: The folders of the hub's snapshot and of the unpacked archive that it came in.
    downloads: tuple[Path, ...] = ()
    #: If it was unpacked: the archive's path, followed by its own in there.
    address: Path | None = None

    def came_with(self, folder: Path | None) -> bool:
        """Whether the settings in a folder were downloaded with it."""
        return folder is not None and any(map(folder.is_relative_to, self.downloads))


def find_models(
    source: str, label: str | None, start: Path, scratch: Path, warnings: list[str]
) -> tuple[str, list[ModelFile]]:
    """The source's label and its models. Archives are unpacked under `scratch`."""
    is_local = label is not None
    if label is None:
        root, path, label = hub.download(source, warnings)
        downloads: tuple[Path, ...] = (root,)
    else:
        path = local_path(source, start)
        if archive := next(
            (p for p in path.parents if is_archive_name(p.name) and p.is_file()), None
        ):
            return _tidy(label), _inside(archive, path, label, start, scratch, warnings)
        downloads = tuple(each for each in (path, *path.parents) if _is_download(each, scratch))
    folders = [f for f in path.parents if not downloads or f.is_relative_to(downloads[-1])]
    if not os.path.lexists(path):
        siblings = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
        raise SourceError(f"{source} does not exist.{suggest(path.name, siblings)}")
    scopes = tuple((folder, path.relative_to(folder).as_posix()) for folder in reversed(folders))
    if downloads:  # it lies outside the project, so the user's own settings go by its label
        scopes = (*((folder, label) for folder in reversed((start, *start.parents))), *scopes)
    # Which archives a hub folder holds here would depend on what was downloaded before.
    opens_archives = is_local or not path.is_dir()
    top = _Place(path, label, scopes, opens_archives, downloads)
    # Whoever names a results folder that holds no other models means its reproducers.
    models = list(_Walk(scratch, top)) or list(_Walk(scratch, top, takes_results=True))
    if not models:
        raise SourceError(
            f"no model was found in {source}. A model's name ends in "
            f"{' or '.join(MODEL_SUFFIXES[:2])}, also inside a .tar.gz or .zip."
        )
    return _tidy(label), models


def _inside(
    archive: Path, path: Path, label: str, start: Path, scratch: Path, warnings: list[str]
) -> list[ModelFile]:
    """The models at a path that leads through an archive, as their ids do."""
    inner = path.relative_to(archive).as_posix()
    outer = label.removesuffix(inner).rstrip("/") if label.endswith(f"/{inner}") else archive.name
    _, models = find_models(str(archive), outer, start, scratch, warnings)
    found = [
        each for each in models if each.problem or (each.address or archive).is_relative_to(path)
    ]
    if not found:
        names = [m.address.relative_to(archive).as_posix() for m in models if m.address]
        raise SourceError(f"{archive.name} holds no model at {inner}.{suggest(inner, names)}")
    return found


def is_source_name(path: str) -> bool:
    """Whether a path ends like a model or an archive."""
    name = Path(path).name
    return is_model_name(name) or is_archive_name(name)


def _is_download(folder: Path, scratch: Path) -> bool:
    """An archive that we unpacked or a snapshot in the hub's cache, where TvmCase.path leads."""
    return folder.parent == scratch or folder.match("models--*/snapshots/*")


def _tidy(label: str) -> str:
    # macOS decomposes accents, and "::" would end the path in a node id.
    label = printable(unicodedata.normalize("NFC", label.removeprefix("./")))
    return label.replace("::", ":%3A")


class _Place(NamedTuple):
    path: Path
    label: str
    scopes: tuple[tuple[Path, str], ...]
    opens_archives: bool
    downloads: tuple[Path, ...]
    address: Path | None = None

    def child(self, name: str) -> "_Place":
        scopes = (*((f, f"{rest}/{name}") for f, rest in self.scopes), (self.path, name))
        label, address = f"{self.label}/{name}", self.address and self.address / name
        return self._replace(path=self.path / name, label=label, scopes=scopes, address=address)

    def model(self, problem: str | None = None) -> ModelFile:
        label = _tidy(self.label)
        return ModelFile(label, self.path, self.scopes, problem, self.downloads, self.address)


class _Walk:
    def __init__(self, scratch: Path, top: _Place, *, takes_results: bool = False) -> None:
        """`takes_results` is for the reproducers of `top` itself, if it is a results folder."""
        self._exempt = top.path if takes_results else None
        #: What pytest-tvm wrote in the results folders that were met so far.
        self._ours: set[Path] = set()
        self._scratch = scratch
        # A link to a folder above the zoo is a loop too.
        self._seen = set(Path(os.path.realpath(top.path)).parents)
        #: Linked folders wait here, so that a folder keeps its real name.
        self._waiting = deque([top])

    def __iter__(self) -> Iterator[ModelFile]:
        while self._waiting:
            yield from self._visit(self._waiting.popleft())

    def _visit(self, place: _Place) -> Iterator[ModelFile]:
        try:
            if place.path.is_dir():
                yield from self._visit_folder(place)
            elif is_model_name(place.path.name):
                yield place.model()
            elif is_archive_name(place.path.name) and place.opens_archives:
                unpacked = self._unpacked(place.path)
                inside = place._replace(path=unpacked, opens_archives=False, address=place.path)
                yield from self._visit_folder(inside)
        except InvalidModelError as error:
            yield place.model(str(error))
        except OSError as error:
            yield place.model(f"Cannot read it: {error.strerror}.")

    def _visit_folder(self, place: _Place) -> Iterator[ModelFile]:
        if place.path.resolve() in self._seen:
            return
        self._seen.add(place.path.resolve())
        if place.path != self._exempt:
            self._ours.update(place.path / name for name in Manifest.read(place.path).written)
        if _is_download(place.path, self._scratch):
            place = place._replace(downloads=(*place.downloads, place.path))
        for entry in sorted(os.scandir(place.path), key=lambda entry: entry.name):
            if not os.path.isdir(entry):  # noqa: PTH112  (Path's raises where access is denied)
                if is_source_name(entry.name) and Path(entry) not in self._ours:
                    yield from self._visit(place.child(entry.name))
            elif self._is_foreign(Path(entry)):
                continue
            elif entry.is_symlink():
                self._waiting.append(place.child(entry.name))
            else:
                yield from self._visit(place.child(entry.name))

    @staticmethod
    def _is_foreign(folder: Path) -> bool:
        """Hidden and system folders, and Python environments."""
        if folder.name.startswith(".") or folder.name in ("__MACOSX", "lost+found"):
            return True
        marks = ("pyvenv.cfg", "conda-meta")
        return any(os.path.exists(folder / mark) for mark in marks)  # noqa: PTH110

    def _unpacked(self, archive: Path) -> Path:
        """xdist workers share `scratch`, so the first one unpacks for all."""
        folder = self._scratch / hashlib.sha256(os.fsencode(archive)).hexdigest()[:16]
        done = folder.with_suffix(".done")
        self._scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not done.exists():
                unpack(archive, folder)
                done.touch()
        return folder
