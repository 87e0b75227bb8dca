"""The text of a failure, and the table that closes a run."""

from pathlib import PurePath

from pytest_tvm.core.result import Fault, Report, Result, Status, obstacles_of
from pytest_tvm.core.text import count, printable, printable_lines, quoted, shorten
from pytest_tvm.report import latency
from pytest_tvm.report.causes import Cause, cause_key
from pytest_tvm.report.generated import count_causes, generated_causes, own_cases
from pytest_tvm.report.news import (
    Story,
    gather_news,
    headline,
    mended_outcome,
    pipeline_effects,
    shared_builds,
    tally,
    why_gone,
)
from pytest_tvm.report.standing import count_verdicts, standings

_LABEL_WIDTH = 14
_LISTED = 15
_LISTED_CAUSES, _LISTED_OPERATORS = 100, 6
#: Beyond this a result is plainly wrong, and no tolerance is the answer.
_MOST_SUGGESTED_TOLERANCE = 0.01
_SHOWS_LOG = (Status.CRASH, Status.TIMEOUT, Status.OUT_OF_MEMORY, Status.PLUGIN_ERROR)


def one_line(result: Result) -> str:
    joint = " in " if result.differences else ": "
    return printable_lines(f"{result.status}{joint}{result.message}")


def failure_text(result: Result, out: PurePath) -> str:
    """`out` is the results folder as the user would type it."""
    rows = [("worst", line) for each in result.differences[:1] for line in each.worst_lines[:3]]
    error = next((each.error for each in result.differences[:1]), None)
    if error and error <= _MOST_SUGGESTED_TOLERANCE:
        rows.append(("", f"--tvm-tolerance={error:g} would pass this output"))
    rows += [("culprit", _culprit(result)), ("shapes", _shapes(result))]
    places = [place for fault in result.findings[:1] for place in fault.source[:1]]
    rows += [("in TVM", f"{each.file}:{each.line}, {each.function}") for each in places]
    if result.latency:
        rows.append(("latency", latency.times_of(result.latency)))
        rows.append(("kernels", latency.kernels_of(result.latency)))
    if result.baseline:
        label = "against" if result.other_build else "baseline"
        rows += [(label, result.baseline), *(("", line) for line in result.moved)]
    rows += [("note", note) for note in result.notes]
    rows += _reproducer(result, out)
    rows += [("IR", f"{(out / result.ir).as_posix()}/")] if result.ir else []
    rows += _remedies(result)
    if result.status in _SHOWS_LOG:
        rows.append(("traceback" if result.status.is_error else "stderr", result.log))
    rows.append(("rerun", result.rerun))
    lines, last_label = [*_faults(result, out), one_line(result)], ""
    for label, text in rows:
        for line in printable_lines(text).splitlines():
            prefix = f"{label}:" if label and label != last_label else ""
            lines.append(f"{prefix:<{_LABEL_WIDTH}}{line}")
            last_label = label
    return "\n".join(lines)


def _faults(result: Result, out: PurePath) -> list[str]:
    """A line for each, if there is more to say than the first one's details."""
    faults = result.findings
    if sum(fault.count for fault in faults) < 2:
        return []
    rest = {"all": _the_rest(result), "some": "there may be more behind them"}
    lines = ["; ".join(filter(None, [count(len(faults), "fault"), rest.get(result.searched)]))]
    for number, fault in enumerate(faults, 1):
        parts = [
            _culprit(fault),
            f"in {fault.count:,} nodes" if fault.count > 1 else "",
            fault.baseline,
        ]
        lines.append(f"{number}. {fault.status:<15}{'   '.join(filter(None, parts))}".rstrip())
        worst = [line for each in fault.differences[:1] for line in each.worst_lines[:3]]
        details = [shorten(fault.message, 160), *worst, *fault.notes] if number > 1 else []
        lines += [
            f"   {text}" for text in (*details, *(t for _, t in _reproducer(fault, out))) if text
        ]
    return [*map(printable, lines), "", "The first in full:"]


