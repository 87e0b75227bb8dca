"""Unpacking .tar.gz and .zip files, within limits and never outside the given folder."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import IO

from pytest_tvm.errors import InvalidModelError
from pytest_tvm.text import quoted

MAX_UNPACKED_BYTES = 20 * 10**9
MAX_MEMBERS = 100_000
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


def is_archive_name(name: str) -> bool:
    return name.lower().endswith((".tar.gz", ".tgz", ".zip")) and not name.startswith("._")


def unpack(archive: Path, folder: Path) -> None:
    try:
        (_unpack_zip if archive.name.lower().endswith(".zip") else _unpack_tar)(archive, folder)
    except _DAMAGE as error:
        with archive.open("rb") as file:
            is_pointer = file.read(23) == b"version https://git-lfs"
        raise InvalidModelError(
            "The archive is a git-LFS pointer. Run `git lfs pull`."
            if is_pointer
            else f"The archive is truncated or damaged ({error}). Download it again."
        ) from None
    except (OSError, RuntimeError) as error:  # zipfile raises RuntimeError for a password
        raise InvalidModelError(f"Cannot unpack the archive: {error}.") from None


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        members = opened.infolist()
        _check_limits(len(members), sum(member.file_size for member in members))
        for member in members:
            target = _target(folder, member.filename)
            if not member.filename.endswith(("/", "\\")):
                _write(opened.open(member), target)


def _unpack_tar(archive: Path, folder: Path) -> None:
    total = 0
    links = []
    with tarfile.open(archive) as opened:
        for number, member in enumerate(opened, 1):
            total += member.size
            _check_limits(number, total)
            target = _target(folder, member.name)
            if member.issym() or member.islnk():
                base = Path(member.name).parent if member.issym() else Path()
                links.append((_target(folder, (base / member.linkname).as_posix()), target))
            elif member.isfile() and (data := opened.extractfile(member)):
                _write(data, target)
    # Links become hard links to what was unpacked, so that none can lead outside.
    for source, target in links:
        if source.is_file() and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.hardlink_to(source)


def _check_limits(members: int, size: int) -> None:
    if size > MAX_UNPACKED_BYTES or members > MAX_MEMBERS:
        raise InvalidModelError(
            f"The archive is over the limit of {MAX_UNPACKED_BYTES // 10**9} GB or "
            f"{MAX_MEMBERS:,} files unpacked. Unpack it yourself and name the folder."
        )


def _target(folder: Path, name: str) -> Path:
    target = (folder / name.replace("\\", "/")).resolve()
    if PureWindowsPath(name).anchor or not target.is_relative_to(folder.resolve()):
        raise InvalidModelError(
            f"The archive is refused: {quoted(name)} leaves its folder. "
            "Pack it again with relative paths."
        )
    return target


def _write(data: IO[bytes], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with data, target.open("wb") as file:
        shutil.copyfileobj(data, file)
