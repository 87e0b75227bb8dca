"""What in a report deserves attention, and the sentence that sums it up."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_tvm.core.result import Report, Result, Status
from pytest_tvm.core.text import count
from pytest_tvm.report.causes import best_example, cause_key, count_models, each_fault, precedence
from pytest_tvm.report.coverage import unchecked_models
from pytest_tvm.report.generated import count_causes, generated_causes, own_cases

Kind = Literal["new", "changed", "failing", "lost", "fixed", "mended", "flaky"]
Tone = Literal["bad", "warn", "good"]

FLAKY = "Failed, then passed when run again"
TITLES: dict[Kind, str] = {
    "new": "New failures",
    "changed": "Failing in a different way",
    "failing": "Failures",
    "fixed": "Fixed",
    "mended": "Still failing, but with fewer faults",
    "lost": "Lost coverage: passed before, skipped now",
    "flaky": FLAKY,
}
_TITLES_AGAINST: dict[Kind, str] = {
    "new": "Broke: the other build does not fail",
    "changed": "Broke: the other build fails, but lacks this fault",
    "fixed": "Fixed: only the other build fails",
    "lost": "Lost coverage: passes on the other build, skipped here",
}
GONE_TITLE = "Lost coverage: passed before, gone now"
_MOST_GAPS = 10


@dataclass(frozen=True)
class Story:
    """Cases with one cause, for which the same things moved since the baseline."""

    cases: list[Result]
    example: Result
    models: int


@dataclass(frozen=True)
class Topic:
    kind: Kind
    title: str
    stories: list[Story]
    cases: int


@dataclass(frozen=True)
class Headline:
    text: str
    tone: Tone


def news_kind(case: Result) -> Kind | None:
    if case.failed_attempts and case.status is Status.PASSED:
        return "flaky"
    if case.baseline is None:
        return "failing" if case.status.is_red else None
    if case.baseline == "known":
        return "mended" if case.mended else None
    if case.baseline == "changed" and case.status.is_skip:
        return "lost"
    return case.baseline


def mended_outcome(case: Result) -> str | None:
    """How the other build fails on a case that only this one passes."""
    return case.other_build.outcome if case.other_build and case.baseline == "fixed" else None


def gather_news(cases: Sequence[Result]) -> list[Topic]:
    titles = TITLES | (_TITLES_AGAINST if any(case.other_build for case in cases) else {})
    groups: dict[Kind, dict[Hashable, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        if kind := news_kind(case):
            # Whatever each case gave before, one change is one story.
            changes = [line for line in case.moved if line != case.was]
            changes += filter(None, [mended_outcome(case)])
            faults = each_fault(case)
            for each in [each for each in faults if each.baseline != "known"] or faults[:1]:
                groups[kind][cause_key(each), *changes, *case.failed_attempts].append(each)
    return [
        _topic(kind, titles[kind], [*groups[kind].values()]) for kind in titles if kind in groups
    ]


def headline(report: Report, gaps: Sequence[str] = ()) -> Headline:
    if report.against is not None:
        return _headline_against(report, gaps)
    kinds = Counter(map(news_kind, own_cases(report)))
    found = [cause for cause in generated_causes(report) if not cause.is_known]
    noun = "new cause" if any(cause.example.baseline for cause in found) else "cause"
    lost = kinds["lost"] + len(report.gone)
    phrases = [
        (kinds["new"], count(kinds["new"], "new failure")),
        (kinds["changed"], count(kinds["changed"], "changed failure")),
        (kinds["failing"], count(kinds["failing"], "failure")),
        (len(found), f"{count_causes(found, noun)} in generated graphs"),
        (kinds["fixed"], f"{kinds['fixed']:,} fixed"),
        (kinds["mended"], f"{kinds['mended']:,} with fewer faults"),
        (kinds["flaky"], f"{kinds['flaky']:,} passed only when run again"),
        (lost, f"{count(lost, 'case')} no longer checked"),
    ]
    text = ", ".join(phrase for number, phrase in phrases if number)
    unchecked = unchecked_models(report)
    gap = _not_checked(report, len(unchecked))
    if found or kinds["new"] or kinds["changed"] or kinds["failing"]:
        return Headline(text + gap, "bad")

    known = sum(case.baseline == "known" for case in report.cases)
    counts = tally(report)
    if not (text or known or any(status.is_green for status in counts)):
        return Headline(f"Every case was skipped{gap}" if report.cases else "No case ran", "warn")
    if not text:
        calm = "Nothing that was checked failed" if unchecked else "No failures"
        text = f"No news: {count(known, 'known failure')}" if known else calm
    if compiled := counts.get(Status.COMPILED):
        text += f"; {count(compiled, 'case')} compiled but did not run"
    is_doubtful = lost or unchecked or kinds["flaky"] or interruption(report, gaps)
    return Headline(text + gap, "warn" if is_doubtful else "good")


def _headline_against(report: Report, gaps: Sequence[str]) -> Headline:
    topics = {topic.kind: topic for topic in gather_news(report.cases)}
    broken = [topics[kind] for kind in ("new", "changed") if kind in topics]
    causes = {cause_key(story.example) for topic in broken for story in topic.stories}
    parts = ["No regression"]
    if broken:
        cases = count(sum(topic.cases for topic in broken), "case")
        parts = [f"{count(len(causes), 'regression')} in {cases}"]
    parts[0] += f" against TVM {report.against}"
    kinds = Counter(map(news_kind, report.cases))
    figures = {
        "fixed": kinds["fixed"],
        "with other errors": kinds["failing"],
        "no longer checked": kinds["lost"],
        "known to fail": sum(case.baseline == "known" for case in report.cases),
        "unchanged": tally(report).get(Status.UNCHANGED, 0),
    }
    parts += [f"{count(number, 'case')} {words}" for words, number in figures.items() if number]
    unchecked = unchecked_models(report)
    tone: Tone = "warn" if kinds["lost"] or unchecked or interruption(report, gaps) else "good"
    text = "; ".join(parts) + _not_checked(report, len(unchecked))
    return Headline(text, "bad" if broken or kinds["failing"] else tone)


def _not_checked(report: Report, models: int) -> str:
    """The end of the headline. Cases that passed in the baseline have a phrase of their own."""
    skipped = sum(case.status.is_skip and news_kind(case) != "lost" for case in report.cases)
    text = f"; {count(skipped, 'case')} not checked" if skipped else ""
    if hiding := sum(c.baseline == "known" and c.searched == "some" for c in own_cases(report)):
        text += f"; {count(hiding, 'known failure')} not searched to the end"
    return text + (f"; {count(models, 'model')} with no checked case" if models else "")


def why_gone(report: Report, case_id: str) -> str:
    if case_id.partition("::")[0] in report.deleted:
        return "its model's file is gone"
    return "the zoo no longer has this case"


def interruption(report: Report, gaps: Sequence[str] = ()) -> str:
    """A warning that cases are missing, or nothing."""
    stopped = sum(not run.complete for run in report.runs)
    missing = list(gaps[:_MOST_GAPS])
    if len(gaps) > _MOST_GAPS:
        missing.append(f"{count(len(gaps) - _MOST_GAPS, 'more gap')} left out.")
    if not stopped:
        return " ".join(missing)
    which = "The run"
    if len(report.runs) > 1:
        which = f"{stopped:,} of {len(report.runs):,} merged runs"
    return " ".join([f"{which} stopped early. Only the cases that finished are here.", *missing])


def pipeline_effects(report: Report) -> list[tuple[str, bool]]:
    """Sentences on what the user's pipelines and the passes changed, and whether they did."""
    changes: dict[str, list[bool]] = defaultdict(list)
    if graphs := report.generated:
        for has_changed, counts in ((True, graphs.changed_by), (False, graphs.unchanged_by)):
            for name, number in counts.items():
                changes[name] += [has_changed] * number
    for case in report.cases:
        if case.pipeline_changed is not None:
            changes[case.pipeline].append(case.pipeline_changed)
    return _pass_effects(report) + [
        (
            f"pipeline {name} changed the module in {sum(each)} of {count(len(each), 'case')}"
            + ("" if any(each) else ", so they say nothing about it"),
            any(each),
        )
        for name, each in changes.items()
    ]


