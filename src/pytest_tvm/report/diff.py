"""What changed between two runs."""

from collections import defaultdict

from pytest_tvm.core.releases import release_of
from pytest_tvm.core.result import Report, Result, Status, fails_alike
from pytest_tvm.core.text import printable
from pytest_tvm.report.changes import library_changes, model_change
from pytest_tvm.report.news import has_several_tvms

REGRESSIONS = "Regressions"
_HEADINGS = (REGRESSIONS, "New cases that fail", "Changed failures", "Lost coverage", "Fixes")
Pair = tuple[Result | None, Result | None]


def diff_reports(old: Report, new: Report) -> tuple[str, bool]:
    """The changes as text, and whether one of them is a regression."""
    has_legs = has_several_tvms(old.cases) or has_several_tvms(new.cases)
    found: dict[str | None, list[Pair]] = defaultdict(list)
    for pair in _pairs(old, new):
        found[_heading(*pair)].append(pair)
    lines = []
    for heading in filter(found.get, _HEADINGS):
        lines += ["", f"{heading} ({len(found[heading])})"]
        lines += [f"  {line}" for pair in found[heading] for line in _describe(*pair, has_legs)]
    lines = library_changes(old.environment, new.environment) + (lines or ["No case changed."])
    return "\n".join(map(printable, lines)).strip("\n"), REGRESSIONS in found


def _heading(before: Result | None, after: Result | None) -> str | None:
    if before is None:
        return "New cases that fail" if after and after.status.is_red else None
    if after is None or after.status.is_skip:
        return "Lost coverage" if before.status is Status.PASSED else None
    if not before.status.is_red:
        return REGRESSIONS if after.status.is_red else None
    if after.status is Status.PASSED:
        return "Fixes"
    return "Changed failures" if _fails_differently(before, after) else None


def _fails_differently(before: Result, after: Result) -> bool:
    # TVM rewords its errors between releases, so causes compare within one release only.
    cause = before.cause if before.tvm == after.tvm else None
    return not fails_alike(before.status, cause, after.status, after.cause)


def _pairs(old: Report, new: Report) -> list[Pair]:
    """By id. In a merged matrix, where an id comes once for each TVM, by TVM version too."""
    sides: dict[str, tuple[list[Result], list[Result]]] = defaultdict(lambda: ([], []))
    for side, report in enumerate((old, new)):
        for case in report.cases:
            sides[case.id][side].append(case)
    pairs: list[Pair] = []
    for _, (before, after) in sorted(sides.items()):
        if len(before) <= 1 and len(after) <= 1:
            pairs.append((next(iter(before), None), next(iter(after), None)))
            continue
        was, now = ({release_of(case.tvm): case for case in side} for side in (before, after))
        pairs += [(was.get(release), now.get(release)) for release in sorted(was | now)]
    return pairs


def _describe(before: Result | None, after: Result | None, has_legs: bool) -> list[str]:
    case = after or before
    assert case
    was, now = before.status if before else "absent", after.status if after else "gone"
    leg = f" on TVM {case.tvm}" if has_legs else ""
    lines = [f"{case.id}{leg}: {was} → {now}"]
    if after and after.message:
        lines.append(f"    {after.message.splitlines()[0]}")
    if before and after:
        old, new = ((each.model_sha256, each.model_inputs) for each in (before, after))
        lines += [f"    {change}" for change in model_change(*old, *new)]
    return lines
