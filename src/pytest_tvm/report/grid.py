"""The model × configuration table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_tvm.core.result import Result
from pytest_tvm.core.rewrites import NO_REWRITE
from pytest_tvm.report.news import has_several_tvms, news_kind
from pytest_tvm.report.standing import Standing, standing_of


class Column(NamedTuple):
    """A configuration. Shapes are no part of it: each model has its own, so they share a cell."""

    target: str
    pipeline: str
    rewrite: str
    opset: str
    shape_mode: str
    #: Last, so that releases stand side by side.
    tvm: str


@dataclass(frozen=True)
class Cell:
    """One model's cases in one configuration."""

    #: Each case, with what tells it from the others in the cell.
    cases: list[tuple[Result, str]]
    #: Set where the column does not name it.
    opset: int | None


@dataclass(frozen=True)
class Row:
    """One model."""

    standing: Standing
    cells: list[Cell]
    #: The ids of its cases that are in the baseline and exist no more.
    gone: list[str]


@dataclass(frozen=True)
class Grid:
    """The whole table."""

    #: What all columns have in common.
    common: list[str]
    #: The lines of each column's heading.
    headings: list[list[str]]
    rows: list[Row]


def build_grid(cases: list[Result], gone: Sequence[str] = ()) -> Grid:
    """Models with news come first, then those with known failures."""
    by_model: dict[str, list[Result]] = defaultdict(list)
    for case in cases:
        by_model[case.model].append(case)
    gone_by_model: dict[str, list[str]] = defaultdict(list)
    for case_id in gone:
        gone_by_model[case_id.partition("::")[0]].append(case_id)
    shared = _shared_opsets(by_model)
    with_tvm = has_several_tvms(cases)
    placed: dict[tuple[str, Column], list[Result]] = defaultdict(list)
    for case in cases:
        placed[case.model, _column_of(case, shared, with_tvm)].append(case)

    columns = sorted({column for _, column in placed}, key=_natural_order)
    varies = [len(set(values)) > 1 for values in zip(*columns, strict=True)]
    models = sorted(
        by_model.keys() | gone_by_model.keys(),
        key=lambda model: (_urgency(by_model[model], gone_by_model[model]), model),
    )
    return Grid(
        common=_parts(columns[0], [not flag for flag in varies]) if columns else [],
        headings=[_parts(column, varies) or ["result"] for column in columns],
        rows=[
            Row(
                standing=standing_of(model, by_model[model]),
                cells=[_cell(placed.get((model, column), []), shared) for column in columns],
                gone=gone_by_model[model],
            )
            for model in models
        ],
    )


def _shared_opsets(by_model: dict[str, list[Result]]) -> set[int]:
    """The opsets that most models were converted to. Native ones would each add a bare column."""
    per_model = [{case.opset for case in cases if case.opset} for cases in by_model.values()]
    converted = [opsets for opsets in per_model if len(opsets) > 1]
    uses = Counter(opset for opsets in converted for opset in opsets)
    return {opset for opset, models in uses.items() if models > len(converted) / 2}


def _column_of(case: Result, shared: set[int], with_tvm: bool) -> Column:
    other = "other opset" if shared else ""
    return Column(
        target=case.target,
        pipeline=f"{case.pipeline} pipeline",
        rewrite="" if case.rewrite == NO_REWRITE else f"rewrite {case.rewrite}",
        opset=f"opset {case.opset}" if case.opset in shared else other,
        shape_mode=case.shape_mode,
        tvm=f"TVM {case.tvm or 'unknown'}" if with_tvm else "",
    )


def _natural_order(column: Column) -> list[str]:
    """Numbers by their value, and static before dynamic."""
    parts = ("" if part == "static" else part for part in column)
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(8), part) for part in parts]


def _parts(column: Column, wanted: list[bool]) -> list[str]:
    return [part for part, keep in zip(column, wanted, strict=True) if keep and part]


def _urgency(cases: list[Result], gone: list[str]) -> tuple[bool, bool]:
    ranks = [(news_kind(case) is None, not case.status.is_red) for case in cases]
    return min([*ranks, (not gone, True)])


def _cell(cases: list[Result], shared: set[int]) -> Cell:
    opsets = {case.opset for case in cases}
    opset = opsets.pop() if len(opsets) == 1 else None
    return Cell(list(zip(cases, _labels(cases), strict=True)), None if opset in shared else opset)


def _labels(cases: list[Result]) -> list[str]:
    """The words of each id that not all of them have. This suits users' own tests too."""
    if len(cases) < 2:
        return [""] * len(cases)
    ids = [re.split(r"::|[-\[\]]", case.id) for case in cases]
    common = set(ids[0]).intersection(*ids)
    return [" ".join(word for word in words if word and word not in common) for words in ids]
