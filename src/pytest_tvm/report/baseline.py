"""The baseline: what each case did last time, for each TVM release."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from pytest_tvm.errors import UsageError
from pytest_tvm.outdir import check_format, write_atomically
from pytest_tvm.releases import numbers, release_of
from pytest_tvm.report.baseline_text import RELEASE_KEY, Edits, edited
from pytest_tvm.report.changes import LIBRARIES, library_changes, model_change
from pytest_tvm.result import BaselineVerdict, Result, Status, fails_alike
from pytest_tvm.text import decode_text, shorten
from pytest_tvm.zoo.labels import is_under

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
        self._text = _NEW_FILE if data is None else decode_text(data)
        try:
            document = tomllib.loads(self._text)
            check_format(document, path, FORMAT)
            self._libraries = _by_release(document.get("libraries", {}), dict[str, str])
            self._models = _tables(document, "models", _ModelEntry)
            self._cases = _tables(document, "cases", _Entry)
        except (tomllib.TOMLDecodeError, msgspec.ValidationError, AttributeError) as error:
            raise UsageError(f"The baseline {path} is damaged: {error}.") from None
        self._notes = {
            case_id: [f"{k}: {v}" for k, v in table.items() if not RELEASE_KEY.fullmatch(k)]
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
        """Cases that passed and can no longer run: their model is gone, or has changed.

        `planned` gives the case ids of each model under `roots`. A case that merely was not
        asked for, such as another opset, is not gone.
        """
        digests = {result.model: result.model_sha256 for result in results}
        lost = []
        for case_id, entries in self._cases.items():
            model, release = case_id.partition("::")[0], self._release_for(case_id, tvm)
            was = self._models.get(model, {}).get(release)
            if not was or release not in entries or entries[release].status is not Status.PASSED:
                continue
            has_changed = digests.get(model, was.sha256) != was.sha256
            is_missing = model not in planned and any(is_under(model, root) for root in roots)
            if is_missing or (has_changed and case_id not in planned.get(model, [case_id])):
                lost.append(case_id)
        return sorted(lost)

    def update(
        self, results: Iterable[Result], gone: Iterable[str], environment: dict[str, str]
    ) -> None:
        release = release_of(environment["tvm"])
        edits: Edits = {("libraries",): {name: environment[name] for name in LIBRARIES}}
        edits |= {
            ("cases", case_id): {"status": Status.SKIPPED.value, "message": "gone"}
            for case_id in gone
        }
        for result in results:
            if result.status is Status.PLUGIN_ERROR:
                continue
            model = {"sha256": result.model_sha256, "inputs": result.model_inputs}
            if result.model_sha256 and "::" not in result.model:
                edits["models", result.model] = model
            old = self._cases.get(result.id, {}).get(release)
            if not old or (old.status, old.cause) != (result.status, result.cause):
                line = {"status": result.status.value, "cause": result.cause}
                if result.status is not Status.PASSED:
                    line["message"] = shorten(result.message.partition("\n")[0], 100)
                edits["cases", result.id] = {key: value for key, value in line.items() if value}
        write_atomically(self.path, edited(self._text, release, edits, self.path).encode())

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
        raise UsageError(
            f"Cannot read the baseline {path}: {error.strerror}. --tvm-update-baseline creates it."
        ) from None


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
    tables = {}
    for name, table in document.get(section, {}).items():
        try:
            tables[name] = _by_release(table, layout)
        except msgspec.ValidationError as error:
            raise msgspec.ValidationError(f"{section}.{name!r}: {error}") from None
    return tables


def _by_release(table: dict[str, Any], layout: type[T]) -> dict[str, T]:
    return {k: msgspec.convert(v, layout) for k, v in table.items() if RELEASE_KEY.fullmatch(k)}
