"""Unpacking .tar.gz and .zip files, within limits and never outside the given folder."""

import contextlib
import gzip
import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.text import quoted
from pytest_tvm.models.files import is_model_name
from pytest_tvm.models.impostors import refuse_impostor

MAX_UNPACKED_BYTES = 20 * 10**9
MAX_MEMBERS = 100_000
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
)
_ZIP_NAME_IS_UTF8 = 0x800

#: Each link's place, with the place that it leads to.
_Links = dict[Path, Path]


def is_archive_name(name: str) -> bool:
    return name.lower().endswith((".tar.gz", ".tgz", ".zip")) and not name.startswith("._")


def unpack(archive: Path, folder: Path) -> None:
    try:
        refuse_impostor(archive, "The archive")
        is_zip = archive.name.lower().endswith(".zip")
        _link(_unpack_zip(archive, folder) if is_zip else _unpack_tar(archive, folder))
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InvalidModelError(
            f"The archive is truncated or damaged ({reason}). Download it again."
        ) from None
    except (OSError, RuntimeError) as error:  # zipfile raises RuntimeError for a password
        reason = getattr(error, "strerror", None) or str(error)
        raise InvalidModelError(
            f"Cannot unpack the archive: {reason}. Unpack it yourself and name the folder."
        ) from None


def _unpack_zip(archive: Path, folder: Path) -> _Links:
    links: _Links = {}
    with zipfile.ZipFile(archive) as opened:
        members = {_zip_name(member): member for member in opened.infolist()}
        if not any(is_model_name(posixpath.basename(name)) for name in members):
            return links  # such as a data set beside the models
        _check_limits(len(members), sum(member.file_size for member in members.values()))
        for name, member in members.items():
            target = _target(folder, name)
            if stat.S_ISLNK(member.external_attr >> 16):
                with opened.open(member) as data:
                    leads_to = data.read(4096).decode()
                links[target] = _target(folder, posixpath.join(posixpath.dirname(name), leads_to))
            elif not name.endswith("/"):
                member.filename = target.relative_to(folder.resolve()).as_posix()
                opened.extract(member, folder)
    return links


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _ZIP_NAME_IS_UTF8:  # macOS writes UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _unpack_tar(archive: Path, folder: Path) -> _Links:
    total = 0
    links: _Links = {}
    with tarfile.open(archive) as opened:
        # Python has this filter from 3.11.4. It lets absolute and Windows paths through, and on
        # some releases a link leads past it, so `_target` and `_link` stay in front of it.
        opened.extraction_filter = getattr(tarfile, "data_filter", None)
        for number, member in enumerate(opened, 1):
            total += member.size
            _check_limits(number, total)
            target = _target(folder, member.name)
            if member.issym() or member.islnk():
                base = posixpath.dirname(member.name) if member.issym() else ""
                links[target] = _target(folder, posixpath.join(base, member.linkname))
            elif member.isfile():
                member.name = target.relative_to(folder.resolve()).as_posix()
                opened.extract(member, folder, set_attrs=False)
        opened.fileobj.read(1 << 20)  # gzip verifies its checksum only at the very end
    return links


def _link(links: _Links) -> None:
    """Links become hard links to what was unpacked, so that none can lead outside."""
    for place, source in links.items():
        for _ in range(40):  # a link may lead to a link, through a linked folder, or in a circle
            if link := next((p for p in (source, *source.parents) if p in links), None):
                source = links[link] / source.relative_to(link)
        if place.exists() or source.is_dir():
            continue
        place.parent.mkdir(parents=True, exist_ok=True)
        if source.is_file():
            place.hardlink_to(source)
        elif is_model_name(place.name):  # a broken link, so that the model is reported as one
            place.symlink_to(place.name)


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
