"""Telling a result that comes of memory which TVM never wrote."""

import contextlib
from dataclasses import replace

from pytest_tvm.backends.builds import Builds
from pytest_tvm.backends.devices.watching import Watch
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.models.compare import compare_value


def naming_stale_memory(verdict: Verdict, builds: Builds) -> Verdict:
    """Every run is on dirtied memory. A wrong result is stale if zeroed memory gives another."""
    finding = verdict.finding
    if not finding or finding.trial.data.value.random_outputs:
        return verdict
    trial, sample = finding.trial, finding.sample
    if trial.toolchain.steps.runs_twice:  # each run may differ from the last in any case
        return verdict
    with contextlib.suppress(TvmError):
        build = builds.get(trial, sample)
        dirty = build.run(trial, finding.position.sample)
        clean, sighted = build.program.watched(sample.feed, Watch(dirties=False))
        if sighted and compare_value("", dirty, clean):
            return verdict.charging(replace(finding, is_stale=True))
    return verdict
