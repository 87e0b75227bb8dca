"""When the runs of a report were made, and against which baseline."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from pytest_tvm.core.result import Run

_MOST_BASELINES = 5


def earliest_start(runs: Sequence[Run]) -> datetime | None:
    """A merged report is as stale as its oldest part."""
    return min((run.started for run in runs if run.started), default=None)


def describe_runs(runs: Sequence[Run], quote: Callable[[str], str] = str) -> str:
    """One or two sentences. `quote` marks up a file's name."""
    starts = sorted(run.started.astimezone(UTC) for run in runs if run.started)
    if not starts:
        return "The date and the baseline of this run are unknown: its report does not record them."
    first, last = (f"{start:%Y-%m-%d %H:%M} UTC" for start in (starts[0], starts[-1]))
    when = f"on {first}" if first == last else f"between {first} and {last}"
    baselines = list(dict.fromkeys(_against(run, quote) for run in runs if run.started))
    if len(baselines) > _MOST_BASELINES:
        baselines = [f"against {len(baselines):,} different baselines"]
    text = f"Run {when}, {' and '.join(baselines)}."
    if undated := len(runs) - len(starts):
        text += f" The date of {undated:,} of the {len(runs):,} merged runs is unknown."
    return text


def _against(run: Run, quote: Callable[[str], str]) -> str:
    held_to = [f"TVM {quote(run.against.get('tvm', ''))}"] if run.against else []
    if baseline := run.baseline:
        version = f"sha256 {quote(baseline.sha256[:8])}" if baseline.sha256 else "not yet written"
        held_to.append(f"{quote(baseline.path)} ({version})")
    return f"against {' and '.join(held_to)}" if held_to else "without a baseline"
