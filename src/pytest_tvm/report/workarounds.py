"""A failure's workaround in the baseline, so that a later night has it without a search."""

from pytest_tvm.core.result import Remedy, Result
from pytest_tvm.report.baseline_file import CaseLine, Workaround


def recalled(line: CaseLine, *, has_moved: bool) -> list[Remedy]:
    """The command names the model's path, so it is of no use once the model `has_moved`."""
    if not (kept := line.works_with):
        return []
    command = "" if has_moved else kept.command
    return [Remedy(kept.name, True, how=kept.how, command=command, recorded=True)]


def to_record(result: Result, kept: Workaround | None) -> Workaround | None:
    """What this run's search has found. Without one, as with --tvm-reduce=0, `kept` stays.

    It also stays if the run only compiled, since it cannot show what helps a run.
    """
    found = result.workaround
    if kept and result.device == "none":
        return kept
    if all(each.recorded for each in result.remedies):
        return kept and Workaround(kept.name, kept.how, (found or kept).command)
    return Workaround(found.name, found.how, found.command) if found else None
