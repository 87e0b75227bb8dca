"""What changed between two runs."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from pytest_tvm.core.case import Case
from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.known import Known, KnownCauses, faults_of, ways_of
from pytest_tvm.core.latency import compare, describe_change
from pytest_tvm.core.releases import release_of
from pytest_tvm.core.result import Fault, Report, Result, Status
from pytest_tvm.core.text import count, printable
from pytest_tvm.report.causes import Cause, cause_key
from pytest_tvm.report.changes import error_of, library_changes, model_changes, worsening
from pytest_tvm.report.coverage import unchecked_models
from pytest_tvm.report.generated import generated_causes, own_cases
from pytest_tvm.report.history import History, Listing
from pytest_tvm.report.news import FLAKY, has_several_tvms

REGRESSIONS = "Regressions"
_NEW = "New cases that fail"
_LOST = "Lost coverage"
_UNMET = "Causes that the generated graphs did not meet this time"
_RETIMED = "Slower or faster, but not measured again to confirm it"
_UNRUN = "Compile now, but did not run"
_HEADINGS = (
    REGRESSIONS,
    _NEW,
    "Changed failures",
    _LOST,
    "Fixes",
    _UNRUN,
    FLAKY,
    _RETIMED,
    _UNMET,
)
Pair = tuple[Result | None, Result | None]


def diff_reports(old: Report, new: Report) -> tuple[str, bool]:
    """The changes as text, and whether one is a regression, a new failure or lost coverage."""
    has_legs = has_several_tvms(old.cases) or has_several_tvms(new.cases)
    found: dict[str, list[list[str]]] = defaultdict(list)
    for title, entries in _graph_changes(old, new).items():
        found[title] += entries
    unchecked = {(case.model, case.tvm) for case in unchecked_models(new)}
    old, new = (msgspec.structs.replace(each, cases=own_cases(each)) for each in (old, new))
    history = History(_listings(old), _listings(new))
    for before, after in _pairs(old, new, history):
        is_unchecked = after and (after.model, after.tvm) in unchecked
        has_left_sight = is_unchecked and before and before.status.is_fault
        if kind := _LOST if has_left_sight else _heading(before, after):
            found[kind].append(_describe(before, after, history, has_legs))
    lines = []
    for heading in filter(found.get, _HEADINGS):
        lines += ["", f"{heading} ({len(found[heading])})"]
        lines += [f"  {line}" for entry in found[heading] for line in entry]
    lines = library_changes(old.environment, new.environment) + (lines or ["No case changed."])
    is_bad = any(map(found.get, (REGRESSIONS, _NEW, _LOST)))
    return "\n".join(map(printable, lines)).strip("\n"), is_bad


def _graph_changes(old: Report, new: Report) -> dict[str, list[list[str]]]:
    """By heading. A killed run's journal has its failing graphs, but no count of the others."""
    had_graphs, has_graphs = (
        bool(each.generated) or any(is_generated(case.model) for case in each.cases)
        for each in (old, new)
    )
    renamed = _renamed_causes(old, new)
    news = _only_in(new, old, {now for _, now in renamed})
    changes = {REGRESSIONS if had_graphs else _NEW: list(map(_describe_cause, news))}
    if has_graphs:
        unmet = _only_in(old, new, {was for was, _ in renamed})
        changes[_UNMET] = list(map(_describe_cause, unmet))
    was, now = (each.generated.graphs if each.generated else 0 for each in (old, new))
    has_stopped = not all(run.complete for run in new.runs)
    if now < was and (has_stopped or not now):
        changes[_LOST] = [[f"{count(was, 'generated graph')} → {now:,} known to have finished"]]
    return changes


def _renamed_causes(old: Report, new: Report) -> set[tuple[str, str]]:
    """Each cause of the old generated graphs that the new ones meet, with its id there."""
    before, after = ([c for c in each.cases if is_generated(c.model)] for each in (old, new))
    faults = [fault for case in before for fault in case.findings]
    known = KnownCauses(also=list({f.cause for f in faults if f.cause}), ways=ways_of(faults))
    return {
        (was, fault.cause)
        for case in after
        for fault in case.findings
        for was in known.causes_of(fault, case.findings)
        if fault.cause
    }


def _only_in(report: Report, other: Report, shared: set[str]) -> list[Cause]:
    """Generated graphs compare by cause, since another seed gives other graphs."""
    theirs = [cause.example for cause in generated_causes(other)]
    keys, outlines = {*map(cause_key, theirs), *shared}, set(map(_outline, theirs))
    releases = {case.tvm for case in theirs}
    with_ways = ways_of(fault for case in report.cases for fault in case.findings)
    is_comparable = any(fault.way for case in theirs for fault in case.findings)
    return [
        cause
        for cause in generated_causes(report)
        if cause_key(cause.example) not in keys
        and (
            cause.example.tvm in releases
            or (is_comparable and cause.example.cause in with_ways)
            or _outline(cause.example) not in outlines
        )
    ]


def _outline(fault: Result | Fault) -> object:
    """What must do between releases of TVM, for a fault without a way."""
    return fault.status, fault.culprit and fault.culprit.op


