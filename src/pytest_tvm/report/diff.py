"""What changed between two runs."""

from collections import defaultdict
from dataclasses import dataclass, field

from pytest_tvm.core.releases import release_of
from pytest_tvm.core.result import Report, Result, Status, fails_alike
from pytest_tvm.core.text import printable
from pytest_tvm.report.changes import library_changes, model_change
from pytest_tvm.report.news import has_several_tvms

_HEADINGS = {
    "regressions": "Regressions",
    "new_failures": "New cases that fail",
    "changed": "Changed failures",
    "lost": "Lost coverage",
    "fixes": "Fixes",
}
Pair = tuple[Result | None, Result | None]


@dataclass
class Diff:
    libraries: list[str]
    #: Whether an id alone does not say which case is meant.
    has_legs: bool = False
    regressions: list[Pair] = field(default_factory=list)
    new_failures: list[Pair] = field(default_factory=list)
    changed: list[Pair] = field(default_factory=list)
    lost: list[Pair] = field(default_factory=list)
    fixes: list[Pair] = field(default_factory=list)


def diff_reports(old: Report, new: Report) -> Diff:
    diff = Diff(library_changes(old.environment, new.environment))
    diff.has_legs = has_several_tvms(old.cases) or has_several_tvms(new.cases)
    for before, after in _pairs(old, new):
        was, now = before.status if before else None, after.status if after else None
        if now and now.is_red:
            if was is None:
                diff.new_failures.append((before, after))
            elif not was.is_red:
                diff.regressions.append((before, after))
            elif before and after and _fails_differently(before, after):
                diff.changed.append((before, after))
        elif now is Status.PASSED and was and was.is_red:
            diff.fixes.append((before, after))
        elif now is not Status.PASSED and was is Status.PASSED:
            diff.lost.append((before, after))
    return diff


def render_diff(diff: Diff) -> str:
    lines = list(diff.libraries)
    for name, heading in _HEADINGS.items():
        if pairs := getattr(diff, name):
            lines += ["", f"{heading} ({len(pairs)})"]
            for before, after in pairs:
                lines += [f"  {line}" for line in _describe(before, after, diff.has_legs)]
    if len(lines) == len(diff.libraries):
        lines.append("No case changed.")
    return "\n".join(map(printable, lines)).strip("\n")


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