def _the_rest(result: Result) -> str:
    if result.device == "none":
        return "the rest compiles"
    if not result.checked:
        return "no other node was left to compare"
    share = f"{int(100 * result.checked)}%" if result.checked >= 0.01 else "under 1%"
    return f"the rest is right ({share} of the nodes were compared)"


def closing_lines(report: Report) -> list[tuple[str, dict[str, bool]]]:
    """Each line with its colour, as pytest's terminal writer takes it."""
    lines = _against(report) if report.against is not None else _generated(report)
    for status, number in tally(report).items():
        cases = [case for case in report.cases if case.status is status]
        counts = {
            "known": sum(case.baseline == "known" for case in cases),
            "cached": sum(case.cached for case in cases),
            "with notes": sum(bool(case.notes) for case in cases) * (status is Status.PASSED),
        }
        details = [f"{amount:,} {word}" for word, amount in counts.items() if amount]
        if status.is_fault and status is not Status.SLOWER:
            details.insert(0, count(len(set(map(cause_key, cases))), "cause"))
        is_news = status.is_red and counts["known"] < number
        colour = "green" if status is Status.PASSED else "red" if is_news else "yellow"
        lines.append((f"{status:<15}{number:>6,}  {', '.join(details)}".rstrip(), {colour: True}))
    behind = {each.cause for case in report.cases for each in case.findings[1:]}
    if behind := behind - {case.cause for case in report.cases}:
        lines.append((f"behind those: {count(len(behind), 'more cause')}", {}))
    lines += [(text, {}) for text in shared_builds(report)]
    lines += _models(report) + _pipelines(report) + _latency(report.cases)
    news = _news(report) if report.against is None else []
    return lines + [(printable(line), {}) for line in news]


def _against(report: Report) -> list[tuple[str, dict[str, bool]]]:
    """What broke and what was mended, a line for each cause."""
    lines = []
    for topic in gather_news(report.cases):
        stories = [_story_line(story) for story in topic.stories[:_LISTED_CAUSES]]
        left = len(topic.stories) - len(stories)
        lines += [f"{topic.title}:", *stories, *[f"  and {left:,} more"] * bool(left)]
    if report.generated and report.generated.left_out:
        lines.append(f"--tvm-generate-seconds left out {count(report.generated.left_out, 'case')}")
    return [(headline(report).text, {"bold": True}), *((printable(n), {}) for n in [*lines, ""])]


def _story_line(story: Story) -> str:
    case = story.example
    name = mended_outcome(case) or case.cause or case.status
    return f"  {name:<42} {count(len(story.cases), 'case'):>9}, such as {case.id}"


def _generated(report: Report) -> list[tuple[str, dict[str, bool]]]:
    if not (graphs := report.generated):
        return []
    causes = generated_causes(report)
    news = [cause for cause in causes if not cause.is_known]
    title = f"{count(graphs.graphs, 'generated graph')}: {count_causes(causes)}"
    if len(news) < len(causes):
        title += f", {len(causes) - len(news):,} of them known"
    lines = [_cause_line(cause) for cause in news[:_LISTED_CAUSES]]
    if news[_LISTED_CAUSES:]:
        lines.append(f"  and {len(news) - _LISTED_CAUSES:,} more")
    tried = [f"{op} {number:,}" for op, number in graphs.operators.items()]
    if len(tried) > 2 * _LISTED_OPERATORS:
        tried[_LISTED_OPERATORS:-_LISTED_OPERATORS] = ["…"]
    lines.append(f"{count(len(graphs.operators), 'operator')} tried: {', '.join(tried)}")
    if graphs.left_out:
        lines.append(f"--tvm-generate-seconds left out {count(graphs.left_out, 'case')}")
    return [(title, {"bold": True}), *((printable(line), {}) for line in [*lines, ""])]


def _cause_line(cause: Cause) -> str:
    case = cause.example
    message = shorten(case.message.partition("\n")[0], 70)
    name, reach = case.cause or case.status, count(cause.models, "graph")
    return f"  {cause.gravity.value:<13}{name:<42} {reach:>10}  {message}"


