"""The baseline: what each case did last time, for each TVM release."""

import codecs
import hashlib
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock
from msgspec import Struct

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.outdir import check_format, write_atomically
from pytest_tvm.core.releases import is_release, numbers, release_of
from pytest_tvm.core.result import BaselineVerdict, Result, Status, fails_alike
from pytest_tvm.core.text import decode_text, shorten
from pytest_tvm.report.changes import LIBRARIES, library_changes, model_change
from pytest_tvm.zoo.labels import is_hub_source, is_under

FORMAT = 1
_NEW_FILE = f"""\
# Written by --tvm-update-baseline. Comments and keys of your own, such as note and issue, are kept.
format = {FORMAT}
"""

T = TypeVar("T")


class _Entry(Struct, frozen=True):
    status: Status
    cause: str | None = None
    message: str = ""


class _ModelEntry(Struct, frozen=True):
    sha256: str
    inputs: dict[str, str] = {}


class Baseline:
    def __init__(self, path: Path, data: bytes | None) -> None:
        """`data` is None for a file that does not exist yet."""
        self.path = path
        self._data = data or b""
        self._text = decode_text(self._data) if self._data.strip() else _NEW_FILE
        try:
            document = tomllib.loads(self._text)
            check_format(document, path, FORMAT)
            self._libraries = _by_release(
                document.get("libraries", {}), dict[str, Any], "libraries"
            )
            self._models = _tables(document, "models", _ModelEntry)
            self._cases = _tables(document, "cases", _Entry)
        except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
            raise UsageError(
                f"The baseline {path} is damaged: {error}. "
                "Mend it, or delete it and record it again with --tvm-update-baseline."
            ) from None
        self._notes = {
            case_id: [f"{k}: {v}" for k, v in table.items() if not is_release(k)]
            for case_id, table in document.get("cases", {}).items()
        }

    def recorded(self, case_id: str, tvm: str) -> tuple[Status, str | None] | None:
        """The status and cause that the case is held to."""
        entry = self._cases.get(case_id, {}).get(self._release_for(case_id, tvm))
        return (entry.status, entry.cause) if entry else None

    def judge(self, result: Result, environment: dict[str, str]) -> Result:
        """The result with its baseline verdict, and with what moved if that is news."""
        release = self._release_for(result.id, result.tvm)
        entry = self._cases.get(result.id, {}).get(release)
        verdict = _verdict(entry, result)
        moved = []
        if verdict not in (None, "known"):
            was = f"it was {entry.status} on TVM {release}" if entry else ""
            moved += [f"{was}: {entry.message}" if entry.message else was] if entry else []
            models = self._models.get(result.model, {})
            if model := models.get(release) or models.get(_nearest(models, result.tvm)):
                new = (result.model_sha256, result.model_inputs)
                moved += model_change(model.sha256, model.inputs, *new)
            moved += library_changes(self._libraries.get(release, {}), environment)
        notes = [*result.notes, *(self._notes.get(result.id, ()) if verdict else ())]
        return msgspec.structs.replace(result, baseline=verdict, moved=moved, notes=notes)

    def gone(
        self,
        tvm: str,
        roots: Collection[str],
        planned: Mapping[str, Collection[str]],
        results: Iterable[Result],
    ) -> list[str]:
        """Cases that passed and can no longer run, because their model is gone or has changed.

        `planned` gives the case ids of each model under `roots`. A case that merely was not
        asked for, such as another opset, is not gone.
        """
        ran: dict[str, list[Result]] = defaultdict(list)
        for result in results:
            ran[result.model].append(result)
        lost = []
        for case_id, entries in self._cases.items():
            model, release = _model_of(case_id), self._release_for(case_id, tvm)
            was = self._models.get(model, {}).get(release)
            if not was or release not in entries or entries[release].status is not Status.PASSED:
                continue
            if model in planned:
                is_gone = _is_displaced(case_id, was, planned[model], ran[model])
            else:
                is_gone = any(_holds(root, model) for root in roots)
            if is_gone:
                lost.append(case_id)
        return sorted(lost)

    def update(
        self, results: Iterable[Result], gone: Iterable[str], environment: dict[str, str]
    ) -> bool:
        """Write this run into the file. False if it says nothing new, and was left alone."""
        release = release_of(environment["tvm"])
        recorded = {case_id for case_id, entries in self._cases.items() if release in entries}
        edits: dict[tuple[str, ...], Any] = {("cases", i): None for i in recorded & set(gone)}
        emptied = {_model_of(i) for _, i in edits} - set(map(_model_of, recorded - set(gone)))
        edits |= {("models", model): None for model in emptied}
        libraries = {name: environment[name] for name in LIBRARIES if name in environment}
        if not libraries.items() <= self._libraries.get(release, {}).items():
            edits[("libraries",)] = libraries
        for result in results:
            if result.status is Status.PLUGIN_ERROR:
                continue
            if result.model_sha256 and "::" not in result.model:
                edits.pop(("models", result.model), None)
                model = _ModelEntry(result.model_sha256, result.model_inputs)
                if model != self._models.get(result.model, {}).get(release):
                    edits["models", result.model] = msgspec.structs.asdict(model)
            old = self._cases.get(result.id, {}).get(release)
            if not old or not fails_alike(old.status, old.cause, result.status, result.cause):
                line = {"status": result.status.value, "cause": result.cause}
                if result.status is not Status.PASSED:
                    line["message"] = shorten(result.message.partition("\n")[0], 100)
                edits["cases", result.id] = {key: value for key, value in line.items() if value}
        if edits:
            from pytest_tvm.report.baseline_text import edited  # tomlkit is slow to import

            data = _saved_like(self._data, edited(self._text, release, edits))
            try:
                Baseline(self.path, data)
            except UsageError:  # such as a case that has no table of its own, and now has two
                raise UsageError(
                    f"The baseline {self.path} was left as it is: its layout cannot be updated. "
                    'Give each case a [cases."…"] table with one line for each release.'
                ) from None
            write_atomically(self.path, data)
        return bool(edits)

    def _release_for(self, case_id: str, tvm: str) -> str:
        """A release that the file has never seen is held to its nearest neighbour."""
        release = release_of(tvm)
        entries = self._cases.get(case_id, {})
        return release if release in self._libraries or not entries else _nearest(entries, tvm)


