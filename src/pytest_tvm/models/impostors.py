"""Files that a failed clone or download leaves in place of the real one."""

import codecs
from pathlib import Path

from pytest_tvm.core.errors import InvalidModelError

_HTML = (b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--")


def refuse_impostor(path: Path, subject: str) -> None:
    """`subject` starts the message, as in "The archive"."""
    if not path.is_file():
        raise InvalidModelError(f"{subject} is a broken link, or no regular file. Restore it.")
    with path.open("rb") as file:
        start = file.read(200)
    head = start.removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if not start:
        raise InvalidModelError(f"{subject} is empty. Download or export it again.")
    if head.startswith(b"version https://git-lfs"):
        raise InvalidModelError(f"{subject} is a git-LFS pointer. Run `git lfs pull`.")
    if head.startswith(_HTML):
        raise InvalidModelError(
            f"{subject} is an HTML page. Download the raw file, not the page about it."
        )
