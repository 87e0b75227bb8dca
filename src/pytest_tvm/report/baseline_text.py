"""Editing a baseline as text, so that users' comments move with their tables when it is sorted."""

import functools
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.releases import numbers
from pytest_tvm.core.text import toml_string, toml_value
from pytest_tvm.report.changes import LIBRARIES

RELEASE_KEY = re.compile(r"\d+\.\d+|unknown")
#: For each table's key, the new value of the release's line, or None to drop that line.
Edits = dict[tuple[str, ...], dict[str, Any] | None]
#: What an update may write on a release's line. Any other key there is the user's.
_OUR_KEYS = {"status", "cause", "message", "sha256", "inputs", *LIBRARIES}
_SECTIONS = ("libraries", "models", "cases")
_RELEASE_LINE = re.compile(rf"""\s*["']({RELEASE_KEY.pattern})["']\s*=""")


@dataclass
class _Table:
    """A header with the comments above it, and the statements below. Each is whole TOML."""

    head: list[str]
    statements: list[str] = field(default_factory=list)


def edited(text: str, release: str, edits: Edits, path: Path) -> str:
    tables = _split(text)
    expected = tomllib.loads(text)
    for key, value in edits.items():
        header = f"[{'.'.join([key[0], *map(toml_string, key[1:])])}]"
        table = tables.setdefault(key, _Table([header]))
        lines = functools.reduce(lambda outer, name: outer.setdefault(name, {}), key, expected)
        theirs = {k: v for k, v in lines.pop(release, {}).items() if k not in _OUR_KEYS}
        if value is None:
            _drop_line(table.statements, release, theirs)
            if table.head == [header] and not any(map(str.strip, table.statements)):
                del tables[key]
        else:
            lines[release] = value | theirs
            _set_line(table.statements, release, lines[release])

    def order(key: tuple[str, ...]) -> tuple[int, tuple[str, ...]]:
        return (-1 if not key else _SECTIONS.index(key[0]) if key[0] in _SECTIONS else 9), key

    blocks = (
        "\n".join([*tables[k].head, *tables[k].statements]) for k in sorted(tables, key=order)
    )
    result = "\n\n".join(block.strip("\n") for block in blocks) + "\n"
    if not _parses(result) or _content(tomllib.loads(result)) != _content(expected):
        raise UsageError(
            f"The baseline {path} was left as it is: its layout cannot be updated. Give each case "
            'a [cases."…"] table with one line for each release.'
        )
    return result


def _split(text: str) -> dict[tuple[str, ...], _Table]:
    tables: dict[tuple[str, ...], _Table] = {(): _Table([])}
    current, pending = tables[()], ""
    for line in text.split("\n"):
        pending += line
        if not _parses(pending):  # a string or an array that runs over several lines
            pending += "\n"
            continue
        if pending.lstrip().startswith("["):
            comments: list[str] = []
            while current.statements and current.statements[-1].lstrip().startswith("#"):
                comments.insert(0, current.statements.pop())
            current = tables.setdefault(_key_of(pending), _Table([*comments, pending]))
        else:
            current.statements.append(pending)
        pending = ""
    return tables


def _key_of(header: str) -> tuple[str, ...]:
    key, table = [], tomllib.loads(header)
    while isinstance(table, dict) and table:
        [(name, table)] = table.items()
        key.append(name)
    return tuple(key)


def _set_line(statements: list[str], release: str, value: dict[str, Any]) -> None:
    line = f"{toml_string(release)} = {toml_value(value)}"
    at = 0
    for index, statement in enumerate(statements):
        found = _RELEASE_LINE.match(statement)
        if found and found[1] == release:
            statements[index] = line + _trailing_comment(statement)
            return
        if found and numbers(found[1]) < numbers(release):
            at = index + 1
    statements.insert(at, line)


def _drop_line(statements: list[str], release: str, theirs: dict[str, Any]) -> None:
    """What the user wrote on the line stays, as comments."""
    for index, statement in enumerate(statements):
        found = _RELEASE_LINE.match(statement)
        if found and found[1] == release:
            kept = [f"# {toml_value(theirs)}" if theirs else "", _trailing_comment(statement)]
            statements[index : index + 1] = [comment.strip() for comment in kept if comment]
            return


def _content(value: Any) -> Any:
    """Without empty tables, which mean nothing."""
    if not isinstance(value, dict):
        return value
    return {key: inner for key, each in value.items() if (inner := _content(each)) != {}}


def _trailing_comment(statement: str) -> str:
    starts = (match.start() for match in re.finditer(r"\s*#", statement))
    return next((statement[start:] for start in starts if _parses(statement[:start])), "")


def _parses(text: str) -> bool:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True
