"""report.json, and the journal that holds the finished cases until it is written."""

from pathlib import Path

import msgspec

from pytest_tvm.errors import UsageError
from pytest_tvm.outdir import OutDir, check_format, read_versioned
from pytest_tvm.result import Report, Result

FORMAT = 1
REPORT, JOURNAL = "report.json", "cases.jsonl"


class Journal:
    """A report without cases on the first line, then one case a line."""

    def __init__(self, folder: Path, head: Report) -> None:
        self._file = (folder / JOURNAL).open("wb", buffering=0)
        self.add(head)

    def add(self, record: Result | Report) -> None:
        self._file.write(msgspec.json.encode(record) + b"\n")

    def close(self) -> None:
        self._file.close()


def write_reports(out: OutDir, report: Report) -> None:
    from pytest_tvm.report.html import render_html  # Jinja is slow to import
    from pytest_tvm.report.markdown import render_summary

    out.write(REPORT, msgspec.json.format(msgspec.json.encode(report), indent=1) + b"\n")
    (out.path / JOURNAL).unlink(missing_ok=True)
    out.write("summary.md", render_summary(report).encode())
    out.write("report.html", render_html(report, out.path).encode())


def read_report(folder: Path) -> Report:
    """From a results folder or its report.json. A killed run is read from its journal."""
    if folder.is_file():
        return read_versioned(folder, Report, FORMAT)
    if (folder / REPORT).exists():
        return read_versioned(folder / REPORT, Report, FORMAT)
    if (folder / JOURNAL).exists():
        return _read_journal(folder / JOURNAL)
    raise UsageError(f"{folder} has no {REPORT}. Name a folder that --tvm-out wrote.")


def _read_journal(path: Path) -> Report:
    lines = path.read_bytes().split(b"\n")[:-1]  # the last one is empty, or was cut off
    try:
        head = msgspec.json.decode(lines[0])
        check_format(head, path, FORMAT)
        cases = [msgspec.json.decode(line, type=Result) for line in lines[1:]]
        return msgspec.structs.replace(msgspec.convert(head, Report), cases=cases)
    except (IndexError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from None
