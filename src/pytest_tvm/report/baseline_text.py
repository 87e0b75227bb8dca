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

#: For each table's key, the new value of the release's line, or None to drop that line.
Edits = dict[tuple[str, ...], dict[str, Any] | None]
#: What an update may write on a release's line. Any other key there is the user's.
_OUR_KEYS = {"status", "cause", "message", "sha256", "inputs", *LIBRARIES}
_PLACES = {(): 0, ("libraries",): 1, ("models",): 2, ("cases",): 3}
_Lines = list[tuple[Key | None, Item]]


def edited(text: str, release: str, edits: Edits) -> str:
    found = list(_tables(tomlkit.parse(text + "\n"), (), ""))
    heads: dict[tuple[str, ...], str] = {(): ""}
    bodies = {key: lines for key, _, lines in found}
    for (_, _, above), (key, head, _) in itertools.pairwise(found):
        while above and isinstance(above[-1][1], Comment):  # it speaks of the table below it
            head = above.pop()[1].as_string() + head
        heads[key] = head
    for key, value in edits.items():
        plain = f"[{'.'.join([key[0], *(quoted_key(name).as_string() for name in key[1:])])}]\n"
        _set_line(bodies.setdefault(key, []), release, value)
        if heads.setdefault(key, plain) == plain and not (value or _text(bodies[key]).strip()):
            del heads[key]
    order = sorted(heads, key=lambda key: (_PLACES.get(key[:1], 9), key))
    return "\n\n".join((heads[key] + _text(bodies[key])).strip("\n") for key in order) + "\n"


def _tables(
    content: Container, key: tuple[str, ...], head: str | None
) -> Iterator[tuple[tuple[str, ...], str, _Lines]]:
    """Each table that has a header, in the file's order: its key, header and own lines."""
    lines: _Lines = []
    if head is not None:
        yield key, head, lines
    for name, item in content.body:
        if name and isinstance(item, Table) and not name.is_dotted():
            style = item.trivia
            header = f"{style.indent}[{item.display_name}]{style.comment_ws}{style.comment}\n"
            yield from _tables(
                item.value, (*key, name.key), None if item.is_super_table() else header
            )
        else:
            lines.append((name, item))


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
