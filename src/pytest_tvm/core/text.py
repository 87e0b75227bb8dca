"""Reading text as people save it, and keeping text from a model inert wherever it is shown."""

import math
import os
import re
import shlex
import string
import subprocess
import sys
from collections.abc import Callable, Iterable

#: Latin-1 takes any bytes, so there is always a match.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]

#: Exporters' names are whole paths, and differ only at the end. None comes near this.
_LONGEST_NAME = 1000

#: Hears how a long piece of work is getting on.
Progress = Callable[[str], None]


def decode_text(data: bytes) -> str:
    """Text as any editor saves it: with a BOM or none, in UTF-8 or UTF-16, with any newline."""
    if data.isascii() and b"\0" not in data:
        return re.sub(r"\r\n?", "\n", data.decode())
    from charset_normalizer import from_bytes  # slow to import, and each new worker would

    # A sample of one character: what decodes decides, not what looks like a language.
    match = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    return re.sub(r"\r\n?", "\n", str(match))


def printable(text: str) -> str:
    """One line with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs(4)) for line in text.splitlines())


def quoted(name: str) -> str:
    return '"' + printable(shorten(name, _LONGEST_NAME)) + '"'


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))


def shell_line(words: list[str]) -> str:
    """A command to paste into this platform's shell."""
    if sys.platform == "win32":
        return subprocess.list2cmdline(words)
    return " ".join(shlex.quote(w) if w.isprintable() else _spelled_out(w) for w in words)


def _spelled_out(word: str) -> str:
    """A terminal or a clipboard would change a newline or a no-break space.

    One `printf` gives the whole word, since a shell drops a newline at the end of what that prints.
    """
    plain = (string.ascii_letters + string.digits + "./:=_,").encode()
    text = "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(word))
    return f'''"$(printf '{text}')"'''


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Rounded down, so that 100% is all."""
    return f"{math.floor(100 * share)}%" if share >= 0.01 else "under 1%"


def markdown_code(text: str) -> str:
    """An inline code span that the text cannot close."""
    ticks = _more_backticks_than_in(text, 1)
    padding = " " if len(ticks) > 1 else ""
    return f"{ticks}{padding}{printable(text)}{padding}{ticks}"


def markdown_block(text: str, language: str = "text") -> str:
    """A fenced block that the text cannot close."""
    fence = _more_backticks_than_in(text, 3)
    return f"{fence}{language}\n{printable_lines(text.rstrip())}\n{fence}"


def _more_backticks_than_in(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
