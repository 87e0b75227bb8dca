"""Further samples for a trial, at other sizes of the dims that stay symbolic."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import ShapeSet
from pytest_tvm.core.jobs import Resample
from pytest_tvm.core.marker import marker
from pytest_tvm.core.trial import Sample, Trial, store
from pytest_tvm.models.sizes import ShapeSpace, Sizes
from pytest_tvm.models.usage import Usage
from pytest_tvm.worker.prepare.search import Search
from pytest_tvm.worker.prepare.worth import Appraiser

_MOST_SHRUNK = 4


def resample(job: Resample) -> Trial:
    """New inputs at the largest sizes so far, at larger ones, and with each dim at 1."""
    marker.stage("reference")
    trial, model = job.trial, job.trial.original.value
    usage, data = Usage(model), trial.data.value
    if data.samples[0].computed is None:
        return trial
    search = Search(usage, Reference(model), Appraiser(model), job.case, {})
    inputs = usage.signature.inputs
    largest = max(trial.samples, key=lambda each: sum(map(math.prod, each.shapes.values())))
    sizes = {dim: min(each) for dim, each in usage.signature.sizes_in(largest.shapes).items()}
    rankless = {name: s for name, s in largest.shapes.items() if inputs[name].dims is None}
    fixed = ShapeSet({dim: sizes[dim] for dim in job.frozen if dim in sizes}, rankless)
    space = ShapeSpace(usage, fixed)
    free = {dim: sizes.get(dim, 2) for dim in space.free}

    def first_accepted(proposals: Iterable[Sizes]) -> list[Sample]:
        tries = (search.find(ShapeSet(fixed.dims | each, rankless)) for each in proposals)
        return [found.sample for found in itertools.islice(filter(None, tries), 1)]

    new = first_accepted([free])
    new += first_accepted(each for each in space.variations(free) if each != free)
    for size in sorted(set(free.values()) - {0, 1})[:_MOST_SHRUNK]:
        new += first_accepted(_shrunk(free, size))
    return replace(trial, data=store(replace(data, samples=[*new, *trial.samples]), job.folder))


def _shrunk(sizes: Sizes, size: int) -> Iterator[Sizes]:
    """The dims of this size at 1. A mask that covers the cache and the new steps shrinks along."""
    ones = {dim: 1 if each == size else each for dim, each in sizes.items()}
    sums = {dim: each - size + 1 for dim, each in sizes.items() if each - size in sizes.values()}
    yield from [ones | sums, ones] if sums else [ones]