def _pass_effects(report: Report) -> list[tuple[str, bool]]:
    """A pass that raises changes nothing, and has been tested all the same."""
    passes, effects = report.passes, []
    faulty = {f.culprit.pass_name for case in report.cases for f in case.findings if f.culprit}
    if fired := [f"{n} {it.changed:,} of {it.ran:,}" for n, it in passes.items() if it.changed]:
        effects.append((f"runs in which a pass changed the module: {', '.join(fired)}", True))
    unfired = [name for name, it in passes.items() if not (it.changed or name in faulty)]
    if idle := [f"{name} ({count(passes[name].ran, 'run')})" for name in unfired]:
        effects.append((f"never changed a module, and so went untested: {', '.join(idle)}", False))
    return effects


def shared_builds(report: Report) -> list[str]:
    """A sentence on the cases that TVM imported to another opset's module, if there are any."""
    opsets = defaultdict(set)
    for case in report.cases:
        opsets[case.model].add(case.opset)
    shared = sum(case.shared_build and len(opsets[case.model]) > 1 for case in report.cases)
    text = f"{count(shared, 'case')} shared the build of another opset, and tested only the import"
    return [text] * bool(shared)


def tally(report: Report) -> dict[Status, int]:
    counts = Counter(case.status for case in report.cases)
    if graphs := report.generated:
        counts.update({Status.PASSED: graphs.passed, Status.COMPILED: graphs.compiled})
        counts.update({Status.UNCHANGED: graphs.unchanged})
    return {status: counts[status] for status in Status if counts[status]}


def has_several_tvms(cases: Iterable[Result]) -> bool:
    return len({case.tvm for case in cases if case.tvm}) > 1


def _topic(kind: Kind, title: str, groups: list[list[Result]]) -> Topic:
    stories = [Story(group, best_example(group), count_models(group)) for group in groups]
    stories.sort(
        key=lambda story: (
            precedence(story.cases),
            -story.models,
            -len(story.cases),
            story.example.id,
        )
    )
    return Topic(kind, title, stories, len({(c.id, c.tvm) for group in groups for c in group}))
