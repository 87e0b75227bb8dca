"""Labels: the paths that stand in ids, the same on every machine."""

import os
from collections.abc import Sequence
from pathlib import Path

#: What follows "::" in the one id of a file that cannot be read.
UNREADABLE = "model"


def is_hub_source(source: str) -> bool:
    return source.startswith("hf://")


def is_under(label: str, root: str) -> bool:
    return root in (".", label) or label.startswith(f"{root}/")


def local_path(source: str, start: Path) -> Path:
    """Without following links, so that a label names what the user sees."""
    # Path.expanduser raises on "~typo".
    return Path(os.path.abspath(start / os.path.expanduser(source)))  # noqa: PTH100, PTH111


def label_sources(sources: Sequence[str], start: Path, anchor: Path) -> dict[str, str]:
    """Label local sources by their path from `anchor`, or else by their last parts."""
    paths = {source: local_path(source, start) for source in sources if not is_hub_source(source)}
    labels = {}
    for source, path in paths.items():
        # A shell's $PWD may reach the anchor through a link.
        ways = (*reversed(path.parents), path)
        if base := next((p for p in ways if os.path.realpath(p) == os.path.realpath(anchor)), None):
            labels[source] = path.relative_to(base).as_posix()
            continue
        top = min((p for p in paths.values() if path.is_relative_to(p)), key=lambda p: len(p.parts))
        others = [other for other in paths.values() if other != top]
        # A model in an archive keeps that one's name, and so the id that it has there.
        depth = next((n for n, folder in enumerate(top.parents, 2) if folder.is_file()), 1)
        while any(other.parts[-depth:] == top.parts[-depth:] for other in others):
            depth += 1
        labels[source] = "/".join(path.parts[max(1, len(top.parts) - depth) :])
    return labels
