"""The keys of tvm-zoo.toml. One matches a model, or a folder or archive that holds it."""

import fnmatch
import functools
import re
import unicodedata
from collections import Counter, defaultdict


class GlobIndex:
    """Finds the globs that match a path without trying them all.

    Each is filed under its rarest run of plain characters, which any path that it matches holds:
    "**/resnet*.onnx" is tried only on paths with "resnet" in them.
    """

    def __init__(self, globs: list[str]) -> None:
        self._globs = globs
        runs = [re.split(r"\[.*\]|\*+/?|\?", _tidy(glob).casefold(), flags=re.S) for glob in globs]
        uses = Counter(run for each in runs for run in each)
        self._filed: dict[str, list[int]] = defaultdict(list)
        for number, each in enumerate(runs):
            self._filed[min(each, key=lambda run: (not run, uses[run], -len(run)))].append(number)
        self._lengths = set(map(len, self._filed))

    def matching(self, relative: str) -> list[int]:
        """Their positions, in order."""
        path = unicodedata.normalize("NFC", relative).casefold()
        runs = {path[at : at + n] for n in self._lengths for at in range(len(path) - n + 1)}
        numbers = sorted(number for run in runs for number in self._filed.get(run, ()))
        return [number for number in numbers if glob_matches(self._globs[number], relative)]


def glob_matches(glob: str, relative: str) -> bool:
    return bool(_pattern(glob).match(unicodedata.normalize("NFC", relative)))


def _tidy(glob: str) -> str:
    return unicodedata.normalize("NFC", glob).replace("\\", "/").removeprefix("./").rstrip("/")


@functools.cache
def _pattern(glob: str) -> re.Pattern[str]:
    # "*" crosses folders, as in fnmatch; "**/" may also stand for no folder at all.
    forms = {_tidy(glob), _tidy(glob).replace("**/", "")}
    forms |= {form.replace("[", "[[]") for form in forms}  # file names may hold brackets
    pattern = "|".join(fnmatch.translate(form + tail) for form in forms for tail in ("", "/*"))
    return re.compile(pattern, re.IGNORECASE)