def _describe_cause(cause: Cause) -> list[str]:
    case = cause.example
    reach = f"{count(cause.models, 'generated graph')}, such as {case.id}"
    return [f"{case.cause or case.status} in {reach}", f"    {case.message.partition(chr(10))[0]}"]


def _heading(before: Result | None, after: Result | None) -> str | None:
    if after and after.failed_attempts and after.status is Status.PASSED:
        return FLAKY
    if before is None:
        return _NEW if after and after.status.is_red else None
    if before.status is Status.SLOWER:  # its results were right
        if after and after.status is Status.SLOWER:
            return None
        before = msgspec.structs.replace(before, status=Status.PASSED)
    if after and after.status is Status.PASSED and _retiming(before, after):
        return _RETIMED
    if after is None or after.status.is_skip:
        return _LOST if before.status.is_green else None
    if after.status is Status.COMPILED:
        if before.status.is_red:
            return None if before.status.needs_a_run(before.stage) else _UNRUN
        return _LOST if before.status is Status.PASSED else None
    if before.status is Status.COMPILED and after.status.needs_a_run(after.stage):
        return _NEW if after.status.is_red else None
    if not before.status.is_red:
        return REGRESSIONS if after.status.is_red else None
    if after.status is Status.PASSED:
        return "Fixes"
    known = _known(before, after)
    if not known.has_all(after) or _worsening(before, after):
        return "Changed failures"
    return "Fixes" if known.mended_in(after) else None


def _retiming(before: Result, after: Result) -> list[str]:
    if not (before.latency and after.latency and after.latency.workload):
        return []
    old, new = before.latency.timing, after.latency.timing
    is_news = compare(old, new, Case.slowdown)[0] in ("slower", "faster")
    return [describe_change(old, new)] if is_news and after.status is Status.PASSED else []


def _known(before: Result, after: Result) -> Known:
    lead, *others = faults = faults_of(before)
    ways = ways_of(faults)

    def is_loose(fault: Fault) -> bool:
        return before.tvm != after.tvm and not fault.way

    def causes_now(fault: Fault) -> list[str]:
        alike = [each.cause for each in after.findings if _outline(each) == _outline(fault)]
        return list(filter(None, alike if alike and is_loose(fault) else [fault.cause]))

    if before.searched == "first":
        return Known(before.status, None if is_loose(lead) else before.cause, ways=ways)
    first = causes_now(lead)
    also = first[1:] + [cause for each in others for cause in causes_now(each)]
    run_only = frozenset(f.cause for f in faults if f.cause and f.status.needs_a_run(f.stage))
    return Known(before.status, first[0] if first else None, also, ways=ways, run_only=run_only)


def _worsening(before: Result, after: Result) -> list[str]:
    return worsening(error_of(before.differences), error_of(after.differences))


def _pairs(old: Report, new: Report, history: History) -> Iterator[Pair]:
    """Each case with the one that it continues. Merged matrices pair release by release."""
    before, after = _by_id(old), _by_id(new)
    continued = set()
    for case_id, now in sorted(after.items()):
        old_ids = [each for each in history.old_ids(case_id) if each in before]
        continued.update(old_ids)
        # Of several cases that a broken file has ended, a pass counts.
        cases = sorted((c for i in old_ids for c in before[i]), key=lambda c: c.status == "passed")
        olds, news = ({release_of(case.tvm): case for case in side} for side in (cases, now))
        if len(olds) == len(news) == 1:
            yield cases[-1], now[0]
        else:
            yield from ((olds.get(release), news.get(release)) for release in sorted(olds | news))
    for case_id in sorted(before.keys() - continued):
        yield from ((case, None) for case in before[case_id])


def _by_id(report: Report) -> dict[str, list[Result]]:
    cases = defaultdict(list)
    for case in report.cases:
        cases[case.id].append(case)
    return cases


def _listings(report: Report) -> dict[str, Listing]:
    models: dict[str, Listing] = {}
    for case in {case.id: case for case in report.cases}.values():
        path, _, name = case.id.partition("::")
        if path == case.model:  # not a case in a test of the user's
            model = models.setdefault(path, Listing())
            model.names.append(name)
            model.sha256 = model.sha256 or case.model_sha256
    return models


def _describe(
    before: Result | None, after: Result | None, history: History, has_legs: bool
) -> list[str]:
    case = after or before
    assert case
    was, now = before.status if before else "absent", after.status if after else "gone"
    leg = f" on TVM {case.tvm}" if has_legs else ""
    lines = [f"{case.id}{leg}: {was} → {now}"]
    if after and after.message:
        lines.append(f"    {after.message.splitlines()[0]}")
    if after:
        lines += [f"    {attempt}" for attempt in after.failed_attempts]
    if before and after:
        known = _known(before, after)
        behind = [each for each in after.findings[1:] if not known.has(each, after.findings)]
        lines += [f"    behind it: {each.cause or each.status}: {each.message}" for each in behind]
        lines += [f"    mended: {cause}" for cause in known.mended_in(after)]
        moved = model_changes(history, before.model_sha256, before.model_inputs, after)
        lines += [f"    {change}" for change in _worsening(before, after) + moved]
        lines += [f"    {change}" for change in _retiming(before, after)]
    return lines
