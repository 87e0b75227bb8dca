"""From a case to a trial: the model, inputs for it, and the outputs that they should give."""

import contextlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto

from pytest_tvm.backends.compiler import unsupported_ops
from pytest_tvm.backends.onnxruntime_session import RefusalError, Session
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Case, ShapeSet, Values
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.jobs import Prepare
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import quoted, shorten
from pytest_tvm.core.trial import (
    ONNXRUNTIME,
    Edge,
    Origins,
    Sample,
    SampleSet,
    Trial,
    shapes_of,
    store,
)
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.compare import compare, is_float, widen
from pytest_tvm.models.files import file_stamp
from pytest_tvm.models.graph import all_nodes, operators_of
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.signature import Signature, signature_of
from pytest_tvm.models.sizes import ShapeSpace
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.validity import flaw_in, sort_nodes
from pytest_tvm.models.values import make_value
from pytest_tvm.worker.prepare.search import Search, advice_on
from pytest_tvm.worker.prepare.stored_samples import (
    bad_inputs,
    is_borne_out,
    is_outvoted,
    standing_alone,
)
from pytest_tvm.worker.prepare.worth import Appraiser, caveats, proves_nothing
from pytest_tvm.zoo.stored import (
    StoredSet,
    adopt_overrides,
    feed_misfit,
    overrides,
    read_stats_shapes,
    read_stored_sets,
)


class Preparer:
    """Keeps the last model open, since the cases of one model follow each other."""

    def __init__(self) -> None:
        self._open: _OpenModel | None = None

    def prepare(self, job: Prepare) -> Trial:
        case, folder = job.case, job.folder
        if self._open is None or self._open.key != (file_stamp(case.path), job.keeps_defaults):
            self._open = None  # free the old model before the new one loads
            self._open = _OpenModel(case.path, keeps_defaults=job.keeps_defaults)
        marker.stage("reference")
        try:
            data = self._open.samples_for(case)
        except NoVerdictError as error:
            is_open = error.verdict.status is Status.NO_REFERENCE
            if not is_open or job.needs_reference or case.is_example:
                raise
            if not unsupported_ops(self._open.model):
                raise
            data = self._open.without_reference(case, error.verdict.message)
        model = store(self._open.model, folder)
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
            operators=operators_of(self._open.model),
        )


