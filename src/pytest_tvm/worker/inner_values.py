"""The values inside a failing model, which reduction puts in place of the nodes that it cuts."""

from pathlib import Path

from onnx import ModelProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Shapes, Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import DERIVED_DIM
from pytest_tvm.core.trial import Sample, open_shelf, shapes_of
from pytest_tvm.models.cutting import exposing, used_values
from pytest_tvm.models.inference import infer
from pytest_tvm.models.signature import signature_of


def save_values(finding: Finding, path: Path) -> None:
    with open_shelf(path, "n") as shelf:
        shelf.update(_inner_values(finding.model, [finding.sample])[0] | finding.sample.feed)


def symbolic_shapes(finding: Finding) -> dict[str, list[int | str]]:
    model, first = finding.model, finding.sample
    samples = [first, *[each for each in finding.trial.samples if each.shapes != first.shapes][:1]]
    runs = zip(_inner_values(model, samples), samples, strict=True)
    return observed_dims(model, [shapes_of(values | each.feed) for values, each in runs])


def observed_dims(model: ModelProto, runs: list[Shapes]) -> dict[str, list[int | str]]:
    """Each value's dims by inference, and where that loses track by how they differ among runs."""
    signature = signature_of(model)
    sizes = [signature.sizes_in({n: r[n] for n in signature.inputs if n in r}) for r in runs]
    names = {tuple(min(each[dim]) for each in sizes): dim for dim in reversed(sizes[0])}
    inferred, shapes = infer(model, {}), {}
    for name, shape in runs[0].items():
        known = (inferred[name].dims if name in inferred else None) or [""] * len(shape)
        if any(len(each) != len(shape) for each in (known, *(run.get(name, ()) for run in runs))):
            continue
        dims: list[int | str] = []
        for dim, seen in zip(known, zip(*(run[name] for run in runs), strict=True), strict=True):
            if dim in signature.dims:
                dims.append(dim)
            elif len(set(seen)) == 1 and (isinstance(dim, int) or len(seen) > 1):
                dims.append(seen[0])
            # Frames that go from 2 to 3 just as the batch does are not a second batch.
            elif len(seen) > 1 and seen in names and names[seen] not in (*dims, *known):
                dims.append(names[seen])
            else:
                dims.append(f"{DERIVED_DIM}{seen}")
        shapes[name] = dims
    return shapes


def _inner_values(model: ModelProto, samples: list[Sample]) -> list[Values]:
    try:
        reference = Reference(exposing(model, used_values(model.graph)))
        return [reference.run(sample.feed) for sample in samples]
    except RefusalError:
        return [{} for _ in samples]
