"""Which stock pass a failure is charged to, and which others it needs."""

import bisect
import functools
from collections.abc import Callable
from dataclasses import replace

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status
from pytest_tvm.core.stock.lists import Passes, completed
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.judging.runs import Runs

Outcome = Callable[[Passes], Verdict]


def with_fewest_passes(verdict: Verdict, runs: Runs) -> Verdict:
    """The same failure with only the passes that it needs, of which the last is at fault.

    A fault is a pass's only if the case is right without it. If the case fails without any pass,
    that failure is the verdict.
    """
    finding = verdict.finding
    if not finding or finding.is_objection or not finding.trial.toolchain.passes:
        return verdict
    if finding.position.stage == "import":
        return verdict.charging(_under(finding, ()))

    @functools.cache
    def outcome(passes: Passes) -> Verdict:
        if passes == finding.trial.toolchain.passes:
            return verdict
        return runs.probe(finding.trial.with_passes(passes))

    plain = outcome(())
    is_open = plain.status is Status.INCONCLUSIVE and not plain.is_rounding
    if is_open and finding.status is Status.MISMATCH:
        return replace(plain, passes=verdict.passes, seconds=verdict.seconds)
    passes = () if plain.finding else _fewest(finding, outcome)
    found = outcome(passes).finding
    if found and finding.shows_in(found):
        found = replace(_under(finding, passes), position=found.position)
    else:  # no fresh worker has shown that one yet
        found = runs.confirmed(finding.whole.with_passes(passes), keep_runs=False).finding
    if not found:
        return verdict
    if not passes:
        return verdict.charging(found.noting("it fails without the stock passes too"))
    found = found.noting(f"it is right without {passes[-1]}")
    if passes[:-1]:
        found = found.noting(f"the fault needs these passes together: {'+'.join(passes)}")
    return verdict.charging(replace(found, stock_pass=passes[-1]))


def _fewest(finding: Finding, outcome: Outcome) -> Passes:
    """The list up to the first pass after which the case fails, less what that does not need."""
    passes, raiser = finding.trial.toolchain.passes, finding.seen_in.pass_name

    def is_first_fault(shorter: Passes, like: Finding) -> bool:
        # Which node shows a wrong result depends on the other passes.
        found = outcome(shorter)
        is_same = like.shows_in(found.finding) or like.status is found.status is Status.MISMATCH
        return is_same and not outcome(shorter[:-1]).finding

    if raiser in passes and is_first_fault(alone := completed([raiser]), finding):
        return alone
    ends = range(1, len(passes))
    end = 1 + bisect.bisect(ends, False, key=lambda end: bool(outcome(passes[:end]).finding))
    passes = passes[:end]
    first = outcome(passes).finding or finding
    if is_first_fault(alone := completed(passes[-1:]), first):
        return alone
    for index in reversed(range(len(passes) - 1)):
        shorter = passes[:index] + passes[index + 1 :]
        if completed(shorter) == shorter and is_first_fault(shorter, first):
            passes = shorter
    return passes


def _under(finding: Finding, passes: Passes) -> Finding:
    hidden = finding.hidden and replace(finding.hidden, whole=finding.whole.with_passes(passes))
    return replace(finding, trial=finding.trial.with_passes(passes), hidden=hidden)
