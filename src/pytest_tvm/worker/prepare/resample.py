"""Further samples for a trial, at the edges of the sizes of its symbolic dims."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from pytest_tvm.backends.onnxruntime_session import RefusalError, Session
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import ShapeSet, Values
from pytest_tvm.core.jobs import Resample
from pytest_tvm.core.marker import marker
from pytest_tvm.core.trial import Sample, Trial, store
from pytest_tvm.models.gauge import Gauge, Reading
from pytest_tvm.models.signature import Signature
from pytest_tvm.models.size_edges import EdgeChooser
from pytest_tvm.models.sizes import ShapeSpace, Sizes
from pytest_tvm.models.usage import Usage
from pytest_tvm.worker.prepare.search import Found, Search
from pytest_tvm.worker.prepare.worth import Appraiser


def resample(job: Resample) -> Trial:
    """The new edges take the place of any earlier edges of sizes."""
    marker.stage("reference")
    trial, model, data = job.trial, job.trial.original.value, job.trial.data.value
    usage = Usage(model)
    kept = [each for each in data.samples if not (each.edge and each.edge.dims)] or data.samples
    start = max(kept, key=lambda each: (not each.edge, _distinct_sizes(usage.signature, each)))
    sizes = {dim: min(each) for dim, each in usage.signature.sizes_in(start.shapes).items()}
    fixed = _fixed(job, usage.signature, start, sizes)
    space = ShapeSpace(usage, fixed)
    if start.computed is None or not (space.free or job.is_thorough):
        return trial
    reference = Reference(model)
    search = Search(usage, reference, Appraiser(model), job.case, {})
    ordinary = {dim: sizes.get(dim, 2) for dim in space.free}
    if not (exact := search.find(ShapeSet(fixed.dims | ordinary, fixed.shapes))):
        return trial
    found = replace(exact, space=space, sizes=ordinary)
    measure = _measuring(Gauge(model), reference, search, found, job.least)
    choice = EdgeChooser(usage, space, ordinary, measure, is_thorough=job.is_thorough).choose()
    edges = []
    for each, edge in choice.edges:
        for sample in search.each_branch(found, each):
            edges.append(replace(sample, edge=edge))
            edges += search.edge_values(edges[-1]) if each in choice.other_branches else []
    fresh = [found.sample] if job.is_thorough else []
    data = replace(
        data,
        samples=sorted([*kept, *fresh, *edges], key=_rank),
        size_notes=choice.notes,
        refused={
            each.what: each.sizes and search.feed(space, each.sizes, found.fills)
            for each in choice.refusals
        },
    )
    return replace(trial, data=store(data, job.folder))


def _fixed(job: Resample, signature: Signature, start: Sample, sizes: Sizes) -> ShapeSet:
    """What is frozen or listed keeps the size that it has in `start`."""
    sets = job.case.shape_sets
    listed = {dim for each in sets for dim in (*each.dims, *signature.sizes_in(each.shapes))}
    rankless = {n: s for n, s in start.shapes.items() if signature.inputs[n].dims is None}
    stated = {
        name: start.shapes[name]
        for name, setting in job.case.inputs.items()
        if isinstance(setting.value, list) and name in start.shapes
    }
    dims = {dim: size for dim, size in sizes.items() if dim in listed or dim in job.frozen}
    return ShapeSet(dims, rankless | stated, sets[0].ranges)


def _measuring(
    gauge: Gauge, reference: Reference, search: Search, found: Found, least: tuple[int, int]
) -> Callable[[Sizes], Reading | None]:
    run: Callable[[Values], Values] = reference.run
    if found.space.free:
        with contextlib.suppress(RefusalError):  # then only inputs and outputs are measured
            run = Session(gauge.measuring_model()).run

    def measure(sizes: Sizes) -> Reading | None:
        floors = {dim: least[not found.space.is_batch(dim)] for dim in sizes}
        if any(size < min(floors[dim], found.sizes[dim]) for dim, size in sizes.items()):
            return None
        feed = search.feed(found.space, sizes, found.fills)
        others = [each for _, each in search.switched(feed, found.space.shapes(sizes))]
        for each in (feed, *others):  # a size counts if any branch takes it
            with contextlib.suppress(RefusalError):
                return gauge.read(each, run(each))
        return None

    return measure


def _distinct_sizes(signature: Signature, sample: Sample) -> int:
    return len(set().union(*signature.sizes_in(sample.shapes).values()) - {0, 1})


def _rank(sample: Sample) -> tuple[bool, bool]:
    return bool(sample.edge), bool(sample.edge and sample.edge.is_only_noted)