def read_baseline(path: Path, *, may_be_missing: bool) -> Baseline:
    try:
        return Baseline(path, path.read_bytes())
    except OSError as error:
        if isinstance(error, FileNotFoundError) and may_be_missing:
            return Baseline(path, None)
        hint = " --tvm-update-baseline creates it." if isinstance(error, FileNotFoundError) else ""
        raise UsageError(f"Cannot read the baseline {path}: {error.strerror}.{hint}") from None


def update_lock(path: Path) -> FileLock:
    """Held from reading to writing, so that runs side by side keep each other's updates."""
    key = hashlib.sha256(bytes(path.resolve()) + bytes(Path.home())).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"pytest-tvm-baseline-{key}.lock"))


def _model_of(case_id: str) -> str:
    return case_id.partition("::")[0]


def _holds(root: str, model: str) -> bool:
    return is_hub_source(root) == is_hub_source(model) and is_under(model, root)


def _is_displaced(
    case_id: str, was: _ModelEntry, planned: Collection[str], ran: list[Result]
) -> bool:
    """Whether a change to the model's file, rather than this run's options, ended the case."""
    if case_id in planned or not ran or ran[0].model_sha256 == was.sha256:
        return False
    if all(result.status.is_skip for result in ran):
        return True
    model, _, name = case_id.partition("::")
    same_opset = f"{model}::{name.partition('-')[0]}-"
    return ran[0].model_inputs != was.inputs and any(i.startswith(same_opset) for i in planned)


def _saved_like(old: bytes, text: str) -> bytes:
    """With the old file's line ends and BOM, so that a diff shows only what changed."""
    bom = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    return bom + (text.replace("\n", "\r\n") if b"\r\n" in old else text).encode()


def _verdict(entry: _Entry | None, result: Result) -> BaselineVerdict | None:
    was_red = entry is not None and entry.status.is_red
    if result.status.is_red:
        if entry is None or not was_red:
            return "new"
        is_same = fails_alike(entry.status, entry.cause, result.status, result.cause)
        return "known" if is_same else "changed"
    if result.status is Status.PASSED:
        return "fixed" if was_red else None
    return "changed" if entry and entry.status is Status.PASSED else None


def _nearest(releases: Collection[str], tvm: str) -> str:
    ordered = sorted(releases, key=numbers)
    older = [release for release in ordered if numbers(release) <= numbers(tvm)[:2]]
    return older[-1] if older else next(iter(ordered), "")


def _tables(document: dict[str, Any], section: str, layout: type[T]) -> dict[str, dict[str, T]]:
    tables = _converted(document.get(section, {}), dict[str, Any], section)
    return {name: _by_release(t, layout, f"{section}.{name!r}") for name, t in tables.items()}


def _by_release(table: Any, layout: type[T], where: str) -> dict[str, T]:
    lines = _converted(table, dict[str, Any], where)
    if any(map(str.isdecimal, lines)):  # TOML reads a bare 0.27 as the key 27 in the table 0
        raise msgspec.ValidationError(f'{where}: a release needs quotes, as in "0.27"')
    return {k: _converted(v, layout, where) for k, v in lines.items() if is_release(k)}


def _converted(value: Any, layout: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, layout)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"{where}: {error}") from None
