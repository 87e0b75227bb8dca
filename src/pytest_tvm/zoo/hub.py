"""hf://org/repo[@revision][/path] sources, through huggingface_hub and its cache."""

import glob
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from pytest_tvm.core.errors import InvalidModelError, UsageError
from pytest_tvm.models.loading import MODEL_SUFFIXES, data_locations, is_model_name
from pytest_tvm.zoo.archives import is_archive_name

_SOURCE = re.compile(
    r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>refs/pr/\d+|[^/]+))?(/(?P<path>.*))?"
)
_BESIDE_A_MODEL = ("test_data_set_*/*.pb", "test_data_*.npz", "turnkey_stats.yaml")


def download(source: str) -> tuple[Path, Path, str]:
    """The snapshot's folder, the named path in it, and a label without the revision."""
    parts = _SOURCE.fullmatch(source)
    if not parts or ".." in (parts["path"] or "").split("/"):
        raise UsageError(f"{source!r} is not of the form hf://org/repo[@revision][/path].")
    path = (parts["path"] or "").strip("/")
    revision = unquote(parts["revision"]) if parts["revision"] else None

    def fetch(patterns: list[str]) -> Path:
        return _snapshot(source, parts["repo"], revision, patterns)

    if is_model_name(path) or is_archive_name(path):
        beside = [posixpath.join(glob.escape(posixpath.dirname(path)), p) for p in _BESIDE_A_MODEL]
        root = fetch([glob.escape(path), *beside, "*tvm-zoo.toml"])
    else:
        names = [*map(_any_case, MODEL_SUFFIXES), *_BESIDE_A_MODEL]
        root = fetch(
            [*(posixpath.join(glob.escape(path), "*" + n) for n in names), "*tvm-zoo.toml"]
        )
    if not (root / path).exists():
        raise UsageError(f"Cannot download {source}: no model is at {path or 'its top'!r}.")
    if data_files := _external_files(root, root / path):
        # The folder is named after its commit, and the branch may have moved meanwhile.
        _snapshot(source, parts["repo"], root.name, [glob.escape(name) for name in data_files])
    return root, root / path, posixpath.join("hf", parts["repo"], path).rstrip("/")


def _snapshot(source: str, repo: str, revision: str | None, patterns: list[str]) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise UsageError(f'{source} needs the hub extra: pip install "pytest-tvm[hub]"') from None
    try:
        return Path(snapshot_download(repo, revision=revision, allow_patterns=patterns))
    except Exception as error:  # the hub's errors have no common base
        reason = " ".join(str(error).split()) or type(error).__name__
        # The hub blames the connection for many failures, and keeps the real one as the cause.
        cause = str(error.__cause__ or "").partition("\n")[0]
        reason += "" if cause in reason else f" ({cause})"
        raise UsageError(f"Cannot download {source}: {reason}") from None


def _external_files(root: Path, named: Path) -> list[str]:
    names: set[str] = set()
    for file in [named] if named.is_file() else named.rglob("*"):
        try:
            locations = data_locations(file) if is_model_name(file.name) else set()
        except InvalidModelError:
            continue  # reported later, as that model's own status
        folder = file.parent.relative_to(root).as_posix()
        names.update(posixpath.normpath(posixpath.join(folder, each)) for each in locations)
    return sorted(names)


def _any_case(suffix: str) -> str:
    return "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in suffix)
