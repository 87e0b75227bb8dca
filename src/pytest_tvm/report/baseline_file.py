"""Reading and writing a baseline file, with every byte that an update does not mean to change."""

import codecs
import re
import tomllib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.latency import Timing
from pytest_tvm.core.locks import locked
from pytest_tvm.core.outdir import check_format, write_atomically
from pytest_tvm.core.releases import is_release
from pytest_tvm.core.result import Status, Way
from pytest_tvm.core.text import decode_text, printable
from pytest_tvm.report import upgrade

FORMAT = 1
_NEW_FILE = f"""\
# Written by --tvm-update-baseline. Comments and keys of your own, such as note and issue, are kept.
format = {FORMAT}
"""

T = TypeVar("T")
#: A table's key, such as ("cases", "zoo/a.onnx::opset17-static").
TableKey = tuple[str, ...]


class Workaround(Struct, frozen=True, omit_defaults=True):
    """The fields of a `Remedy` that helps."""

    name: str
    how: str = ""
    command: str = ""


class CaseLine(Struct, frozen=True, omit_defaults=True):
    """What one case gave on one TVM release."""

    status: Status
    cause: str | None = None
    #: How far off a mismatch was.
    error: float | None = None
    message: str = ""
    #: The causes behind the first. None if the run did not look for any.
    also: list[str] | None = None
    latency: Timing | None = None
    #: Where a crash or a limit struck, if that was before the run.
    stage: str | None = None
    #: By cause, for those that are exceptions.
    ways: dict[str, Way] = {}
    works_with: Workaround | None = None


class OpenedLine(CaseLine, frozen=True):
    """A line from the file, with the facts that it holds only in words or in its ids."""

    #: The first output's error, where `error` was not recorded.
    first_error: float | None = None
    #: The causes that compiling alone cannot show.
    run_only: frozenset[str] = frozenset()
    #: The line without any of that.
    as_written: CaseLine | None = None


class ModelLine(Struct, frozen=True, omit_defaults=True):
    """One model's file, when its cases were recorded on one TVM release."""

    sha256: str
    inputs: dict[str, str] = {}
    opset: int | None = None


class BaselineTables:
    """The tables of a baseline, each with its lines by release.

    A file that several people edit can mix encodings. So bytes that are not UTF-8 are carried
    through as they are, and each id and note is decoded on its own.
    """

    def __init__(self, path: Path, data: bytes | None) -> None:
        """`data` is None for a file that does not exist yet."""
        self.path = path
        data = data if data and data.strip() else _NEW_FILE.encode()
        marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
        self._encoding = marks.get(data[:2], "utf-8")
        try:
            text = data.decode(self._encoding, "surrogateescape")
            self._mark = "\ufeff" if text.startswith("\ufeff") else ""
            self._newline = "\r\n" if "\r\n" in text else "\n"
            self._text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
            document = tomllib.loads(self._text)
            check_format(document, path, FORMAT)
            self.libraries = _by_release(document.get("libraries", {}), dict[str, Any], "libraries")
            self.models = _tables(document, "models", ModelLine)
            self.cases = {
                name: {release: _opened(name, line) for release, line in lines.items()}
                for name, lines in _tables(document, "cases", CaseLine).items()
            }
        except (tomllib.TOMLDecodeError, msgspec.ValidationError, UnicodeError) as error:
            raise UsageError(
                f"The baseline {path} is damaged: {printable(str(error))}. "
                "Mend it, or delete it and record it again with --tvm-update-baseline."
            ) from None
        #: The user's own keys in each case's table.
        self.notes = {
            _decoded(name): [_decoded(f"{k}: {v}") for k, v in table.items() if not is_release(k)]
            for name, table in document.get("cases", {}).items()
        }
        names = (*document.get("models", ()), *document.get("cases", ()))
        self._spellings = {_decoded(name): name for name in names}

    def save(
        self, release: str, renames: dict[TableKey, TableKey], lines: dict[TableKey, Any]
    ) -> None:
        """Rename tables, then set the release's line in each of `lines`, or drop it for None."""
        from pytest_tvm.report.baseline_text import edited  # tomlkit is slow to import

        def spelled(key: TableKey) -> TableKey:
            return key[0], *(self._spellings.get(name, name) for name in key[1:])

        text = edited(
            self._text,
            release,
            {spelled(old): new for old, new in renames.items()},
            {spelled(key): msgspec.to_builtins(line) for key, line in lines.items()},
        )
        text = self._mark + text.replace("\n", self._newline)
        data = text.encode(self._encoding, "surrogateescape")
        try:
            BaselineTables(self.path, data)
        except UsageError:  # such as a case that had no table of its own, and now comes twice
            raise UsageError(
                f"The baseline {self.path} was left as it is: its layout cannot be updated. "
                'Give each case a [cases."…"] table with one line for each release.'
            ) from None
        write_atomically(self.path, data)


def update_lock(path: Path) -> AbstractContextManager[None]:
    """Held from reading to writing. It lies beside the file, where every run must find it."""
    path = path.resolve()
    return locked(path.with_name(f".{path.name}.lock"))


def as_stored(line: OpenedLine) -> CaseLine:
    stored = CaseLine(*(getattr(line, name) for name in CaseLine.__struct_fields__))
    return msgspec.structs.replace(stored, stage=stage_to_store(line.status, line.stage))


def stage_to_store(status: Status, stage: str | None) -> str | None:
    """Only where the status alone would mislead."""
    return stage if status.needs_a_run() != status.needs_a_run(stage) else None


def _opened(case_id: str, line: CaseLine) -> OpenedLine:
    stage, ways = line.stage or upgrade.stage_in(line.status, line.message), line.ways
    # In a hunt, two ValueErrors in one operator must stay two.
    way = None if is_generated(case_id) else upgrade.way_in(line.status, line.message)
    if line.cause and way:
        ways = {line.cause: way} | ways
    run_only = list(filter(upgrade.shows_in_a_run, line.also or ()))
    run_only += [line.cause] if line.cause and line.status.needs_a_run(stage) else []
    stored = msgspec.structs.replace(line, stage=stage, ways=ways)
    return OpenedLine(
        **msgspec.structs.asdict(stored),
        first_error=upgrade.error_in(line.message),
        run_only=frozenset(run_only),
        as_written=line,
    )


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {_decoded(key): _decoded(each) for key, each in value.items()}
    if isinstance(value, str) and re.search("[\udc80-\udcff]", value):
        return decode_text(value.encode(errors="surrogateescape"))
    return value


def _tables(document: dict[str, Any], section: str, layout: type[T]) -> dict[str, dict[str, T]]:
    tables = _converted(_decoded(document.get(section, {})), dict[str, Any], section)
    return {name: _by_release(t, layout, f"{section}.{name!r}") for name, t in tables.items()}


def _by_release(table: Any, layout: type[T], where: str) -> dict[str, T]:
    lines = _converted(table, dict[str, Any], where)
    if any(map(str.isdecimal, lines)):  # TOML reads a bare 0.27 as the key 27 in the table 0
        raise msgspec.ValidationError(f'{where}: a release needs quotes, as in "0.27"')
    return {k: _converted(v, layout, where) for k, v in lines.items() if is_release(k)}


def _converted(value: Any, layout: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, layout)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"{where}: {error}") from None
