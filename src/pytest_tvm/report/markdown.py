"""summary.md, for a GitHub job summary.

Text from a report appears only in code spans, and never in a table, where a pipe would end one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

from pytest_tvm.core.result import Report, Result
from pytest_tvm.core.text import count, markdown_code, shorten
from pytest_tvm.report import latency, news
from pytest_tvm.report.causes import (
    Cause,
    MissingOperator,
    culprit_operators,
    group_by_cause,
    rank_missing_operators,
)
from pytest_tvm.report.coverage import unchecked_models
from pytest_tvm.report.generated import extent, own_cases
from pytest_tvm.report.provenance import describe_runs
from pytest_tvm.report.standing import ModelVerdict, Standing, standings, workaround_hint

#: GitHub drops a summary over 1 MiB. There are fourteen lists at most, and each gets its own share,
#: so that a flood of one kind of news cannot push out another.
LIST_BYTES = 70_000
#: A comparison of two builds is posted on a pull request, where the limit is 65,536 characters.
COMMENT_LIST_BYTES = 5_000
MOST_ENTRIES = 100
MOST_TIMED = 15
MOST_EXAMPLES = 5
LONGEST_TEXT = 300
SIGNS: dict[news.Tone, str] = {"bad": "❌", "warn": "⚠️", "good": "✅"}

T = TypeVar("T")


def render_summary(report: Report, gaps: Sequence[str] = ()) -> str:
    headline = news.headline(report, gaps)
    with_tvm = news.has_several_tvms(report.cases)
    blocks = [f"## {SIGNS[headline.tone]} pytest-tvm: {headline.text}"]
    if warning := news.interruption(report, [_code(gap) for gap in gaps]):
        blocks.append(f"> **Incomplete.** {warning}")
    blocks += [_totals(report), describe_runs(report.runs, _code)]
    blocks += [f"{text}." for text in news.shared_builds(report)]
    for text, has_fired in news.pipeline_effects(report)[:MOST_EXAMPLES]:
        blocks.append(_code(text) if has_fired else f"> **Warning:** {_code(text)}")

    is_comment = report.against is not None
    room = COMMENT_LIST_BYTES if is_comment else LIST_BYTES
    listing = functools.partial(_list, room=room)
    for topic in news.gather_news(report.cases):
        blocks.append(f"### {topic.title} ({topic.cases:,})")
        blocks.append(listing(topic.stories, lambda story: _story(story, with_tvm), "group"))
    if report.gone:
        blocks.append(f"### {news.GONE_TITLE} ({len(report.gone):,})")
        gone = [f"- {_code(each)}: {news.why_gone(report, each)}" for each in report.gone]
        blocks.append(listing(gone, str, "case"))
    if unchecked := unchecked_models(report):
        blocks.append(f"### Models with no checked case ({len(unchecked):,})")
        blocks.append(listing(unchecked, lambda c: f"- {_code(c.model)} is {_outcome(c)}", "model"))
    if not is_comment:
        blocks += filter(None, [*_models(standings(own_cases(report))), workaround_hint(report)])
    blocks += [f"> **Warning:** {_code(gap)}" for gap in latency.gaps(report.cases)[:MOST_EXAMPLES]]
    if plots := latency.build_plots(report.cases):
        means = [f"- {_code(each)}" for each in latency.overview(plots)[:MOST_EXAMPLES]]
        timed = listing(latency.ranked_lines(plots), _timed, "case", MOST_TIMED)
        blocks += ["### Latency", "\n".join(means), _folded("By model", timed)]
    known = group_by_cause(case for case in report.cases if case.baseline == "known")
    if known:
        title = f"Known failures: {count(len(known), 'cause')}"
        blocks.append(_folded(title, listing(known, _known_cause, "cause")))
    if not is_comment and (operators := rank_missing_operators(report.cases)):
        blocks.append("### Unsupported operators, by the models they block")
        blocks.append(listing(operators, _operator, "operator"))
    if not is_comment and (graphs := report.generated):
        tried = ", ".join(f"{_code(op)} {number:,}" for op, number in graphs.operators.items())
        blocks += ["### Operators tried, and in how many generated graphs", tried]
    if libraries := list(report.environment.items()):
        versions = listing(libraries, lambda pair: f"- {_code(' '.join(pair))}", "version")
        blocks.append(_folded("Versions", versions))
    blocks.append("`report.html` in the results folder has every case, with graphs, logs and IR.")
    return "\n\n".join(blocks) + "\n"


def _totals(report: Report) -> str:
    cases = report.cases
    text = extent(report)
    if tally := news.tally(report):
        text += ": " + ", ".join(f"{number:,} {status}" for status, number in tally.items())
    if cached := sum(case.cached for case in cases):
        text += f" ({cached:,} cached)"
    if report.generated and report.generated.left_out:
        text += f". There was no time for {count(report.generated.left_out, 'more case')}"
    return text + "."


def _story(story: news.Story, with_tvm: bool) -> str:
    case = story.example
    label = "" if case.other_build else "moved: "
    details = [label + _code(line) for line in case.moved[:MOST_EXAMPLES]]
    if len(case.moved) > MOST_EXAMPLES:
        details.append(f"{count(len(case.moved) - MOST_EXAMPLES, 'more change')} left out")
    details += [
        _code(each.id) + (f" on TVM {_code(each.tvm)}" if with_tvm else "")
        for each in story.cases[:MOST_EXAMPLES]
    ]
    if len(story.cases) > MOST_EXAMPLES:
        details.append(f"{count(len(story.cases) - MOST_EXAMPLES, 'more case')} left out")
    details += map(_code, case.failed_attempts[:MOST_EXAMPLES])
    if case.reproducer:
        details.append(f"reproducer: {_code(case.reproducer)}")
    # A command that is cut short would run something else.
    if case.status.is_red and 0 < len(case.rerun) <= LONGEST_TEXT:
        details.append(f"rerun: {_code(case.rerun)}")
    mended = news.mended_outcome(case)
    title = f"{_code(mended)} is mended" if mended else _outcome(case, story.cases)
    return "\n  - ".join([f"- {title}", *details])


def _models(models: list[Standing]) -> list[str]:
    """Which of them run, run after a rewrite, and are blocked."""
    rewritten = [each for each in models if each.workarounds]
    verb = "Compile" if all(each.only_compiles for each in rewritten) else "Run"
    groups = {
        "Run as they are": [each for each in models if each.runs and not each.workarounds],
        f"{verb} after a rewrite": rewritten,
        "Blocked": [each for each in models if each.is_blocked],
    }
    blocks = [
        _folded(f"{title} ({len(group):,})", _list(group, _model, "model", room=LIST_BYTES))
        for title, group in groups.items()
        if group
    ]
    return ["### Models", *blocks] if blocks else []


def _model(standing: Standing) -> str:
    line = f"- {_code(standing.model)}"
    if standing.is_blocked:
        names = ((each.culprit and each.culprit.op) or each.status for each in standing.faults)
        line += f", by {_examples(list(dict.fromkeys(names)))}"
        line += " (some of its cases pass)" * (standing.verdict is ModelVerdict.PARTLY_FAILING)
    # A command that is cut short would run something else.
    ways = (
        each.command if 0 < len(each.command) <= LONGEST_TEXT else each.how or each.name
        for each in standing.workarounds[:MOST_EXAMPLES]
    )
    return "\n  - ".join([line, *map(_code, dict.fromkeys(ways))])


def _examples(names: Sequence[str]) -> str:
    rest = f" and {len(names) - MOST_EXAMPLES:,} more" if names[MOST_EXAMPLES:] else ""
    return ", ".join(map(_code, names[:MOST_EXAMPLES])) + rest


def _timed(line: tuple[str, str]) -> str:
    return "- " + ": ".join(map(_code, line))


def _known_cause(cause: Cause) -> str:
    reach = f"{count(len(cause.cases), 'case')} of {count(cause.models, 'model')}"
    return (
        f"- {_outcome(cause.example, cause.cases)} ({reach}, such as {_code(cause.example.model)})"
    )


def _outcome(case: Result, alike: Sequence[Result] = ()) -> str:
    """`alike` are all the cases that it stands for."""
    text = f"**{case.status}**"
    if ops := culprit_operators(alike or [case]):
        text += f" in {_examples(ops)}"
    if case.culprit and case.culprit.pass_name:
        text += f" at pass {_code(case.culprit.pass_name)}"
    return f"{text}: {_code(case.message)}" if case.message else text


def _operator(operator: MissingOperator) -> str:
    examples = _examples(operator.models)
    return f"- {_code(operator.op)} blocks {count(len(operator.models), 'model')}: {examples}"


def _list(
    items: Sequence[T],
    describe: Callable[[T], str],
    noun: str,
    most: int = MOST_ENTRIES,
    *,
    room: int,
) -> str:
    entries: list[str] = []
    for entry in map(describe, items[:most]):
        room -= len(entry.encode()) + 1
        if room < 0:
            break
        entries.append(entry)
    if left_out := len(items) - len(entries):
        entries.append(f"- *{count(left_out, f'more {noun}')} left out: see `report.html`.*")
    return "\n".join(entries)


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _code(text: str) -> str:
    # Markdown has no empty code span.
    return markdown_code(shorten(text, LONGEST_TEXT) or " ")
