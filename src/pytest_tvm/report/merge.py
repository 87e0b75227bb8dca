"""Joining shards and matrix legs into one results folder."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from pytest_tvm.errors import UsageError
from pytest_tvm.outdir import OutDir
from pytest_tvm.releases import release_of
from pytest_tvm.report.store import read_report, write_reports
from pytest_tvm.reproduce.record import FILE_NAME
from pytest_tvm.result import Report, Result, Run
from pytest_tvm.text import slug


def merge(target: Path, folders: Sequence[Path]) -> tuple[Report, list[str]]:
    """Write the joined results. Also gives a complaint for each missing or cut-off shard."""
    if any(folder.resolve() == target.resolve() for folder in folders):
        raise UsageError(f"{target} is also an input. Merge into another folder.")
    reports = [(folder, read_report(folder)) for folder in folders]
    has_legs = len({case.tvm for _, report in reports for case in report.cases}) > 1
    out = OutDir(target, uuid.uuid4().hex)
    out.begin()
    try:
        cases: dict[tuple[str, str], Result] = {}
        for folder, report in reports:
            source = folder.parent if folder.is_file() else folder
            for case in report.cases:
                reproducer = _copy_reproducer(case, source, out, has_legs)
                cases[case.id, case.tvm] = msgspec.structs.replace(case, reproducer=reproducer)
        merged = Report(
            environment=_joined([report.environment for _, report in reports]),
            runs=[run for _, report in reports for run in report.runs],
            gone=sorted({case_id for _, report in reports for case_id in report.gone}),
            cases=[cases[key] for key in sorted(cases)],
        )
        write_reports(out, merged)
    finally:
        out.end()
    cut_off = [f for f, report in reports if not all(run.complete for run in report.runs)]
    complaints = [f"{folder} is from a run that stopped early." for folder in cut_off]
    return merged, [*_missing_shards(merged.runs), *complaints]


def _copy_reproducer(case: Result, folder: Path, out: OutDir, has_legs: bool) -> str | None:
    source = folder / (case.reproducer or "")
    is_inside = source.resolve().parent == (folder / "repro").resolve()
    if not is_inside or not (source / FILE_NAME).is_file():
        return None
    # One cause on two releases has two reproducers, each with its own IR and issue text.
    suffix = f"-tvm{slug(case.tvm)}" if has_legs else ""
    name = f"repro/{source.name.removesuffix(suffix)}{suffix}"
    if not (out.path / name / FILE_NAME).exists():
        out.copy_folder(source, name, last=FILE_NAME)
    return name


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
    return [
        f"Shard {index}/{total} is missing on TVM {release}."
        for (release, _, total), present in sorted(legs.items())
        for index in range(1, total + 1)
        if index not in present
    ]