def _models(report: Report) -> list[tuple[str, dict[str, bool]]]:
    """A known failure prints nothing else, so this is what tells of its workaround."""
    if not any(each.recorded for case in report.cases for each in case.remedies):
        return []
    counts = count_verdicts(standings(own_cases(report)))
    return [("models: " + ", ".join(f"{n:,} {verdict}" for verdict, n in counts.items()), {})]


def _pipelines(report: Report) -> list[tuple[str, dict[str, bool]]]:
    """A pass that never fires would make a green gate."""
    return [
        (printable(text if fired else f"warning: {text}"), {"yellow": not fired})
        for text, fired in pipeline_effects(report)
    ]


def _latency(cases: list[Result]) -> list[tuple[str, dict[str, bool]]]:
    plots = latency.build_plots(cases)
    timed = [f"  {case_id}: {text}" for case_id, text in latency.ranked_lines(plots)]
    more = [f"  and {len(timed) - _LISTED:,} more"] if len(timed) > _LISTED else []
    lines = ["", "latency:", *timed[:_LISTED], *more, *latency.overview(plots)] if plots else []
    warnings = [f"warning: {gap}" for gap in latency.gaps(cases)[:_LISTED]]
    return [(printable(line), {"yellow": line in warnings}) for line in lines + warnings]


def _news(report: Report) -> list[str]:
    if not report.gone and not any(case.baseline or case.failed_attempts for case in report.cases):
        has_skips = any(case.status.is_skip for case in report.cases)
        return ["", headline(report).text] if has_skips else []
    lines = [
        f"{topic.kind}: {case.id} ({'; '.join([case.status, *case.moved, *case.failed_attempts])})"
        for topic in gather_news(own_cases(report))
        for story in topic.stories
        for case in story.cases
    ]
    lines += [
        f"gone: {each} (it passed in the baseline; {why_gone(report, each)})"
        for each in report.gone
    ]
    more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    label = "baseline" if report.gone or any(case.baseline for case in report.cases) else "news"
    return ["", f"{label}: {headline(report).text}", *lines[:_LISTED], *more]


def _culprit(result: Result | Fault) -> str:
    culprit = result.culprit
    if culprit is None:
        return ""
    node = " ".join(filter(None, [culprit.op, culprit.node and quoted(culprit.node)]))
    after = "wrong after pass" if result.status is Status.MISMATCH else "in pass"
    step = (
        "in code generation" if culprit.pass_name == "codegen" else f"{after} {culprit.pass_name}"
    )
    return ", ".join(filter(None, [node, culprit.pass_name and step]))


def _shapes(result: Result) -> str:
    shapes = [
        f"{printable(name)}:{str(shape).replace(' ', '')}" for name, shape in result.shapes.items()
    ]
    return " ".join(shapes[:6] + ["…"] * (len(shapes) > 6))


def _reproducer(result: Result | Fault, out: PurePath) -> list[tuple[str, str]]:
    reduction = result.reduction
    if not result.reproducer or not reduction:
        return []
    size = count(reduction.nodes_before, "node")
    if reduction.nodes_after != reduction.nodes_before:
        size += f" → {reduction.nodes_after:,}"
    rows = [
        ("reproducer", f"{(out / result.reproducer).as_posix()}/   {size}, {reduction.verified}")
    ]
    if reduction.holds_weights:
        rows.append(("", "it holds your weights or inputs, which ISSUE.md leaves out"))
    return rows


def _remedies(result: Result) -> list[tuple[str, str]]:
    if remedy := result.workaround:
        return [("works with", remedy.how or remedy.name), ("save that", remedy.command)]
    tried = ", ".join(each.name for each in result.remedies if not each.obstacle)
    rows = [("works with", f"nothing tried helps ({tried})")] if tried else []
    return rows + [("not tried", line) for line in obstacles_of(result.remedies)]
