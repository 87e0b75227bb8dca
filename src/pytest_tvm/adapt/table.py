"""The table that says which models of a zoo can be shipped."""

import collections
import enum
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pytest_tvm.adapt.outcome import Blocked, Outcome, Written
from pytest_tvm.adapt.sizes import FrozenDim, Source
from pytest_tvm.core.latency import Latency, figure
from pytest_tvm.core.rewrites import spelled
from pytest_tvm.core.text import count, percent, printable, shorten

_HEADINGS = ("model", "on TVM", "dims", "error", "time against onnxruntime")
_REASON_LENGTH = 100
#: A kernel is named if it takes this much of the time.
_NAMED_SHARE = 0.5
#: In a file or a pipe, each row stays on one line.
_ENDLESS_WIDTH = 10_000


class Standing(enum.Enum):
    """Its value is its word in the totals."""

    AS_IT_IS = "unchanged"
    ADAPTED = "adapted"
    BLOCKED = "blocked"
    SKIPPED = "skipped"


_STYLES = {Standing.AS_IT_IS: "green", Standing.ADAPTED: "yellow", Standing.BLOCKED: "red"}


@dataclass(frozen=True)
class Row:
    model: str
    standing: Standing
    on_tvm: str
    dims: str = ""
    error: str = ""
    time: str = ""


def row_of(model: str, outcome: Outcome) -> Row:
    if isinstance(outcome, Written):
        return _written(model, outcome)
    if not isinstance(outcome, Blocked):
        return stopped(model, f"{outcome.verdict.status}: {outcome.verdict.message}")
    verdict = outcome.furthest.verdict
    finding = verdict.finding
    culprits = finding and (", ".join(finding.unsupported_ops) or finding.seen_in.op)
    if not culprits:
        return stopped(model, f"{verdict.status}: {verdict.message}")
    blame = f"blocked by {shorten(culprits, _REASON_LENGTH)} ({verdict.status})"
    if outcome.offer and (chain := outcome.offer.chain):
        verb = "runs" if outcome.offer.works else "may run"
        blame += f"; --split {verb} {percent(chain.split.share)} of its work"
    return Row(model, Standing.BLOCKED, blame)


def stopped(model: str, reason: str, standing: Standing = Standing.BLOCKED) -> Row:
    reason = shorten(" ".join(reason.split()), _REASON_LENGTH)
    return Row(model, standing, f"{standing.value}: {reason}")


def print_table(rows: Sequence[Row]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in _HEADINGS:
        table.add_column(heading, overflow="fold")
    for row in rows:
        cells = [Text(printable(c)) for c in (row.model, row.on_tvm, row.dims, row.error, row.time)]
        cells[1].stylize(_STYLES.get(row.standing, "dim"))
        table.add_row(*cells)
    console = Console()
    if console.is_terminal:
        console.print(table)
    else:
        for line in console.render_lines(table, console.options.update_width(_ENDLESS_WIDTH)):
            console.out("".join(each.text for each in line).rstrip())
    tally = collections.Counter(row.standing for row in rows)
    totals = ", ".join(f"{tally[each]:,} {each.value}" for each in Standing if tally[each])
    console.out(f"\n{count(len(rows), 'model')}: {totals}.", highlight=False)


def _written(model: str, written: Written) -> Row:
    found, error = written.found, written.figures.error
    is_run = not found.trial.toolchain.only_compiles
    changes = [f"split, {percent(found.chain.split.share)} of its work"] if found.chain else []
    changes += [f"after {spelled(found.steps)}"] * bool(found.steps)
    changes += ["with frozen dims"] * (found.frozen is not None)
    dims = [f"{dim} {sizes}" if is_run else dim for dim, sizes in written.ranges.items()]
    dims += [_frozen(dim, each) for dim, each in written.frozen.items()]
    is_rounding = found.verdict.is_rounding or bool(found.joined and found.joined.rounded)
    return Row(
        model,
        Standing.ADAPTED if changes else Standing.AS_IT_IS,
        f"{'runs' if is_run else 'compiles'} {', '.join(changes) or 'as it is'}",
        ", ".join(dims) or "fixed",
        "not run" if error is None else _error(error) + " (rounding)" * is_rounding,
        _time(written.figures.latency),
    )


def _frozen(name: str, dim: FrozenDim) -> str:
    guessed = "a guessed " * (dim.source is Source.GUESS)
    return f"{name} frozen at {guessed}{dim.size}" + (f" ({dim.culprit.op})" if dim.culprit else "")


def _error(error: float) -> str:
    return f"{error:.0e}".replace("e-0", "e-") if error else "0"


def _time(latency: Latency | None) -> str:
    if latency is None:
        return "not timed"
    # A model's only kernel would tell nothing.
    large = [each for each in latency.slowest if _NAMED_SHARE < each.share < 1]
    return ", ".join(
        [f"{figure(latency.ratio)}×", *(f"{k.share:.0%} in {k.kernel}" for k in large)]
    )
