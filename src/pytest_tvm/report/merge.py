"""Joining shards and matrix legs into one results folder."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.manifest import MERGE_ID_DIGITS, Manifest
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.releases import release_of
from pytest_tvm.core.result import Fault, Report, Result, Run
from pytest_tvm.core.text import printable, slug
from pytest_tvm.report.generated import added_up
from pytest_tvm.report.store import encoded, has_results, read_report, write_reports
from pytest_tvm.reproducer.record import FILE_NAME, read_record

T = TypeVar("T", Result, Fault)


def merge(target: Path, folders: Sequence[Path]) -> tuple[Report, list[str]]:
    """Write the joined results. Also gives a complaint for each missing or cut-off shard."""
    sources = {_folder_of(given).resolve(): given for given in folders}
    if target.resolve() in sources:
        raise UsageError(f"{target} is also an input. Merge into another folder.")
    _refuse_a_runs_folder(target)
    # A job that died before its first result must not cost the report of the others.
    empty = [folder for folder in sources.values() if not has_results(folder)]
    readable = [folder for folder in sources.values() if folder not in empty]
    reports = [(folder, read_report(folder)) for folder in readable or empty]
    runs = _each_run_once([report for _, report in reports])
    earlier = [name for _, report in reports for name in report.missing]
    missing = [name for name in earlier if Path(name) not in readable]
    missing += [printable(str(folder)) for folder in empty]
    has_legs = len({case.tvm for _, report in reports for case in report.cases}) > 1
    out = OutDir(target, secrets.token_hex(MERGE_ID_DIGITS // 2))
    try:
        out.begin()
        cases: dict[tuple[str, str], Result] = {}
        for folder, report in reports:
            for case in report.cases:
                copied = _with_reproducers(case, _folder_of(folder), out, has_legs)
                cases[case.id, case.tvm] = _worse(cases.get((case.id, case.tvm)), copied)
        merged = Report(
            environment=_joined([report.environment for _, report in reports]),
            runs=runs,
            gone=sorted({case_id for _, report in reports for case_id in report.gone}),
            deleted=sorted({model for _, report in reports for model in report.deleted}),
            missing=list(dict.fromkeys(missing)),
            generated=added_up(runs),
            cases=[cases[key] for key in sorted(cases)],
        ).with_passes_counted()
        write_reports(out, merged, gaps_in(merged))
    finally:
        out.end()
    cut_off = [f for f, report in reports if not all(run.complete for run in report.runs)]
    complaints = [f"{folder} is from a run that stopped early." for folder in cut_off]
    return merged, [*gaps_in(merged), *complaints]


def gaps_in(report: Report) -> list[str]:
    """A sentence for each shard and folder that is missing from a report."""
    empty = [f"{folder} holds no results." for folder in report.missing]
    return _missing_shards(report.runs) + empty


def _each_run_once(reports: list[Report]) -> list[Run]:
    """With its generated graphs. A merged folder and one of its parts hold the same run."""
    found: dict[bytes, Run] = {}
    for report in sorted(reports, key=lambda report: -len(report.runs)):
        runs = list(report.runs)
        if runs and not any(run.generated for run in runs):
            runs[0] = msgspec.structs.replace(runs[0], generated=report.generated)
        for run in runs:
            found.setdefault(encoded(msgspec.structs.replace(run, generated=None)), run)
    return list(found.values())


def _refuse_a_runs_folder(target: Path) -> None:
    """Also one that is empty, since that is a shard which died before its first result."""
    manifest = Manifest.read(target)
    if manifest.writer and not manifest.is_of_a_merge:
        raise UsageError(
            f"{target} holds the results of a run, and merge replaces only what a merge wrote. "
            "Name the folder to write first: pytest-tvm merge OUT DIR…"
        )


def _folder_of(given: Path) -> Path:
    return given.parent if given.is_file() else given


def _worse(earlier: Result | None, later: Result) -> Result:
    """Of two runs of one case on one TVM, a pass never hides a failure."""
    if earlier is None or earlier.status is later.status:
        return later
    other, kept = sorted((earlier, later), key=lambda c: (c.status.is_red, not c.status.is_skip))
    note = f"another of the merged runs gave {other.status}"
    return msgspec.structs.replace(kept, notes=[*kept.notes, note])


def _with_reproducers(case: Result, folder: Path, out: OutDir, has_legs: bool) -> Result:
    # One cause on two releases has two reproducers, each with its own IR and issue text.
    suffix = f"-tvm{slug(case.tvm)}" if has_legs else ""
    findings = [_copied(each, case.model, folder, out, suffix) for each in case.findings]
    ir = _copied_ir(case.ir, folder, out, suffix) if case.ir else None
    return msgspec.structs.replace(
        _copied(case, case.model, folder, out, suffix), findings=findings, ir=ir
    )


def _copied_ir(name: str, folder: Path, out: OutDir, suffix: str) -> str | None:
    source = folder / name
    if source.resolve().parent != (folder / "ir").resolve() or not source.is_dir():
        return None
    name = out.place_for(f"ir/{source.name.removesuffix(suffix)}{suffix}")
    out.copy_folder(source, name, last=FILE_NAME)
    return name


def _copied(case: T, model: str, folder: Path, out: OutDir, suffix: str) -> T:
    source = folder / (case.reproducer or "")
    is_inside = source.resolve().parent == (folder / "repro").resolve()
    if not is_inside or not (source / FILE_NAME).is_file():
        return msgspec.structs.replace(case, reproducer=None)
    name = out.place_for(f"repro/{source.name.removesuffix(suffix)}{suffix}")
    if not (out.path / name / FILE_NAME).exists():
        out.copy_folder(source, name, last=FILE_NAME)
    # Shards that share a cause each made a folder, and the one that stays may be another's.
    own, kept = read_record(source), read_record(out.path / name)
    notes = [note for note in case.notes if note not in own.notes_for(model)]
    notes = case.notes if own.original == kept.original else notes + kept.notes_for(model)
    return msgspec.structs.replace(case, reproducer=name, reduction=kept.reduction, notes=notes)


def _joined(environments: list[dict[str, str]]) -> dict[str, str]:
    values: dict[str, set[str]] = defaultdict(set)
    for environment in environments:
        for name, value in environment.items():
            values[name].update(value.split(", "))
    return {name: ", ".join(sorted(found)) for name, found in values.items()}


def _missing_shards(runs: list[Run]) -> list[str]:
    legs: dict[tuple[str, str, int], set[int]] = defaultdict(set)
    for run in runs:
        if run.shard:
            index, total = run.shard
            legs[release_of(run.environment.get("tvm", "")), run.matrix, total].add(index)
    splits = Counter((release, total) for release, _, total in legs)
    return [
        f"Shard {index}/{total} is missing on TVM {release}."
        + (" The shards given differ in their zoo or options." * (splits[release, total] > 1))
        for (release, _, total), present in sorted(legs.items())
        for index in range(1, total + 1)
        if index not in present
    ]
