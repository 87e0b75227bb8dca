"""Editing a baseline table by table, so that users' comments move along when it is sorted."""

import itertools
from collections.abc import Iterator
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.items import Comment, Item, Key, Table

from pytest_tvm.core.releases import is_release, numbers
from pytest_tvm.core.toml import inline_table, quoted_key
from pytest_tvm.report.changes import LIBRARIES

#: The names that lead to a table.
TableKey = tuple[str, ...]
#: What an update may write on a release's line. Any other key there is the user's.
_OUR_KEYS = {
    "status",
    "cause",
    "also",
    "stage",
    "ways",
    "works_with",
    "error",
    "latency",
    "message",
    "sha256",
    "opset",
    "inputs",
    *LIBRARIES,
}
_PLACES = {(): 0, ("libraries",): 1, ("models",): 2, ("cases",): 3}
_Lines = list[tuple[Key | None, Item]]


def edited(
    text: str, release: str, renames: dict[TableKey, TableKey], edits: dict[TableKey, Any]
) -> str:
    found = list(_tables(tomlkit.parse(text + "\n"), (), "", renames))
    heads: dict[TableKey, str] = {(): ""}
    bodies: dict[TableKey, _Lines] = {(): found[0][2]}
    for (_, _, above), (key, head, lines) in itertools.pairwise(found):
        while above and isinstance(above[-1][1], Comment):  # it speaks of the table below it
            head = above.pop()[1].as_string() + head
        if key in heads:  # a table was renamed onto one that held only the user's words
            lines[:0] = bodies[key] + [(None, tomlkit.comment(s)) for s in head.splitlines()]
        heads.setdefault(key, head)
        bodies[key] = lines
    for key, value in edits.items():
        plain = f"[{_dotted(key)}]\n"
        _set_line(bodies.setdefault(key, []), release, value)
        if heads.setdefault(key, plain) == plain and not (value or _text(bodies[key]).strip()):
            del heads[key]
    order = sorted(heads, key=lambda key: (_PLACES.get(key[:1], 9), key))
    return "\n\n".join((heads[key] + _text(bodies[key])).strip("\n") for key in order) + "\n"


def _tables(
    content: Container, key: TableKey, head: str | None, renames: dict[TableKey, TableKey]
) -> Iterator[tuple[TableKey, str, _Lines]]:
    """Each table that has a header, in the file's order: its key, header and own lines."""
    lines: _Lines = []
    if head is not None:
        yield renames.get(key[:2], key[:2]) + key[2:], head, lines
    for name, item in content.body:
        if name and isinstance(item, Table) and not name.is_dotted():
            inner, title, style = (*key, name.key), item.display_name, item.trivia
            if inner[:2] in renames:
                title = _dotted(renames[inner[:2]] + inner[2:])
            header = f"{style.indent}[{title}]{style.comment_ws}{style.comment}\n"
            yield from _tables(
                item.value, inner, None if item.is_super_table() else header, renames
            )
        else:
            lines.append((name, item))


def _dotted(key: TableKey) -> str:
    return ".".join([key[0], *(quoted_key(name).as_string() for name in key[1:])])


def _set_line(lines: _Lines, release: str, value: dict[str, Any] | None) -> None:
    """What the user wrote on the line stays. If the line goes, it stays as comments."""
    places = {name.key: at for at, (name, _) in enumerate(lines) if name and is_release(name.key)}
    older = [at + 1 for name, at in places.items() if numbers(name) < numbers(release)]
    at = places.get(release, max(older, default=0))
    old = lines.pop(at)[1] if release in places else inline_table({})
    theirs = {key: each for key, each in old.unwrap().items() if key not in _OUR_KEYS}
    if value:
        new = inline_table(value | theirs)
        new.trivia.comment_ws, new.trivia.comment = old.trivia.comment_ws, old.trivia.comment
        lines.insert(at, (quoted_key(release), new))
    else:
        kept = [theirs and inline_table(theirs).as_string(), old.trivia.comment.lstrip("# ")]
        lines[at:at] = [(None, tomlkit.comment(words)) for words in kept if words]


def _text(lines: _Lines) -> str:
    document = tomlkit.document()
    document.body.extend(lines)
    return document.as_string()
