"""Text opens as it was saved, however short or odd it is."""

import pytest

from pytest_tvm.core.text import decode_text

TEXTS = [
    "",
    "a",
    "é",
    "\né",
    "€“x”\n",
    "°±²³µ¶×÷" * 400,
    "# coding: latin-1\n€",
    "+/v8 é",
    "\x1b$Bé",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_opens_as_it_was_saved(encoding, newline):
    mark = "\ufeff" if "16" in encoding else ""
    for text in TEXTS + ["模型😀", "Ã©"] * (encoding != "cp1252"):
        for padded in (text, "x = 1\n" * 2000 + text):
            assert decode_text((mark + padded).replace("\n", newline).encode(encoding)) == padded


def test_bytes_in_no_known_encoding_spare_the_rest():
    assert decode_text(b"a = 1 # \x81\x8d\nb = 2").endswith("\nb = 2")
