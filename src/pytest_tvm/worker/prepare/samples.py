"""Everything that happens before TVM: the model, its samples and the opset conversion.

The cases of one model follow each other, so the last model is kept with all that is known of it.
"""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto

from pytest_tvm.core.case import Case, Sample, ShapeSet, Values
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import quoted, shorten
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models import opset
from pytest_tvm.models.compare import compare, describe, is_float, widen
from pytest_tvm.models.graph import all_graphs, all_nodes, constants_of, small_array
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.signature import signature_of
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.worker.backends.reference import Reference, RefusalError
from pytest_tvm.worker.builds import Builds
from pytest_tvm.worker.prepare.branches import one_sided_ifs
from pytest_tvm.worker.prepare.search import Search, arrays_in, nonfinite_share
from pytest_tvm.zoo.stored import StoredSet, feed_misfit, read_stats_shapes, read_stored_sets

_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial", "Dropout")
_IGNORES_INPUT = "the outputs are the same for other inputs, so this pass proves little"
_OWN_NAN = "the model's own NaN fills the outputs, so this pass proves only that NaN gets through"
_CONSTANT = "the outputs are constant or empty, so this pass proves little"


@dataclass
class Samples:
    samples: list[Sample] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Why a pass would prove little.
    weakness: str | None = None
    #: Why a pass would prove nothing.
    vacuity: str | None = None
    #: The outputs that differ from one run of the reference to the next.
    random_outputs: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Prepared:
    model: ModelProto
    data: Samples
    builds: Builds


class _ModelState:
    def __init__(self, source: Path | bytes) -> None:
        self.identity = _identity(source)
        self.path = source if isinstance(source, Path) else None
        self.model = load_model(source)
        if flaw := flaw_in(self.model):
            raise InvalidModelError(f"onnx.checker rejects it: {flaw} Export the model again.")
        self.signature = signature_of(self.model)
        self.builds = Builds()
        self._samples: dict[bytes, Samples] = {}
        self._converted: dict[int, ModelProto] = {}

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.model)

    @cached_property
    def stored(self) -> list[StoredSet]:
        return read_stored_sets(self.path, self.model) if self.path else []

    @cached_property
    def reference(self) -> Reference | RefusalError:
        try:
            return Reference(self.model)
        except RefusalError as refusal:
            return refusal

    def samples_for(self, case: Case) -> Samples:
        if case.feeds:
            return self._gather(case)
        key = pickle.dumps((case.shape_mode, case.shape_sets, case.seed, case.inputs))
        if key not in self._samples:
            self._samples = {key: self._gather(case)}
        return self._samples[key]

    def at_opset(self, number: int, data: Samples) -> ModelProto:
        """The converted model, once it has given the original's results."""
        if number not in self._converted:
            self._converted[number] = opset.convert(self.model, number)
        try:
            reference = Reference(self._converted[number])
            results = [reference.run(sample.feed) for sample in data.samples]
        except RefusalError as refusal:
            reason = f"gave a model that onnxruntime cannot run: {refusal}"
            raise opset.unconvertible(self.model, number, reason) from None
        for sample, outputs in zip(data.samples, results, strict=True):
            changed = compare(sample.expected, outputs)
            if changed := [each for each in changed if each.output not in data.random_outputs]:
                reason = f"changed the results in onnxruntime: {describe(changed)}"
                raise opset.unconvertible(self.model, number, reason)
        return self._converted[number]

    def _gather(self, case: Case) -> Samples:
        data = Samples()
        is_automatic = not (case.feeds or case.inputs or any(case.shape_sets))
        if is_automatic and self.stored:
            self._add_stored(case, data)
        else:
            for given in case.feeds or ({},):
                for fixed in self._left_open(case.shape_sets, self._checked(given), data):
                    self._add_generated(case, fixed, given, data)
        if case.shape_mode == "dynamic":
            self._keep_consistent(data)
        if not case.is_trial:
            data.notes += one_sided_ifs(self.model, data.samples)
        first = data.samples[0]
        has_random = any(n.op_type.startswith(_RANDOM_OPS) for n in all_nodes(self.model.graph))
        if has_random and first.computed is not None:
            again = [compare(first.computed, self._run(first.feed)) for _ in range(8)]
            data.random_outputs = {each.output for run in again for each in run}
        if all(_is_constant(sample.expected) for sample in data.samples):
            data.weakness = data.weakness or _CONSTANT
        return data

    def _add_stored(self, case: Case, data: Samples) -> None:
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
            extra = Samples()
            try:
                self._add_generated(case, ShapeSet(), {}, extra)
            except NoVerdictError:
                return
            data.samples += [s for s in extra.samples if s.shapes != first.shapes][:1]

    def _add_generated(self, case: Case, fixed: ShapeSet, given: Values, data: Samples) -> None:
        if isinstance(self.reference, RefusalError):
            raise self._refused(self.reference)
        search = Search(self.usage, self.reference, case, given)
        hint = read_stats_shapes(self.path, self.signature) if self.path and not fixed else {}
        hinted = search.find(ShapeSet(shapes=hint)) if hint and not given else None
        found = hinted or search.find(fixed)
        if found is None:
            # If other settings work, then these are at fault and not onnxruntime.
            unaided = Search(self.usage, self.reference, replace(case, inputs={}), {})
            is_set = (fixed or given or case.inputs) and not case.is_trial
            is_users = is_set and unaided.find(ShapeSet())
            status = Status.INVALID_MODEL if is_users else Status.NO_REFERENCE
            raise NoVerdictError(status, search.explain_refusal())
        data.samples += [found.sample, *search.other_branches(found)]
        other = None if case.is_trial else search.other_values(found)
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

    def _left_open(self, sets: Iterable[ShapeSet], given: Values, data: Samples) -> list[ShapeSet]:
        """The settings, without the sizes that the given inputs have decided."""
        decided = self.signature.sizes_in(Sample(given, None).shapes)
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

    def _keep_consistent(self, data: Samples) -> None:
        """onnxruntime lets one dim name have two sizes at once. TVM rightly does not."""
        clashes = [
            [dim for dim, sizes in self.signature.sizes_in(s.shapes).items() if len(sizes) > 1]
            for s in data.samples
        ]
        if all(clashes):
            message = (
                f"the inputs give dim {quoted(clashes[0][0])} two sizes, so it cannot stay symbolic"
            )
            raise NoVerdictError(Status.SKIPPED, message)
        data.samples = [s for s, clash in zip(data.samples, clashes, strict=True) if not clash]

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


_last: _ModelState | None = None


def prepare(case: Case) -> Prepared:
    global _last
    marker.stage("load")
    if _last is None or _last.identity != _identity(case.source):
        _last = None  # free the old model before the new one loads
        Builds.release()
        _last = _ModelState(case.source)
    marker.stage("reference")
    data = _last.samples_for(case)
    if case.opset is None:
        return Prepared(_last.model, data, _last.builds)
    marker.stage("convert")
    return Prepared(_last.at_opset(case.opset, data), data, _last.builds)


def _identity(source: Path | bytes) -> object:
    if isinstance(source, bytes) or not source.exists():
        return source
    status = source.stat()
    return source, status.st_size, status.st_mtime_ns, status.st_ctime_ns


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
