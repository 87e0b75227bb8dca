"""Generated graphs in a report: those that pass are a count, and those that fail are causes."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.known import KnownCauses
from pytest_tvm.core.result import (
    GeneratedGraphs,
    Gravity,
    PassCounts,
    Report,
    Result,
    Run,
    Status,
    added_counts,
)
from pytest_tvm.core.text import count
from pytest_tvm.report.causes import Cause, count_models, group_by_cause


class GraphCounter:
    """Counts generated cases as they finish. One that runs again counts once."""

    def __init__(self) -> None:
        self._graphs: set[str] = set()
        self._operators: Counter[str] = Counter()
        #: By id: the status, the pipeline, and whether that changed the module.
        self._passed: dict[str, tuple[Status, str, bool | None]] = {}
        self._passes: dict[str, PassCounts] = {}
        self.left_out = 0

    def take(self, result: Result) -> bool:
        """Whether the count is all that is kept of it."""
        if not is_generated(result.model):
            return False
        if result.model not in self._graphs:
            self._graphs.add(result.model)
            self._operators.update(result.operators)
        self._passed.pop(result.id, None)
        self._passes.pop(result.id, None)
        is_quiet = result.status.is_green or result.status is Status.UNCHANGED
        if is_quiet and not (result.failed_attempts or result.baseline):
            self._passed[result.id] = result.status, result.pipeline, result.pipeline_changed
            self._passes[result.id] = result.passes
        return result.id in self._passed

    def total(self) -> GeneratedGraphs | None:
        if not self._graphs:
            return None
        passes = self._passed.values()
        return GeneratedGraphs(
            graphs=len(self._graphs),
            passed=sum(status is Status.PASSED for status, _, _ in passes),
            compiled=sum(status is Status.COMPILED for status, _, _ in passes),
            unchanged=sum(status is Status.UNCHANGED for status, _, _ in passes),
            left_out=self.left_out,
            operators=_most_first(self._operators),
            changed_by=Counter(name for _, name, changed in passes if changed),
            unchanged_by=Counter(name for _, name, changed in passes if changed is False),
            passes=added_counts(self._passes.values()),
        )


def added_up(runs: Iterable[Run]) -> GeneratedGraphs | None:
    """Runs with one seed, shard and TVM draw the same graphs, so only the longest counts."""

    def joined(counts: Iterable[dict[str, int]]) -> dict[str, int]:
        return _most_first(sum(map(Counter, counts), Counter[str]()))

    draws: dict[object, list[GeneratedGraphs]] = defaultdict(list)
    for run in runs:
        if run.generated:
            builds = (each.get("tvm") for each in (run.environment, run.against or {}))
            draws[run.matrix, run.shard, *builds].append(run.generated)
    parts = [max(alike, key=lambda part: part.graphs) for alike in draws.values()]
    if not parts:
        return None
    return GeneratedGraphs(
        graphs=sum(part.graphs for part in parts),
        passed=sum(part.passed for part in parts),
        compiled=sum(part.compiled for part in parts),
        unchanged=sum(part.unchanged for part in parts),
        left_out=sum(part.left_out for part in parts),
        operators=joined(part.operators for part in parts),
        changed_by=joined(part.changed_by for part in parts),
        unchanged_by=joined(part.unchanged_by for part in parts),
        passes=added_counts(part.passes for part in parts),
    )


def held_to_causes(result: Result, known: KnownCauses) -> Result:
    """With its baseline verdict. No graph has a past of its own, so only its causes count."""
    if not result.status.is_red:
        return result
    findings = [
        msgspec.structs.replace(
            each, baseline="known" if known.has(each, result.findings) else "new"
        )
        for each in result.findings
    ]
    is_known = result.is_recordable and all(each.baseline == "known" for each in findings)
    return msgspec.structs.replace(
        result, findings=findings, baseline="known" if is_known else "new"
    )


def own_cases(report: Report) -> list[Result]:
    """The cases of the user's models and tests."""
    return [case for case in report.cases if not is_generated(case.model)]


def generated_causes(report: Report) -> list[Cause]:
    """News first, and then the gravest."""
    return group_by_cause(case for case in report.cases if is_generated(case.model))


def count_causes(causes: list[Cause], noun: str = "cause") -> str:
    wrong = sum(cause.gravity is Gravity.WRONG_RESULT for cause in causes)
    return count(len(causes), noun) + (f" ({count(wrong, 'wrong result')})" if wrong else "")


def extent(report: Report) -> str:
    """Such as "12 cases of 3 models and 800 generated graphs"."""
    cases = own_cases(report)
    parts = [count(report.generated.graphs, "generated graph")] if report.generated else []
    if cases or not parts:
        parts.insert(0, f"{count(len(cases), 'case')} of {count(count_models(cases), 'model')}")
    return " and ".join(parts)


def _most_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))
