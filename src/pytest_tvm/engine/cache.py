"""--tvm-cache: reusing a pass whose every ingredient is unchanged.

The key covers the case. An entry also lists, by content, every module and shared library that
the worker had loaded. That covers a source build of TVM, and lets a hit be confirmed without
importing TVM. What was read from a model is kept too, so that a hit needs no onnx either.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import os
import pickle
import platform
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from pytest_tvm.core.case import Case, Shapes
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.outdir import write_atomically
from pytest_tvm.core.result import PassCounts, Status
from pytest_tvm.core.rewrites import parse_rewrite
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.models.files import file_digest, file_stamp
from pytest_tvm.models.signature import Signature
from pytest_tvm.zoo.plan import Model
from pytest_tvm.zoo.sources import ModelFile
from pytest_tvm.zoo.stored_files import stored_files

MAX_PASSES, MAX_FILE_LISTS, MAX_TUNINGS = 20_000, 50, 2_000
_LIBRARIES = ("tvm", "tvm_ffi", "onnx", "onnxruntime", "numpy", "sitecustomize")
_VARIABLES = ("TVM_", "ORT_", "LD_", "DYLD_", "CUDA_VISIBLE", "CC", "CXX")
#: A file system's clock may be this coarse, so a younger file can change without a new stamp.
_SETTLED_NS = 2 * 10**9

T = TypeVar("T")


class _Pass(Struct):
    """One entry."""

    key: str
    #: The digest of the list of loaded files.
    files: str
    environment: dict[str, str]
    shapes: Shapes
    notes: list[str]
    checked: float
    passes: PassCounts
    operators: tuple[str, ...]


class _Reading(Struct):
    """What was read from a model's files."""

    #: The stamp of each, by its path.
    stamps: dict[str, str]
    signature: Signature
    size: int
    digest: str


def is_cacheable(case: Case) -> bool:
    """The user's code may read anything, and what lies behind an address can change unseen."""
    has_own_rewrite = any(step.is_users for step in parse_rewrite(case.rewrite))
    return not (case.toolchain.is_users or has_own_rewrite or case.toolchain.place.is_remote)