class _OpenModel:
    """A loaded model with its reference and its stored data."""

    def __init__(self, path: Path, *, keeps_defaults: bool) -> None:
        self.path, self.key = path, (file_stamp(path), keeps_defaults)
        self.model = load_model(path)
        self._notes = []
        if sort_nodes(self.model):
            self._notes.append(
                "the nodes are not in the order that ONNX demands, so they were sorted"
            )
        if flaw := flaw_in(self.model):
            try:
                Session(self.model)
            except RefusalError:
                raise _rejected(flaw) from None
            self._notes.append(f"onnxruntime runs this model, but onnx.checker objects: {flaw}")
        self._stored, misfits = read_stored_sets(path, self.model)
        self._notes += misfits
        if keeps_defaults:
            self._stored = [each for each in self._stored if not overrides(each, self.model)]
        if names := adopt_overrides(self.model, self._stored):
            self._notes.append(f"the stored data overrides the initializer {quoted(names[0])}")
        self._signature = signature_of(self.model)
        self._appraiser = Appraiser(self.model)

    def samples_for(self, case: Case) -> SampleSet:
        data, ignores_input = SampleSet(notes=list(self._notes)), False
        for fixed, given in self._wanted(case, data):
            fitting = [s for s in self._stored if self._signature.meets(shapes_of(s.feed), fixed)]
            if fitting and not (given or case.inputs):
                ignores_input |= self._add_stored(case, fixed, fitting, data)
                continue
            if self._stored and not (given or case.inputs):
                data.notes.append("the stored inputs have other sizes, so inputs were generated")
            ignores_input |= self._add_generated(case, fixed, given, data)
        data.samples.sort(key=lambda each: each.edge is not None)
        if case.shape_mode == "dynamic":
            data.samples = with_consistent_dims(data.samples, self._signature)
        first = data.samples[0]
        if isinstance(self._reference, Reference) and first.computed is not None:
            data.random_outputs = random_outputs(self.model, self._reference, first)
        if first.source != ONNXRUNTIME:
            verb = "are" if first.computed is None else "is"
            data.notes.append(
                f"{first.source} {verb} the reference: onnxruntime cannot run it as it is"
            )
        data.caveats = caveats(self.model, data.samples, ignores_input=ignores_input)
        ordinary = [each for each in data.samples if not each.edge]
        if not first.stored and proves_nothing(self.model, ordinary):  # those vouch for it
            names = list(first.feed)
            advice = advice_on(case, self._signature, first.shapes, names)
            listed = ", ".join(map(quoted, names[:3]))
            data.vacuity = f"the reference gives only NaN for the values of {listed}.\n{advice}"
        return data

    def without_reference(self, case: Case, why: str) -> SampleSet:
        """Inputs on which TVM can show that it lacks a converter, and nothing else."""
        space = ShapeSpace(self._usage, case.shape_sets[0])
        shapes = space.shapes(next(space.proposals()))
        feed = {
            name: make_value(self._usage, name, shapes, case.seed, "natural")
            for name in shapes
            if self._signature.inputs[name].dtype is not None
        }
        sample = Sample(feed, None, source="nothing", origins=Origins(public=tuple(feed)))
        return SampleSet(
            [sample], [*self._notes, "no reference can run this model either"], vacuity=why
        )

    @cached_property
    def _usage(self) -> Usage:
        return Usage(self.model)

    @cached_property
    def _reference(self) -> Reference | RefusalError:
        try:
            return Reference(self.model)
        except RefusalError as refusal:
            return refusal

    def _wanted(self, case: Case, data: SampleSet) -> list[tuple[ShapeSet, Values]]:
        """Each set of sizes, with the inputs that were given for it."""
        signature, wanted = self._signature, list[tuple[ShapeSet, Values]]()
        unmet = list(case.shape_sets)
        for given in map(self._checked, case.feeds):
            met = [each for each in case.shape_sets if signature.meets(shapes_of(given), each)]
            unmet = [each for each in unmet if each not in met]
            # The given inputs decide their own dims, and the settings the rest.
            decided = signature.sizes_in(shapes_of(given))
            rests = [
                ShapeSet(
                    {dim: size for dim, size in each.dims.items() if dim not in decided},
                    each.shapes if met else {},
                    {dim: sizes for dim, sizes in each.ranges.items() if dim not in decided},
                )
                for each in met or case.shape_sets
            ]
            wanted += [(rest, given) for i, rest in enumerate(rests) if rest not in rests[:i]]
        if unmet and case.feeds:
            data.notes.append(
                "the given inputs lack the sizes that were set, so more were generated"
            )
        return wanted + [(fixed, {}) for fixed in unmet]

    def _add_stored(
        self, case: Case, fixed: ShapeSet, sets: list[StoredSet], data: SampleSet
    ) -> bool:
        """Gives whether the outputs ignore the inputs."""
        samples = [self._stored_sample(case, each) for each in sets]
        data.samples += samples
        first = samples[0]
        if first.computed is None:
            return False
        pairs = zip(sets, samples, strict=True)
        if any(s.computed is not None and is_outvoted(self.model, each, s) for each, s in pairs):
            data.notes.append(
                f"the stored outputs and onnx.reference agree against {first.source}, so no "
                "further inputs were drawn"
            )
            return False
        if not case.is_example:
            data.samples += self._drawn_beside(case, sets[0])
        is_one_size = all(each.shapes == first.shapes for each in samples)
        if case.shape_mode == "dynamic" and is_one_size and not fixed:
            extra = SampleSet()
            with contextlib.suppress(NoVerdictError):
                self._add_generated(case, fixed, {}, extra)
            data.samples += [each for each in extra.samples if each.shapes != first.shapes][:1]
        floats = {
            n: v for n, v in first.feed.items() if isinstance(v, np.ndarray) and is_float(v.dtype)
        }
        shifted = {n: np.asarray(0.25 - widen(v) / 2).astype(v.dtype) for n, v in floats.items()}
        with contextlib.suppress(RefusalError):
            is_all = bool(shifted) and len(shifted) == len(first.feed)
            return is_all and not compare(first.expected, self._run(shifted).expected, 0.0)
        return False

    def _stored_sample(self, case: Case, stored: StoredSet) -> Sample:
        try:
            return replace(self._run(stored.feed), stored=stored.outputs)
        except RefusalError as refusal:
            if (
                isinstance(self._reference, Reference)
                and not is_borne_out(self.model, stored)
                and (self._reference.faults_inputs(refusal) or self._drawn_beside(case, stored))
            ):
                raise bad_inputs(stored, refusal) from None
            if stored.outputs is None:
                raise self._refused(refusal) from None
            return standing_alone(stored)

    def _drawn_beside(self, case: Case, stored: StoredSet) -> list[Sample]:
        """Drawn inputs of the stored ones' shapes, since those may be an exporter's dummy of ones.

        Inputs such as axes and sizes keep their values, which the model's outputs are declared for.
        """
        shapes = {name: list[int]() for name in stored.feed} | shapes_of(stored.feed)
        kept = {
            name: value
            for name, value in stored.feed.items()
            if not isinstance(value, np.ndarray)
            or self._signature.inputs[name].dtype is None
            or self._usage.is_setting(name, shapes)
        }
        if len(kept) == len(stored.feed) or isinstance(self._reference, RefusalError):
            return []
        search = Search(self._usage, self._reference, self._appraiser, case, kept)
        if (found := search.find(ShapeSet(shapes=shapes_of(stored.feed)))) is None:
            return []
        drawn = [found.sample, *search.other_branches(found)]
        edge = Edge("drawn inputs in place of the stored ones", needs_proof=True)
        defined = [replace(s, edge=edge) for s in drawn if not self._appraiser.undefined(s.feed)]
        return [*defined, *search.untamed(found), *search.edge_values(found.sample)]

    def _add_generated(self, case: Case, fixed: ShapeSet, given: Values, data: SampleSet) -> bool:
        """Gives whether the outputs ignore the inputs."""
        if isinstance(self._reference, RefusalError):
            raise self._refused(self._reference)
        search = Search(self._usage, self._reference, self._appraiser, case, given)
        hint = read_stats_shapes(self.path, self._signature) if not fixed else {}
        hinted = search.find(ShapeSet(shapes=hint)) if hint and not given else None
        found = hinted or search.find(fixed)
        if found is None:
            # If other settings work, then these are at fault and not onnxruntime.
            unset = replace(case, inputs={})
            unaided = Search(self._usage, self._reference, self._appraiser, unset, {})
            is_set = (fixed or given or case.inputs) and not case.is_example
            is_users = is_set and unaided.find(ShapeSet())
            status = Status.INVALID_MODEL if is_users else Status.NO_REFERENCE
            raise NoVerdictError(status, search.explain_refusal())
        data.samples += [found.sample, *search.other_branches(found)]
        if case.shape_mode == "dynamic" and len(case.shape_sets) == 1 and not given:
            start = search.find(fixed) if hinted else found
            second = start and (start.sample if hinted else search.other_sizes(start))
            if second and second.shapes != found.sample.shapes:
                data.samples.append(second)
            elif start and start.space.free:
                data.notes.append("onnxruntime accepted only one set of shapes")
        data.samples += [*search.untamed(found), *search.edge_values(found.sample)]
        other = None if case.is_example else search.other_values(found)
        return other is not None and not compare(found.sample.expected, other.expected, 0.0)

    def _checked(self, given: Values) -> Values:
        for name in given.keys() - self._signature.inputs.keys():
            known = ", ".join(map(quoted, self._signature.inputs))
            raise InvalidModelError(f"The model has no input {quoted(name)}. It has {known}.")
        if misfit := feed_misfit(given, self._signature):
            raise InvalidModelError(f"The given {misfit}.")
        return given

    def _run(self, feed: Values) -> Sample:
        if isinstance(self._reference, RefusalError):
            raise self._reference
        return self._reference.sample(feed)

    def _refused(self, refusal: RefusalError) -> Exception:
        if flaw := flaw_in(self.model, strict=True):
            return _rejected(flaw)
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
    if not any(operator_of(node).is_random for node in all_nodes(model.graph)):
        return set()
    again = (compare(sample.expected, reference.run(sample.feed)) for _ in range(8))
    return {each.output for differences in again for each in differences}


def _rejected(flaw: str) -> InvalidModelError:
    return InvalidModelError(f"onnx.checker rejects it: {flaw} Export the model again.")
