"""The baseline: holding each case to what it did last time, and recording what it does now."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.generated import PREFIX, is_generated
from pytest_tvm.core.known import Known, KnownCauses, ways_of
from pytest_tvm.core.latency import timing_to_record
from pytest_tvm.core.releases import numbers, release_of
from pytest_tvm.core.result import BaselineVerdict, Difference, Fault, Result, Status
from pytest_tvm.core.text import shorten
from pytest_tvm.report import changes, workarounds
from pytest_tvm.report.baseline_file import (
    BaselineTables,
    CaseLine,
    ModelLine,
    OpenedLine,
    TableKey,
    as_stored,
    stage_to_store,
)
from pytest_tvm.report.generated import held_to_causes
from pytest_tvm.report.history import History, Listing, opset_of
from pytest_tvm.zoo.labels import UNREADABLE, is_hub_source, is_under


class Baseline:
    """A baseline file, seen from one run."""

    def __init__(self, path: Path, data: bytes | None) -> None:
        """`data` is None for a file that does not exist yet."""
        self._file = BaselineTables(path, data)
        self._names: dict[str, list[str]] = defaultdict(list)
        for case_id in filter(self._file.cases.get, self._file.cases):
            path_, _, name = case_id.partition("::")
            self._names[path_].append(name)
        self._causes: dict[str, KnownCauses] = {}
        self.follow([], {})

    def follow(self, roots: Collection[str], zoo: Mapping[str, Listing]) -> None:
        """Say which folders this run searched, and every model and case that it found there."""
        self._roots, self._zoo = roots, zoo
        self._histories: dict[str, History] = {}

    def needs_digests(self, zoo: Mapping[str, Listing]) -> list[str]:
        """The models whose content decides what they are held to. Hashing all would be slow."""
        has_vacancy = not self._file.models.keys() <= zoo.keys()
        tables = self._file.cases.items()
        maybe_short = {_path(i) for i, by in tables if any(map(_has_old_search, by.values()))}
        return [
            path
            for path, model in zoo.items()
            if path in maybe_short
            or (
                model.opset not in map(opset_of, self._names[path])
                if path in self._names
                else has_vacancy
            )
        ]

    def recorded(
        self, case_id: str, tvm: str, differences: Sequence[Difference] = ()
    ) -> Known | None:
        """What the case is held to. None if `differences` are far worse."""
        if is_generated(case_id):
            return self._generated_causes(tvm)
        _, release, line = self._held_to(case_id, tvm)
        if line is None or changes.worsening(*_errors(line, differences)):
            return None
        return _known(line, is_short=self._is_short(line, _path(case_id), release, tvm))

    def judge(self, result: Result, environment: dict[str, str]) -> Result:
        """The result with its baseline verdict, and with what moved if that is news."""
        if is_generated(result.id):
            past, faults = self._generated_causes(result.tvm), result.findings
            causes = (c for f in faults for c in past.causes_of(f, faults) or [str(f.cause)])
            notes = [note for c in causes for note in self._file.notes.get(f"{PREFIX}{c}", ())]
            result = msgspec.structs.replace(result, notes=[*result.notes, *notes])
            return held_to_causes(result, past)
        old_id, release, line = self._held_to(result.id, result.tvm)
        is_short = bool(line and self._is_short(line, result.model, release, result.tvm))
        known, findings = line and _known(line, is_short=is_short), result.findings
        verdict = _verdict(line, result, is_short=is_short)
        mended = known.mended_in(result) if known else []
        # The first fault has the case's verdict, unless only a later one is news.
        verdicts: list[BaselineVerdict] = [
            "known" if known and known.has(each, findings) else "new" for each in findings
        ]
        if verdict and "new" not in verdicts[1:] and findings:
            verdicts[0] = verdict
        findings = [
            msgspec.structs.replace(f, baseline=v) for f, v in zip(findings, verdicts, strict=True)
        ]
        moved, was = [f"mended: {cause}" for cause in mended], ""
        if verdict not in (None, "known") or mended:
            if line:
                was = ": ".join(filter(None, [f"it was recorded as {line.status}", line.message]))
                moved += [was, *changes.worsening(*_errors(line, result.differences))]
            history = self._history(result.tvm)
            if model := self._model(history.old_paths.get(result.model, result.model), result.tvm):
                moved += changes.model_changes(history, model.sha256, model.inputs, result)
            libraries = self._file.libraries.get(release, {})
            moved += changes.library_changes(libraries, environment)
            had_passed = line and line.status is Status.PASSED
            if had_passed and result.closer_look and libraries.get("tvm") == result.tvm:
                moved.append("TVM did not change: pytest-tvm checks more since its version 0.2")
        notes = [*result.notes, *(self._file.notes.get(old_id, ()) if verdict else ())]
        remedies = result.remedies
        if verdict == "known" and line and not remedies:
            remedies = workarounds.recalled(line, has_moved=_path(old_id) != _path(result.id))
        return msgspec.structs.replace(
            result,
            baseline=verdict,
            moved=moved,
            was=was,
            notes=notes,
            findings=findings,
            mended=mended,
            remedies=remedies,
        )

    def gone(self, tvm: str, results: Iterable[Result]) -> list[str]:
        """Cases that passed and exist no more."""
        lines = {case_id: self._line(case_id, tvm)[1] for case_id in self._ended(tvm, results)}
        return sorted(i for i, line in lines.items() if line and line.status is Status.PASSED)

    def deleted(self, gone: Iterable[str]) -> list[str]:
        """The models of those cases that the zoo no longer holds."""
        return sorted(set(map(_path, gone)) - self._zoo.keys())

    def update(self, results: Collection[Result], environment: dict[str, str]) -> bool:
        """Write this run into the file. False if it says nothing new, and was left alone."""
        file, tvm = self._file, environment["tvm"]
        release, history = release_of(tvm), self._history(tvm)
        # A model outside what was searched may still be there, so its tables stay.
        new_ids = {old: new for old, new in history.new_ids.items() if self._searched(_path(old))}
        new_paths = {old: new for new, old in history.old_paths.items() if self._searched(old)}
        cases = {new_ids.get(i, i): by[release] for i, by in file.cases.items() if release in by}
        models = {new_paths.get(p, p): by.get(release) for p, by in file.models.items()}

        ended = {new_ids.get(i, i) for i in self._ended(tvm, results)} & cases.keys()
        emptied = set(map(_path, ended)) - set(map(_path, cases.keys() - ended))
        lines: dict[TableKey, Any] = {("cases", case_id): None for case_id in ended}
        lines |= {("models", path): None for path in emptied}
        libraries = {name: environment[name] for name in changes.LIBRARIES if name in environment}
        if not libraries.items() <= file.libraries.get(release, {}).items():
            lines[("libraries",)] = libraries
        for result in results:
            if not result.is_recordable:
                continue
            if is_generated(result.id):  # another seed may meet a cause again, so none is dropped
                for fault in result.findings:
                    is_on_both = result.other_build and fault.baseline == "known"
                    if fault.cause and _id_of(fault) not in cases and not is_on_both:
                        words = _first_words(fault.message)
                        line = CaseLine(fault.status, message=words, ways=ways_of([fault]))
                        lines.setdefault(("cases", _id_of(fault)), line)
                continue
            if result.model_sha256 and "::" not in result.model:
                lines.pop(("models", result.model), None)
                was, now = models.get(result.model), self._zoo.get(result.model, Listing())
                if not was or was.sha256 != result.model_sha256:
                    model = ModelLine(result.model_sha256, result.model_inputs, now.opset)
                    lines["models", result.model] = model
            if new := self._new_line(cases.get(result.id), result, tvm):
                lines["cases", result.id] = new
        renames: dict[TableKey, TableKey] = {
            (section, old): (section, new)
            for section, pairs in (("cases", new_ids), ("models", new_paths))
            for old, new in pairs.items()
        }
        if lines or renames:
            file.save(release, renames, lines)
        return bool(lines or renames)

    def _new_line(self, old: OpenedLine | None, result: Result, tvm: str) -> CaseLine | None:
        """None if `old`, the line of this very release, says the same."""
        if result.status is Status.SLOWER:  # what is accepted is its new time
            result = msgspec.structs.replace(result, status=Status.PASSED)
        held, timing = old or self._held_to(result.id, tvm)[2], None
        if result.status is Status.PASSED:
            timing = timing_to_record(
                held.latency if held else None, result.latency, is_first=not old
            )
        new = msgspec.structs.replace(_line_for(result), latency=timing)
        unseen = []
        stopped_at_first = result.searched == "first" and result.status.is_red
        if held and held.also is not None and (stopped_at_first or result.searched == "some"):
            # They may lie behind where it ended. An empty list, too, says what is known there.
            unseen = _known(held).absent_from(result, held.also)
            new = msgspec.structs.replace(new, also=new.also or [])
        if held and result.device == "none":  # it cannot know that what a run showed is gone
            unseen += [cause for cause in held.also or () if cause in held.run_only]
            if held.status.needs_a_run(held.stage) or (unseen and result.status.is_green):
                if result.status.is_green:
                    return None if old else as_stored(held)
                unseen += [held.cause] if held.cause else []
        if held and unseen:
            also = sorted({*(new.also or ()), *unseen})
            ways = {cause: way for cause, way in held.ways.items() if cause in unseen} | new.ways
            new = msgspec.structs.replace(new, also=also, ways=ways)
        is_known = old is not None and _verdict(old, result) == "known"
        works_with = workarounds.to_record(result, old.works_with if old and is_known else None)
        if old and old.latency == timing and not _is_outdated(old, new, result):
            if works_with == old.works_with:
                return None
            new = old.as_written or new
        return msgspec.structs.replace(new, works_with=works_with)

    def _ended(self, tvm: str, results: Iterable[Result]) -> list[str]:
        """Ids that no run could have any more. One that merely was not asked for is not ended."""
        ran: dict[str, list[Result]] = defaultdict(list)
        for result in results:
            ran[result.model].append(result)
        history, ended = self._history(tvm), []
        moved = set(history.old_paths.values())
        for path, names in self._names.items():
            was, now = self._model(path, tvm), self._zoo.get(path)
            if now is None:
                is_zoo_model = was or names == [UNREADABLE]
                names = names if is_zoo_model and path not in moved and self._searched(path) else []
            else:
                names = _displaced(names, was, now, history.opsets.get(path), ran[path])
            ended += [f"{path}::{name}" for name in names]
        return ended

    def _generated_causes(self, tvm: str) -> KnownCauses:
        if tvm not in self._causes:
            found = ((i, self._line(i, tvm)[1]) for i in self._file.cases if is_generated(i))
            lines = {case_id.removeprefix(PREFIX): line for case_id, line in found if line}
            ways = {cause: way for line in lines.values() for cause, way in line.ways.items()}
            self._causes[tvm] = KnownCauses(also=list(lines), ways=ways)
        return self._causes[tvm]

    def _is_short(self, line: OpenedLine, path: str, release: str, tvm: str) -> bool:
        """Whether version 0.1 wrote the line, and neither TVM nor the model has changed since.

        Its search could end early without a word, so a fault that it missed is no news.
        """
        was = self._model(path, tvm)
        is_same_model = was and was.sha256 == self._zoo.get(path, Listing()).sha256
        is_same_tvm = self._file.libraries.get(release, {}).get("tvm") == tvm
        return bool(_has_old_search(line) and is_same_model and is_same_tvm)

    def _searched(self, path: str) -> bool:
        return any(
            is_hub_source(r) == is_hub_source(path) and is_under(path, r) for r in self._roots
        )

    def _history(self, tvm: str) -> History:
        if tvm not in self._histories:
            before = {}
            for path, names in self._names.items():
                model = self._model(path, tvm) or ModelLine("")
                before[path] = Listing(names, model.sha256, model.opset)
            self._histories[tvm] = History(before, self._zoo)
        return self._histories[tvm]

    def _model(self, path: str, tvm: str) -> ModelLine | None:
        lines = self._file.models.get(path, {})
        return lines.get(_nearest(lines, tvm))

    def _held_to(self, case_id: str, tvm: str) -> tuple[str, str, OpenedLine | None]:
        """The recorded id, release and line. Of several, a pass counts first."""
        found = [(i, *self._line(i, tvm)) for i in self._history(tvm).old_ids(case_id)]
        return max(found, key=lambda each: bool(each[2] and each[2].status is Status.PASSED))

    def _line(self, case_id: str, tvm: str) -> tuple[str, OpenedLine | None]:
        """A release that the file has never seen is held to its nearest neighbour."""
        release, lines = release_of(tvm), self._file.cases.get(case_id, {})
        if release not in self._file.libraries:
            release = _nearest(lines or self._file.libraries, tvm)
        return release, lines.get(release)


def read_baseline(path: Path, *, may_be_missing: bool) -> Baseline:
    try:
        return Baseline(path, path.read_bytes())
    except OSError as error:
        if isinstance(error, FileNotFoundError) and may_be_missing:
            return Baseline(path, None)
        hint = " --tvm-update-baseline creates it." if isinstance(error, FileNotFoundError) else ""
        raise UsageError(f"Cannot read the baseline {path}: {error.strerror}.{hint}") from None


def _id_of(fault: Fault) -> str:
    """A generated graph's fault has a table for its cause, where a zoo's case has its own."""
    return f"{PREFIX}{fault.cause}"


def _first_words(message: str) -> str:
    return shorten(message.partition("\n")[0], 100)


def _path(case_id: str) -> str:
    return case_id.partition("::")[0]


def _displaced(
    names: list[str],
    was: ModelLine | None,
    now: Listing,
    opsets: tuple[int, int] | None,
    ran: list[Result],
) -> list[str]:
    """The names that a change to the model's file, rather than this run's options, has ended."""
    planned = set(now.names)
    if UNREADABLE in planned:  # that is news of its own, and the cases return with the file
        return []
    opsets_run = set(map(opset_of, planned))
    is_reshaped = was and was.sha256 and was.inputs != now.inputs
    is_changed = was and ran and ran[0].model_sha256 != was.sha256
    is_all_skipped = is_changed and all(result.status.is_skip for result in ran)
    recorded, ended = set(names), []
    for name in recorded - planned:
        heir = name
        if opsets and opset_of(name) == opsets[0]:
            heir = name.replace(f"opset{opsets[0]}", f"opset{opsets[1]}", 1)
        if (heir != name and heir in recorded) or (
            heir not in planned
            and (
                name == UNREADABLE
                or is_all_skipped
                or (is_reshaped and opset_of(heir) in opsets_run)
            )
        ):
            ended.append(name)
    return ended


def _errors(line: OpenedLine, now: Sequence[Difference]) -> tuple[float | None, float | None]:
    """The recorded and the present error."""
    if line.error:
        return line.error, changes.error_of(now)
    return line.first_error, changes.error_of(now[:1])


def _has_old_search(line: OpenedLine) -> bool:
    """Only version 0.1 looked behind an exception and kept no digest of its way."""
    way = line.ways.get(line.cause or "")
    return line.also is not None and way is not None and not way.digest


def _known(line: OpenedLine, *, is_short: bool = False) -> Known:
    facts = line.status, line.cause, line.also, line.latency, line.ways, line.run_only
    return Known(*facts, is_short=is_short)


def _is_outdated(line: OpenedLine, new: CaseLine, result: Result) -> bool:
    if line.status is not result.status:
        return True
    is_limit = line.status in (Status.TIMEOUT, Status.OUT_OF_MEMORY)  # its cause is chance
    if line.cause not in (None, result.cause) and not is_limit:
        return True
    if new.also is not None and (line.also is None or set(new.also) != set(line.also)):
        return True
    was, now = _errors(line, result.differences)
    return bool(changes.worsening(was, now) or changes.worsening(now, was))


def _line_for(result: Result) -> CaseLine:
    message = "" if result.status is Status.PASSED else _first_words(result.message)
    error = changes.error_of(result.differences)
    also = [each.cause for each in result.findings[1:] if each.cause]
    return CaseLine(
        result.status,
        result.cause,
        error,
        message,
        None if result.searched == "first" else also,
        stage=stage_to_store(result.status, result.stage),
        ways=ways_of(result.findings),
    )


def _verdict(
    line: OpenedLine | None, result: Result, *, is_short: bool = False
) -> BaselineVerdict | None:
    was_red = line is not None and line.status.is_red
    if result.status.is_red:
        if line is None or not was_red:
            return "new"
        is_same = _known(line, is_short=is_short).has_all(result)
        is_worse = changes.worsening(*_errors(line, result.differences))
        return "known" if is_same and not (is_worse or result.provisional) else "changed"
    if result.status.is_green:
        return "fixed" if was_red and result.status is Status.PASSED else None
    return "changed" if line and line.status is Status.PASSED else None


def _nearest(releases: Collection[str], tvm: str) -> str:
    ordered = sorted(releases, key=numbers)
    older = [release for release in ordered if numbers(release) <= numbers(tvm)[:2]]
    return older[-1] if older else next(iter(ordered), "")
