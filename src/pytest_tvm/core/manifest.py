"""What a results folder records of the files that pytest-tvm wrote in it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

MANIFEST = "written-by-pytest-tvm.txt"
DIGESTS = "written-by-pytest-tvm.sha256"
TOP_FILES = ("report.json", "report.html", "summary.md", "cases.jsonl")
#: How long a merge's id is. A run's has 16 digits.
MERGE_ID_DIGITS = 32
#: Stands for a digest that was never recorded, and matches no file.
_UNKNOWN = "0" * 64


@dataclass(frozen=True)
class Manifest:
    """The record of one results folder. Names are paths from that folder."""

    folder: Path
    #: The id of the last run or merge. Empty if there was none.
    writer: str
    #: What that one wrote.
    names: frozenset[str]
    #: Each reproducer's files as they were written, also those kept from earlier runs.
    digests: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        writer, *names = _lines(folder / MANIFEST)
        entries = (line.partition("  ") for line in _lines(folder / DIGESTS))
        digests = {name: digest for digest, _, name in entries if name}
        return cls(folder, writer, frozenset(filter(None, names)), digests)

    @property
    def is_of_a_merge(self) -> bool:
        return len(self.writer) == MERGE_ID_DIGITS

    @property
    def written(self) -> frozenset[str]:
        """By the last run or by an earlier one."""
        return self.names | frozenset(self.digests)

    def digest_as_written(self, name: str) -> str:
        """The digest that an existing file has unless someone edited it.

        Early releases recorded none. They wrote a folder's reproducer.json last, so there a file
        is taken for edited if it is younger than that.
        """
        if name in self.digests:
            return self.digests[name]
        path = self.folder / name
        record = self.folder / reproducer_of(name) / "reproducer.json"
        # Copying a folder upsets the order. Only for a draft is the doubt worth keeping it.
        is_draft = path.name == "ISSUE.md" and record.exists()
        marks = [record] if is_draft else [record, self.folder / MANIFEST]
        ended = max((mark.stat().st_mtime_ns for mark in marks if mark.exists()), default=0)
        return _UNKNOWN if path.stat().st_mtime_ns > ended else sha256_of(path)

    def is_edited(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and sha256_of(path) != self.digest_as_written(name)


def reproducer_of(name: str) -> str:
    """For example, "repro/a" for "repro/a/ir/lowered.py"."""
    return "/".join(name.split("/")[:2])


def digest_line(name: str, digest: str) -> str:
    return f"{digest}  {name}"


def append_line(path: Path, line: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(f"\n{line}")  # a line that a full disk cut short ends here


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8", errors="replace").split("\n")
    except FileNotFoundError:
        return [""]
