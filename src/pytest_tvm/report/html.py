"""report.html: one file that needs no network."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from pytest_tvm.core.result import Report, Status
from pytest_tvm.core.text import count, printable, printable_lines, shorten
from pytest_tvm.report import news
from pytest_tvm.report.causes import count_models, group_by_cause, rank_missing_operators
from pytest_tvm.report.drawing import draw
from pytest_tvm.report.grid import build_grid
from pytest_tvm.report.reproducer_files import ReproducerFiles

TEMPLATES = Path(__file__).with_name("templates")


def render_html(report: Report, folder: Path, gaps: Sequence[str] = ()) -> str:
    """The page for `folder`, whose reproducers it shows and links to."""
    causes = group_by_cause(report.cases)
    page = _environment().get_template("report.html.jinja")
    return page.render(
        report=report,
        headline=news.headline(report, gaps),
        interruption=news.interruption(report, gaps),
        tally=news.tally(report.cases),
        models=count_models(report.cases),
        cached=sum(case.cached for case in report.cases),
        topics=news.gather_news(report.cases),
        grid=build_grid(report.cases),
        causes=causes,
        operators=rank_missing_operators(report.cases),
        files=ReproducerFiles(folder),
        several_tvms=news.has_several_tvms(report.cases),
        # By identity, since a merged report repeats ids.
        case_numbers={id(case): number for number, case in enumerate(report.cases)},
        cause_numbers={id(case): n for n, cause in enumerate(causes) for case in cause.cases},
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
        counted=count,
        draw=draw,
        identity=id,
        lines=lambda text: escape(printable_lines(text)),
        news_kind=news.news_kind,
        policy_hash=_policy_hash,
        shorten=shorten,
        spread_path=_spread_path,
        thousands="{:,}".format,
        tone=_tone,
    )
    environment.globals.update(
        style=Markup((TEMPLATES / "report.css").read_text(encoding="utf-8")),
        script=Markup((TEMPLATES / "report.js").read_text(encoding="utf-8")),
        gone_title=news.GONE_TITLE,
    )
    return environment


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
    if status.is_skip:
        return "skip"
    return "error" if status.is_error else "fault"


def _spread_path(shares: list[float]) -> str:
    """One bar per share, 100 high at most, and tall enough to see for a single wrong value."""
    return "".join(
        f"M{position} 100v-{min(max(share * 100, 8), 100):.0f}h.85V100z"
        for position, share in enumerate(shares)
        if share > 0
    )
