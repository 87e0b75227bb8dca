"""What the page takes from reproducer folders. Their paths and contents are both untrusted."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pytest_tvm.core.errors import UsageError
from pytest_tvm.reproducer.record import FILE_NAME, Record, read_record

LONGEST_EXCERPT = 24_000
#: Characters of logs and IR on the whole page. What is asked for first gets them.
PAGE_ALLOWANCE = 4_000_000
LARGEST_RECORD = 4_000_000
MOST_IR_FILES = 8
IR_ORDER = ("imported", "before", "after", "lowered")


@dataclass(frozen=True)
class Excerpt:
    """As much of a text as the page has room for."""

    text: str
    is_cut: bool


@dataclass(frozen=True)
class IrDump:
    """One file of a reproducer's ir/ folder."""

    name: str
    link: str
    excerpt: Excerpt


class ReproducerFiles:
    """Reads from, and links to, only what exists inside one results folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._allowance = PAGE_ALLOWANCE

    def link(self, *parts: str) -> str | None:
        path = self._find(*parts)
        if path is None:
            return None
        address = quote(os.fsencode(path.relative_to(self._folder).as_posix()))
        return f"./{address}{'/' if path.is_dir() else ''}"

    def record(self, reproducer: str) -> Record | None:
        path = self._find(reproducer, FILE_NAME)
        try:
            if path and path.is_file() and path.stat().st_size <= LARGEST_RECORD:
                return read_record(self._folder / reproducer)
        except (UsageError, OSError, ValueError, RecursionError):
            pass
        return None

    def ir_dumps(self, reproducer: str) -> list[IrDump]:
        folder = self._find(reproducer, "ir")
        files = sorted(folder.glob("*.py"), key=_pipeline_order) if folder else []
        dumps = [self._ir_dump(reproducer, "ir", file.name) for file in files[:MOST_IR_FILES]]
        return [dump for dump in dumps if dump]

    def log(self, text: str) -> Excerpt:
        """The end of a log, which is where the error is."""
        kept = self._spend(len(text))
        return Excerpt(text[len(text) - kept :], kept < len(text))

    def _ir_dump(self, *parts: str) -> IrDump | None:
        path, link = self._find(*parts), self.link(*parts)
        if not (path and link and path.is_file()):
            return None
        try:
            with path.open(encoding="utf-8", errors="replace") as file:
                text = file.read(LONGEST_EXCERPT + 1)
        except OSError:
            return None
        kept = self._spend(len(text))
        return IrDump(parts[-1], link, Excerpt(text[:kept], kept < len(text)))

    def _spend(self, wanted: int) -> int:
        granted = min(wanted, LONGEST_EXCERPT, self._allowance)
        self._allowance -= granted
        return granted

    def _find(self, *parts: str) -> Path | None:
        relative = Path(*parts)
        if relative.anchor or ".." in relative.parts:
            return None
        try:
            path = (self._folder / relative).resolve(strict=True)
        except (OSError, ValueError, RuntimeError):  # missing, a NUL byte, a loop of links
            return None
        return path if self._folder in path.parents else None


def _pipeline_order(file: Path) -> tuple[int, str]:
    stage = file.stem.partition("-")[0]
    return (IR_ORDER.index(stage) if stage in IR_ORDER else len(IR_ORDER)), file.name
