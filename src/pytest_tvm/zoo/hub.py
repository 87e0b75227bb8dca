"""hf://org/repo[@revision][/path] sources, through huggingface_hub and its cache."""

import contextlib
import fnmatch
import glob
import json
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from pytest_tvm.core.errors import InvalidModelError, UsageError
from pytest_tvm.core.outdir import write_atomically
from pytest_tvm.models.files import MODEL_SUFFIXES, is_model_name
from pytest_tvm.zoo.archives import is_archive_name

_SOURCE = re.compile(
    r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>refs/pr/\d+|[^/]+))?(/(?P<path>.*))?"
)
_STORED_DATA = ("test_data_set_*/*.pb", "test_data_*.npz")
_STATS = "turnkey_stats.yaml"


def download(source: str, warnings: list[str]) -> tuple[Path, Path, str]:
    """The snapshot's folder, the named path in it, and a label without the revision."""
    parts = _SOURCE.fullmatch(source)
    if not parts or ".." in (parts["path"] or "").split("/"):
        raise UsageError(f"{source!r} is not of the form hf://org/repo[@revision][/path].")
    path = (parts["path"] or "").strip("/")
    repository = _Repository(source, parts["repo"], unquote(parts["revision"] or "") or None)
    is_file = is_model_name(path) or is_archive_name(path)
    folder = posixpath.join(glob.escape(posixpath.dirname(path) if is_file else path), "")
    stored = [folder + "*" * (not is_file) + _any_case(name) for name in (*_STORED_DATA, _STATS)]
    models = (
        [glob.escape(path)] if is_file else [f"{folder}*{_any_case(s)}" for s in MODEL_SUFFIXES]
    )
    root = repository.fetch([*models, *stored, "*tvm-zoo.toml"])
    if not (root / path).exists():
        raise UsageError(f"Cannot download {source}: no model is at {path or 'its top'!r}.")
    if repository.files is None and not is_file:
        warnings.append(f"{source} may lack models: the hub has never been reached to list them.")
    more = _external_files(root, root / path)
    if is_model_name(path) and any(fnmatch.filter(repository.files or (), p) for p in stored[:2]):
        # Stored outputs count only for a model that is alone in its folder. So if it is not,
        # that must show here too, and not only after another source has brought a neighbour.
        beside = (f for f in repository.files or () if Path(f).parent == Path(path).parent)
        more += [f for f in beside if f != path and is_model_name(Path(f).name)][:1]
    if more:
        repository.fetch([glob.escape(name) for name in more])
    return root, root / path, posixpath.join("hf", parts["repo"], path).rstrip("/")


class _Repository:
    """One revision on the hub.

    Without a connection, huggingface_hub may hand over a partial download as if it were whole.
    So each commit's list of files is kept, and each download is held to it.
    """

    def __init__(self, source: str, name: str, revision: str | None) -> None:
        try:
            import huggingface_hub
        except ImportError:
            advice = 'pip install "pytest-tvm[hub]"'
            raise UsageError(f"{source} needs the hub extra: {advice}") from None
        self._hub = huggingface_hub
        self._source, self._name, self._revision = source, name, revision
        #: Every file of the commit, if the hub has ever listed them.
        self.files: list[str] | None = None
        with contextlib.suppress(Exception):  # the download says what is wrong, or uses the cache
            info = self._hub.HfApi().model_info(name, revision=revision, timeout=10)
            self.files = sorted(sibling.rfilename for sibling in info.siblings or ())
            write_atomically(self._list_of(str(info.sha)), json.dumps(self.files).encode())

    def fetch(self, patterns: list[str]) -> Path:
        try:
            download = self._hub.snapshot_download
            root = Path(download(self._name, revision=self._revision, allow_patterns=patterns))
        except Exception as error:  # the hub's errors have no common base
            reason = " ".join(str(error).split()) or type(error).__name__
            # The hub blames the connection for many failures, and keeps the real one as the cause.
            cause = str(error.__cause__ or "").partition("\n")[0]
            reason += "" if cause in reason else f" ({cause})"
            raise UsageError(f"Cannot download {self._source}: {reason}") from None
        self._revision = root.name  # the commit, since the branch may move meanwhile
        with contextlib.suppress(OSError, ValueError):
            self.files = json.loads(self._list_of(root.name).read_bytes())
        wanted = (name for each in patterns for name in fnmatch.filter(self.files or (), each))
        if lacking := next((name for name in wanted if not (root / name).exists()), None):
            raise UsageError(
                f"Cannot download {self._source}: the download is incomplete, and lacks "
                f"{lacking!r}. Run again when the hub can be reached."
            )
        return root

    def _list_of(self, commit: str) -> Path:
        return self._hub.cached_assets_path("pytest-tvm", self._name) / f"{commit}.json"


def _external_files(root: Path, named: Path) -> list[str]:
    from pytest_tvm.models.loading import data_locations

    names: set[str] = set()
    for file in [named] if named.is_file() else named.rglob("*"):
        try:
            locations = data_locations(file) if is_model_name(file.name) else set()
        except InvalidModelError:
            continue  # reported later, as that model's own status
        folder = file.parent.relative_to(root).as_posix()
        names.update(posixpath.normpath(posixpath.join(folder, each)) for each in locations)
    return sorted(names)


def _any_case(pattern: str) -> str:
    return "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in pattern)
