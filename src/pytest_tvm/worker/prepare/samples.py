"""From a case to a trial: the model, inputs for it, and the outputs that they should give."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto

from pytest_tvm.core.case import Case, ShapeSet, Values
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import quoted, shorten
from pytest_tvm.core.trial import Sample, SampleSet, Trial, shapes_of, store
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.compare import compare, is_float, widen
from pytest_tvm.models.graph import all_graphs, all_nodes, constants_of, small_array
from pytest_tvm.models.loading import file_stamp, load_model
from pytest_tvm.models.signature import Signature, signature_of
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.worker.backends.reference import Reference, RefusalError
from pytest_tvm.worker.prepare.branches import one_sided_ifs
from pytest_tvm.worker.prepare.search import Search, arrays_in, nonfinite_share
from pytest_tvm.zoo.stored import StoredSet, feed_misfit, read_stats_shapes, read_stored_sets

_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial", "Dropout")
_IGNORES_INPUT = "the outputs are the same for other inputs, so this pass proves little"
_OWN_NAN = "the model's own NaN fills the outputs, so this pass proves only that NaN gets through"
_CONSTANT = "the outputs are constant or empty, so this pass proves little"


class Preparer:
    """Keeps the last model open, since the cases of one model follow each other."""

    def __init__(self) -> None:
        self._open: _OpenModel | None = None

    def prepare(self, case: Case, folder: Path) -> Trial:
        if self._open is None or self._open.stamp != file_stamp(case.path):
            self._open = None  # free the old model before the new one loads
            self._open = _OpenModel(case.path)
        marker.stage("reference")
        data, model = self._open.samples_for(case), store(self._open.model, folder)
        return Trial(
            label=case.label,
            model=model,
            original=model,
            data=store(data, folder),
            shape_mode=case.shape_mode,
            toolchain=case.toolchain,
            limits=case.limits,
            tolerance=case.tolerance,
            output_tolerances=case.output_tolerances,
        )


class _OpenModel:
    """A loaded model with its onnxruntime session and its stored data."""

    def __init__(self, path: Path) -> None:
        self.path, self.stamp = path, file_stamp(path)
        self.model = load_model(path)
        if flaw := flaw_in(self.model):
            raise InvalidModelError(f"onnx.checker rejects it: {flaw} Export the model again.")
        self.signature = signature_of(self.model)

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.model)

    @cached_property
    def stored(self) -> list[StoredSet]:
        return read_stored_sets(self.path, self.model)

    @cached_property
    def reference(self) -> Reference | RefusalError:
        try:
            return Reference(self.model)
        except RefusalError as refusal:
            return refusal

    def samples_for(self, case: Case) -> SampleSet:
        data = SampleSet()
        is_automatic = not (case.feeds or case.inputs or any(case.shape_sets))
        if is_automatic and self.stored:
            self._add_stored(case, data)
        else:
            for given in case.feeds or ({},):
                for fixed in self._left_open(case.shape_sets, self._checked(given), data):
                    self._add_generated(case, fixed, given, data)
        if case.shape_mode == "dynamic":
            data.samples = with_consistent_dims(data.samples, self.signature)
        if not case.is_example:
            data.notes += one_sided_ifs(self.model, data.samples)
        if isinstance(self.reference, Reference) and data.samples[0].computed is not None:
            data.random_outputs = random_outputs(self.model, self.reference, data.samples[0])
        if all(_is_constant(sample.expected) for sample in data.samples):
            data.weakness = data.weakness or _CONSTANT
        return data

    def _add_stored(self, case: Case, data: SampleSet) -> None:
        for each in self.stored:
            try:
                data.samples.append(Sample(each.feed, self._run(each.feed), each.outputs))
            except RefusalError as refusal:
                if each.outputs is None:
                    raise self._refused(refusal) from None
                data.samples.append(Sample(each.feed, None, each.outputs))
                data.notes.append("the stored outputs are the reference: onnxruntime cannot run it")
        first = data.samples[0]
        if first.computed is None:
            return
        shifted = {
            n: np.asarray(0.25 - widen(v) / 2).astype(v.dtype) for n, v in _floats(first.feed)
        }
        if shifted and len(shifted) == len(first.feed) and self._same(first, shifted):
            data.weakness = _IGNORES_INPUT
        if case.shape_mode == "dynamic" and all(s.shapes == first.shapes for s in data.samples):
            extra = SampleSet()
            try:
                self._add_generated(case, ShapeSet(), {}, extra)
            except NoVerdictError:
                return
            data.samples += [s for s in extra.samples if s.shapes != first.shapes][:1]

    def _add_generated(self, case: Case, fixed: ShapeSet, given: Values, data: SampleSet) -> None:
        if isinstance(self.reference, RefusalError):
            raise self._refused(self.reference)
        search = Search(self.usage, self.reference, case, given)
        hint = read_stats_shapes(self.path, self.signature) if not fixed else {}
        hinted = search.find(ShapeSet(shapes=hint)) if hint and not given else None
        found = hinted or search.find(fixed)
        if found is None:
            # If other settings work, then these are at fault and not onnxruntime.
            unaided = Search(self.usage, self.reference, replace(case, inputs={}), {})
            is_set = (fixed or given or case.inputs) and not case.is_example
            is_users = is_set and unaided.find(ShapeSet())
            status = Status.INVALID_MODEL if is_users else Status.NO_REFERENCE
            raise NoVerdictError(status, search.explain_refusal())
        data.samples += [found.sample, *search.other_branches(found)]
        other = None if case.is_example else search.other_values(found)
        if other and not compare(found.sample.expected, other.expected, 0.0):
            data.weakness = _IGNORES_INPUT
        is_all_nan = other and _is_all_nan(found.sample.expected)
        if is_all_nan and _plants_nan(self.model):
            data.weakness = _OWN_NAN
        elif is_all_nan:
            advice = search.advice(found.sample.shapes, list(found.sample.feed))
            names = ", ".join(map(quoted, list(found.sample.feed)[:3]))
            data.vacuity = f"onnxruntime gives only NaN, whatever input {names} holds.\n{advice}"
        if case.shape_mode == "dynamic" and len(case.shape_sets) == 1 and not given:
            start = search.find(fixed) if hinted else found
            second = start and (start.sample if hinted else search.other_sizes(start))
            if second and second.shapes != found.sample.shapes:
                data.samples.append(second)
            elif start and start.space.free:
                data.notes.append("onnxruntime accepted only one set of shapes")

    def _left_open(
        self, sets: Iterable[ShapeSet], given: Values, data: SampleSet
    ) -> list[ShapeSet]:
        """The settings, without the sizes that the given inputs have decided."""
        decided = self.signature.sizes_in(shapes_of(given))
        kept = []
        for each in sets:
            asked = self.signature.sizes_in(each.shapes) | {d: {s} for d, s in each.dims.items()}
            if clashes := [dim for dim in asked if decided.get(dim, asked[dim]) != asked[dim]]:
                data.notes.append(
                    f"the given inputs overrule the size set for {quoted(clashes[0])}"
                )
            dims = {dim: size for dim, size in each.dims.items() if dim not in decided}
            rest = ShapeSet(dims, {} if clashes else each.shapes)
            kept += [rest] if rest not in kept else []
        return kept

    def _checked(self, given: Values) -> Values:
        for name in given.keys() - self.signature.inputs.keys():
            known = ", ".join(map(quoted, self.signature.inputs))
            raise InvalidModelError(f"The model has no input {quoted(name)}. It has {known}.")
        if misfit := feed_misfit(given, self.signature):
            raise InvalidModelError(f"The given {misfit}.")
        return given

    def _run(self, feed: Values) -> Values:
        if isinstance(self.reference, RefusalError):
            raise self.reference
        return self.reference.run(feed)

    def _same(self, sample: Sample, feed: Values) -> bool:
        try:
            return not compare(sample.expected, self._run(feed), 0.0)
        except RefusalError:
            return False

    def _refused(self, refusal: RefusalError) -> Exception:
        if flaw := flaw_in(self.model, strict=True):
            return InvalidModelError(f"onnx.checker rejects it: {flaw} Export the model again.")
        message = f"onnxruntime cannot run it: {shorten(str(refusal), 300)}"
        return NoVerdictError(Status.NO_REFERENCE, message)


def with_consistent_dims(samples: list[Sample], signature: Signature) -> list[Sample]:
    """onnxruntime lets one dim name have two sizes at once. TVM rightly does not."""
    clashes = [
        [dim for dim, sizes in signature.sizes_in(each.shapes).items() if len(sizes) > 1]
        for each in samples
    ]
    if all(clashes):
        dim = quoted(clashes[0][0])
        message = f"the inputs give dim {dim} two sizes, so it cannot stay symbolic"
        raise NoVerdictError(Status.SKIPPED, message)
    return [each for each, clash in zip(samples, clashes, strict=True) if not clash]


def random_outputs(model: ModelProto, reference: Reference, sample: Sample) -> set[str]:
    if not any(node.op_type.startswith(_RANDOM_OPS) for node in all_nodes(model.graph)):
        return set()
    again = (compare(sample.expected, reference.run(sample.feed)) for _ in range(8))
    return {each.output for differences in again for each in differences}


def _floats(values: Values) -> list[tuple[str, np.ndarray]]:
    return [(n, v) for n, v in values.items() if isinstance(v, np.ndarray) and is_float(v.dtype)]


def _is_all_nan(outputs: Values) -> bool:
    return nonfinite_share(outputs) == 1 and all(
        np.isnan(widen(a)).all() for a in arrays_in(outputs)
    )


def _plants_nan(model: ModelProto) -> bool:
    """A short constant with NaN among its numbers is there to test how NaN is handled."""
    arrays = map(small_array, constants_of(all_graphs(model.graph)).values())
    holes = (np.isnan(widen(a)) for a in arrays if a is not None and is_float(a.dtype))
    return any(each.any() and not each.all() for each in holes)


def _is_constant(outputs: Values) -> bool:
    arrays = arrays_in(outputs)
    is_flat = all(a.size == 0 or (a.size > 1 and (a == a.flat[0]).all()) for a in arrays)
    return bool(arrays) and is_flat