class PassCache:
    """Passes on disk. A damaged or outdated entry is a miss."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._began = time.time_ns()
        self._intact: dict[str, bool] = {}
        #: path: (its size, times and inode, its digest), so that unchanged files are not read.
        layout = dict[str, tuple[list[int], str]]
        self._digests = self._read(folder / "digests", layout) or {}
        self._has_new_digests = False

    def recall(self, file: ModelFile) -> Model | None:
        """The model as an earlier run read it, if none of its files has been touched since."""
        path = self._reading_of(file)
        if file.problem or not (entry := self._read(path, _Reading)):
            return None
        stamps = tuple((each, file_stamp(each)) for each in map(Path, entry.stamps))
        if [repr(stamp) for _, stamp in stamps] != list(entry.stamps.values()):
            return None
        with contextlib.suppress(OSError):
            path.touch()
        return Model(file, entry.signature, entry.size, stamps, entry.digest)

    def remember(self, model: Model, digest: str) -> None:
        if model.known_digest or not (digest and model.signature):
            return
        from pytest_tvm.models.loading import data_locations

        path, stamps = model.file.path, dict(model.stamps)
        with contextlib.suppress(OSError, InvalidModelError):
            # A subgraph may have external data of its own, which has no stamp.
            is_stamped = all(path.parent / name in stamps for name in data_locations(path))
            last_change = max(each.stat().st_ctime_ns for each in stamps)
            if is_stamped and last_change < self._began - _SETTLED_NS:
                texts = {str(each): repr(stamp) for each, stamp in stamps.items()}
                entry = _Reading(texts, model.signature, model.size, digest)
                self._write(self._reading_of(model.file), entry)

    def key(self, case: Case, model_digest: str) -> str:
        settings = dataclasses.replace(case, path=Path(), address=None, feeds=())
        stored = [
            (f.parent.name.removeprefix(case.path.parent.name), f.name, file_digest(f))
            for f in stored_files(case.path)
        ]
        facts = (settings, model_digest, stored, _surroundings())
        # LLVM code runs from memory. Other targets may be built by a C++ compiler.
        tools = case.toolchain.target != "llvm" and _compilers(os.environ.get("PATH"))
        return _sha256(repr((facts, tools)).encode() + pickle.dumps(case.feeds))

    def get(self, key: str) -> tuple[Verdict, dict[str, str]] | None:
        path = self._folder / "passes" / key
        entry = self._read(path, _Pass)
        if entry is None or entry.key != key or not self._is_intact(entry.files):
            return None
        with contextlib.suppress(OSError):
            path.touch()
        verdict = Verdict(Status.PASSED, notes=tuple(entry.notes), shapes=entry.shapes, cached=True)
        verdict = dataclasses.replace(
            verdict, checked=entry.checked, passes=entry.passes, operators=entry.operators
        )
        return verdict, entry.environment

    def put(
        self, key: str, verdict: Verdict, environment: dict[str, str], files: list[str]
    ) -> None:
        digests = {file: self._digest(file) for file in files}
        # A file that changed during this run may not be the one that was loaded.
        if any(not d or self._digests[file][0][2] > self._began for file, d in digests.items()):
            return
        name = _sha256(msgspec.json.encode(digests))
        if not self._intact.get(name):
            self._write(self._folder / "files" / name, digests)
            self._intact[name] = True
        facts = list(verdict.notes), verdict.checked, verdict.passes, verdict.operators
        entry = _Pass(key, name, environment, verdict.shapes, *facts)
        self._write(self._folder / "passes" / key, entry)

    def close(self) -> None:
        if self._has_new_digests:
            alive = {file: known for file, known in self._digests.items() if Path(file).exists()}
            self._write(self._folder / "digests", alive)
        for name, limit in (
            ("passes", MAX_PASSES),
            ("models", MAX_PASSES),
            ("files", MAX_FILE_LISTS),
            ("tuning", MAX_TUNINGS),
        ):
            with contextlib.suppress(OSError):  # another run may be pruning too
                entries = list((self._folder / name).iterdir())
                if len(entries) > limit:
                    for path in sorted(entries, key=lambda path: path.stat().st_mtime)[:-limit]:
                        path.unlink()

    def _reading_of(self, file: ModelFile) -> Path:
        name = _sha256(repr((file.path.absolute(), _surroundings())).encode())
        return self._folder / "models" / name

    def _is_intact(self, name: str) -> bool:
        if name not in self._intact:
            path = self._folder / "files" / name
            listed = self._read(path, dict[str, str]) or {}
            self._intact[name] = bool(listed) and all(
                self._digest(f) == d for f, d in listed.items()
            )
            with contextlib.suppress(OSError):
                os.utime(path)
        return self._intact[name]

    def _digest(self, file: str) -> str | None:
        try:
            status = os.stat(file)  # noqa: PTH116
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
            if file not in self._digests or self._digests[file][0] != stamp:
                self._digests[file] = stamp, file_digest(Path(file))
                self._has_new_digests = True
        except OSError:
            return None
        return self._digests[file][1]

    @staticmethod
    def _read(path: Path, layout: type[T]) -> T | None:
        """None for a file that is missing or damaged."""
        try:
            checksum, _, body = path.read_bytes().partition(b"\n")
            is_whole = checksum == _sha256(body).encode()
            return msgspec.json.decode(body, type=layout) if is_whole else None
        except (OSError, msgspec.DecodeError):
            return None

    @staticmethod
    def _write(path: Path, content: object) -> None:
        body = msgspec.json.encode(content)
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            write_atomically(path, _sha256(body).encode() + b"\n" + body)


@functools.cache
def _surroundings() -> list[object]:
    """The plugin, the CPU, and what decides which libraries load."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    specs = map(importlib.util.find_spec, _LIBRARIES)
    return [
        _sha256(b"".join(source.read_bytes() for source in sources)),
        [spec and spec.origin for spec in specs],
        sorted((name, value) for name, value in os.environ.items() if name.startswith(_VARIABLES)),
        sys.version,
        cpu_description(),
    ]


@functools.cache
def _compilers(search_path: str | None) -> list[object]:
    """Each that TVM might choose. A wrapper such as ccache changes only in what it says."""
    chosen = [os.environ.get(name, "") for name in ("CXX", "CC")]
    names = [*chosen, "g++", "gcc", "clang++", "clang", "c++", "cc", "cl", "nvcc"]
    facts: list[object] = []
    for program in filter(None, (shutil.which(name, path=search_path) for name in names)):
        facts.append(file_stamp(Path(program).resolve()))
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            facts.append(
                subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
            )
    return facts


def cpu_description() -> str:
    wanted = ("model name", "flags", "Features", "CPU part")
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return f"{platform.machine()} {platform.processor()} {platform.node()}"
    return " ".join(sorted({line for line in lines if line.startswith(wanted)}))


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
