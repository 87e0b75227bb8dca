"""report.html: one file that needs no network."""

import base64
import functools
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.latency import figure
from pytest_tvm.core.result import Report, Result, Status
from pytest_tvm.core.text import count, printable, printable_lines, shorten
from pytest_tvm.report import latency, news
from pytest_tvm.report.causes import (
    cause_key,
    culprit_operators,
    each_fault,
    group_by_cause,
    rank_missing_operators,
)
from pytest_tvm.report.diagram import draw
from pytest_tvm.report.generated import extent, generated_causes, own_cases
from pytest_tvm.report.grid import build_grid
from pytest_tvm.report.provenance import describe_runs, earliest_start
from pytest_tvm.report.reproducer_files import ReproducerFiles
from pytest_tvm.report.standing import ModelVerdict, count_verdicts, workaround_hint

TEMPLATES = Path(__file__).with_name("templates")
#: Joined into one script, in which each may use what those before it define.
SCRIPTS = ("address.js", "grid.js", "page.js")
VERDICT_TONES = {
    ModelVerdict.PASSING: "pass",
    ModelVerdict.REWRITTEN: "rewritten",
    ModelVerdict.PARTLY_FAILING: "partly",
    ModelVerdict.FAILING: "fault",
    ModelVerdict.UNCHANGED: "same",
    ModelVerdict.UNCHECKED: "skip",
    ModelVerdict.GONE: "skip",
}


def render_html(report: Report, folder: Path, gaps: Sequence[str] = ()) -> str:
    """The page for `folder`, whose reproducers it shows and links to."""
    page = _environment().get_template("report.html.jinja")
    own, is_against = own_cases(report), report.against is not None
    grid = build_grid(own, report.gone)
    models = [row.standing for row in grid.rows]
    statuses = {each.status for case in own for each in each_fault(case)}
    return page.render(
        report=report,
        headline=news.headline(report, gaps),
        interruption=news.interruption(report, gaps),
        provenance=describe_runs(report.runs),
        started=earliest_start(report.runs),
        effects=news.pipeline_effects(report),
        workaround_hint=workaround_hint(report),
        tally=news.tally(report),
        extent=extent(report),
        own_cases=len(own),
        cached=sum(case.cached for case in report.cases),
        is_against=is_against,
        other_build=_other_build(report),
        topics=news.gather_news(report.cases if is_against else own),
        statuses=[each for each in Status if each in statuses],
        grid=grid,
        verdicts=count_verdicts(models),
        rewritten=[each for each in models if each.workarounds],
        causes=group_by_cause(report.cases),
        operators=rank_missing_operators(report.cases),
        faulty={
            op: cause.example
            for cause in reversed(generated_causes(report))
            for op in culprit_operators(cause.cases)
        },
        undecided=[c for c in report.cases if is_generated(c.model) and c.status.is_skip],
        plots=latency.build_plots(report.cases),
        latency_gaps=latency.gaps(report.cases),
        files=ReproducerFiles(folder),
        several_tvms=news.has_several_tvms(report.cases),
        case_numbers={_identity(case): number for number, case in enumerate(report.cases)},
        gone_numbers={id_: number for number, id_ in enumerate(report.gone, len(report.cases))},
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        finalize=_spell_out_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        breakable=_breakable,
        cause_anchor=_cause_anchor,
        counted=count,
        culprit_operators=culprit_operators,
        draw=draw,
        figure=figure,
        identity=_identity,
        each_fault=each_fault,
        kernel=latency.describe_kernel,
        lines=lambda text: escape(printable_lines(text)),
        news_kind=news.news_kind,
        policy_hash=_policy_hash,
        prose=_prose,
        shorten=shorten,
        spread_path=_spread_path,
        thousands="{:,}".format,
        tone=_tone,
        why_gone=news.why_gone,
    )
    environment.globals.update(
        style=Markup(_read("report.css")),
        script=Markup("\n".join(['"use strict";', *map(_read, SCRIPTS)])),
        gone_title=news.GONE_TITLE,
        latency=latency,
        verdict_tones=VERDICT_TONES,
    )
    return environment


def _other_build(report: Report) -> dict[str, str]:
    """Its TVM, and whatever else differs from the tested build."""
    found = next((run.against for run in report.runs if run.against), {})
    return {k: v for k, v in found.items() if k == "tvm" or v != report.environment.get(k)}


def _identity(case: Result) -> tuple[str, str]:
    """A merged report has an id once for each TVM."""
    return case.id, case.tvm


def _read(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def _cause_anchor(case: Result) -> str:
    """The same every night, and with nothing in it that an address would have to escape."""
    if case.cause and re.fullmatch(r"[A-Za-z0-9_-]+", case.cause):
        return f"cause-{case.cause}"
    return f"cause-{hashlib.sha256(ascii(cause_key(case)).encode()).hexdigest()[:12]}"


def _breakable(name: str) -> Markup:
    """A long path or id wraps between its parts."""
    return Markup("<wbr>").join(re.split(r"(?<=/)|(?<=::)", printable(name)))


def _prose(text: str) -> Markup:
    """A browser would wrap 3e-05 at its hyphen."""
    escaped = str(escape(printable_lines(text)))
    return Markup(re.sub(r"\b\d+(\.\d+)?e-\d+", r'<span class="unbroken">\g<0></span>', escaped))


def _spell_out_controls(value: object) -> object:
    """Escaping alone would let through NULs, lone surrogates and marks that reverse text."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return printable(value)
    return value


def _policy_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


@functools.cache
def _tone(status: Status) -> str:
    if status is Status.PASSED:
        return "pass"
    if status is Status.UNCHANGED:
        return "same"
    if not status.is_red:
        return "skip"
    return "error" if status.is_error else "fault"


def _spread_path(shares: list[float]) -> str:
    """One bar per share, 100 high at most, and tall enough to see for a single wrong value."""
    return "".join(
        f"M{position} 100v-{min(max(share * 100, 8), 100):.0f}h.85V100z"
        for position, share in enumerate(shares)
        if share > 0
    )
