"""Reading text as people save it, and keeping text from a model inert wherever it is shown."""

import codecs
import json
import re


def decode_text(data: bytes) -> str:
    """Text as any editor saves it: with a BOM or none, in UTF-8 or UTF-16, with any newline."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text)


def printable(text: str) -> str:
    """One line with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs(4)) for line in text.splitlines())


def quoted(name: str) -> str:
    return '"' + printable(shorten(name, 120)) + '"'


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    if isinstance(value, dict):
        keys = (key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_string(key) for key in value)
        pairs = (
            f"{key} = {toml_value(each)}" for key, each in zip(keys, value.values(), strict=True)
        )
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    return toml_string(value) if isinstance(value, str) else repr(value).lower()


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
