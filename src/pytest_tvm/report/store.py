"""report.json, and the journal that holds the finished cases until it is written."""

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.outdir import OutDir, check_format, read_versioned
from pytest_tvm.core.result import Report, Result
from pytest_tvm.report.upgrade import upgraded

FORMAT = 1
REPORT, JOURNAL = "report.json", "cases.jsonl"


class Journal:
    """A report without cases on the first line, then one case a line.

    Every process of a run that shares the results folder may add to it.
    """

    def __init__(self, out: OutDir, head: Report) -> None:
        self._path = out.path / JOURNAL
        with out.lock("journal"):
            if not self._path.exists():
                out.write(JOURNAL, encoded(head) + b"\n")

    def add(self, result: Result) -> None:
        """Stop after an error: the last line may be cut, and a reader forgives only that one."""
        with self._path.open("ab") as file:
            file.write(encoded(result) + b"\n")


def encoded(value: object) -> bytes:
    """JSON. A message may name a path that is not UTF-8, which msgspec would refuse."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")


def write_reports(out: OutDir, report: Report, gaps: Sequence[str] = ()) -> None:
    """`gaps` are sentences on what a merge found missing."""
    from pytest_tvm.report.html import render_html  # Jinja is slow to import
    from pytest_tvm.report.markdown import render_summary

    out.write(REPORT, msgspec.json.format(encoded(report), indent=1) + b"\n")
    (out.path / JOURNAL).unlink(missing_ok=True)
    out.write("summary.md", render_summary(report, gaps).encode())
    out.write("report.html", render_html(report, out.path, gaps).encode())


def has_results(folder: Path) -> bool:
    return folder.is_file() or any((folder / name).exists() for name in (REPORT, JOURNAL))


def read_report(folder: Path) -> Report:
    """From a results folder or its report.json. A killed run is read from its journal."""
    if not has_results(folder):
        raise UsageError(f"{folder} has no {REPORT}. Name a folder that --tvm-out wrote.")
    file = folder / REPORT if folder.is_dir() else folder
    if file.name == JOURNAL or not file.exists():
        return upgraded(_read_journal(file.with_name(JOURNAL)))
    return upgraded(read_versioned(file, Report, FORMAT))


def _read_journal(path: Path) -> Report:
    first, *lines = path.read_bytes().split(b"\n")
    try:
        head = msgspec.json.decode(first)
        check_format(head, path, FORMAT)
        # The last line is empty, or was cut off. A case that ran again has two.
        found = (msgspec.json.decode(line, type=Result) for line in lines[:-1])
        cases = sorted({case.id: case for case in found}.values(), key=lambda case: case.id)
        report = msgspec.structs.replace(msgspec.convert(head, Report), cases=cases)
        return report.with_passes_counted()
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from None
