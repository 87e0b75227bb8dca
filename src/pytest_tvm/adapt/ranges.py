"""Between which sizes a written file is verified, and what TVM does beyond the original's."""

from dataclasses import replace
from pathlib import Path

from pytest_tvm.adapt.search import Attempt
from pytest_tvm.core.case import SizeRange, Values
from pytest_tvm.core.jobs import RunTrial
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Sample, SampleSet, Trial, store
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.signature import signature_of


def verified_ranges(found: Attempt) -> dict[str, SizeRange]:
    """From the least to the greatest size at which each symbolic dim has passed."""
    ranges = _ranges_in(found.whole, found) | _ranges_in(found.trial, found)
    return {dim: each for dim, each in ranges.items() if dim not in (found.frozen or ())}


def _ranges_in(trial: Trial, found: Attempt) -> dict[str, SizeRange]:
    signature = signature_of(trial.original.value)
    sizes = [
        signature.sizes_in(sample.shapes)
        for index, sample in enumerate(trial.samples)
        if index not in found.verdict.unproven and not (sample.edge and sample.edge.is_only_noted)
    ]
    seen = {dim: [size for each in sizes for size in each.get(dim, ())] for dim in signature.dims}
    return {dim: SizeRange(min(each), max(each)) for dim, each in seen.items() if each}


def beyond_the_original(judge: Judge, trial: Trial, scratch: Path) -> list[str]:
    """A sentence on each limit of the original. It may damage the worker, so it comes last."""
    return [
        f"the original refuses {what}{_what_tvm_does(judge, trial, feed, scratch)}"
        for what, feed in trial.data.value.refused.items()
    ]


def _what_tvm_does(judge: Judge, trial: Trial, feed: Values | None, scratch: Path) -> str:
    advice = "Check the size before you call it"
    if feed is None or trial.toolchain.only_compiles:
        return f". TVM was not run there, and may read out of bounds. {advice}"
    refused = replace(trial, data=store(SampleSet([Sample(feed, None)]), scratch))
    try:
        status = judge.ask(RunTrial(refused, is_probe=True)).status
    except WorkerDiedError:
        status = Status.CRASH
    if status is Status.RUNTIME_ERROR:
        return ", and so does TVM"
    if status is Status.CRASH:
        return f". TVM crashes there. {advice}"
    return f". TVM runs on without an error, and may read out of bounds. {advice}"
