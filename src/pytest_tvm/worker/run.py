"""The one function that turns a case into an outcome. It runs in the worker."""

import re
from dataclasses import replace

from onnx import ModelProto

from pytest_tvm.core.case import Case, Outcome, Sample, Symptom, Values
from pytest_tvm.core.errors import InvalidModelError, UsageError
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Culprit, Difference, Status
from pytest_tvm.core.text import count, quoted
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.compare import (
    as_array_like,
    compare,
    describe,
    lost_small_values,
    name_outputs,
)
from pytest_tvm.models.graph import all_nodes, label_of, subgraphs, writes
from pytest_tvm.worker.backends import compiler
from pytest_tvm.worker.backends import exceptions as faults
from pytest_tvm.worker.backends.environment import why_unavailable
from pytest_tvm.worker.builds import import_module, shapes_for
from pytest_tvm.worker.prepare.samples import Prepared, prepare

#: Stored outputs were often written with few digits; ONNX's own runner allows this much.
STORED_PRECISION = 1e-3
_STATUS_BY_STAGE = {
    "import": Status.IMPORT_ERROR,
    "compile": Status.COMPILE_ERROR,
    "run": Status.RUNTIME_ERROR,
}


def check(
    case: Case, *, watch_kernels: bool = False, keep_runs: bool = False, import_only: bool = False
) -> Outcome:
    try:
        if reason := why_unavailable(case.target, case.pipeline):
            raise NoVerdictError(Status.SKIPPED, reason)
        compiler.check_pipeline(case.pipeline)
        prepared = prepare(case)
        outcome = _run_samples(case, prepared, watch_kernels, import_only)
        outcome = replace(
            outcome, notes=tuple(dict.fromkeys([*prepared.data.notes, *outcome.notes]))
        )
    except InvalidModelError as error:
        outcome = Outcome(Status.INVALID_MODEL, str(error))
    except NoVerdictError as error:
        outcome = Outcome(error.status, str(error))
    return replace(outcome, runs=outcome.runs if keep_runs else (), seconds=marker.seconds())


def _run_samples(case: Case, prepared: Prepared, watch_kernels: bool, import_only: bool) -> Outcome:
    model, data = prepared.model, prepared.data
    names = [output.name for output in model.graph.output]
    outcome = Outcome(Status.PASSED, shapes=data.samples[0].shapes)
    shared_before = prepared.builds.shared
    runs: list[tuple[Sample, Values]] = []
    notes: list[str] = []
    for index, sample in enumerate(data.samples):
        marker.sample(index)
        try:
            if import_only:
                import_module(model, shapes_for(case, sample))
                continue
            build = prepared.builds.get(model, shapes_for(case, sample), case)
            returned = build.run(sample, watch_kernels=watch_kernels)
        except Exception as error:
            if not marker.position().in_tvm or isinstance(error, UsageError):
                raise
            return replace(_blame(error, model), shapes=sample.shapes, runs=((sample, {}),))
        marker.stage("compare")
        actual = name_outputs(names, returned)
        if isinstance(actual, Difference):
            return _mismatch([actual], sample)
        actual = {name: as_array_like(sample.expected.get(name), v) for name, v in actual.items()}
        runs.append((sample, actual))
        verdict = _judge(case, sample, actual, data.random_outputs)
        if verdict.status is Status.MISMATCH:
            return replace(verdict, runs=(runs[-1], *runs[:-1]))
        notes += verdict.notes
        if verdict.status is Status.INCONCLUSIVE:
            outcome = verdict
    if outcome.status is Status.PASSED and data.vacuity:
        outcome = replace(outcome, status=Status.INCONCLUSIVE, message=data.vacuity)
    elif outcome.status is Status.PASSED and data.weakness:
        notes.append(data.weakness)
    if prepared.builds.shared > shared_before:
        outcome = replace(outcome, shared_build=True)
    return replace(outcome, notes=tuple(notes), runs=tuple(runs))


def _judge(case: Case, sample: Sample, actual: Values, random_outputs: set[str]) -> Outcome:
    def against(expected: Values, other: Values = actual) -> list[Difference]:
        return compare(expected, other, case.tolerance, case.output_tolerances)

    differences = against(sample.expected)
    if sample.computed is not None and sample.stored is not None:
        apart = compare(sample.stored, sample.computed, STORED_PRECISION)
        note = "onnxruntime and the stored outputs disagree; TVM agrees with "
        if not differences and apart:
            return Outcome(Status.PASSED, notes=(note + "onnxruntime",))
        if not differences and (doubt := _doubt_on_small_values(case, sample, actual)):
            return Outcome(Status.INCONCLUSIVE, doubt, shapes=sample.shapes)
        if differences and not against(sample.stored):
            return Outcome(Status.PASSED, notes=(note + "the stored outputs",))
    if not differences:
        return Outcome(Status.PASSED)
    certain = [d for d in differences if d.output not in random_outputs or d.kind == "dtype"]
    certain += [d for d in differences if d not in certain and d.kind in ("shape", "type", "count")]
    if not certain:
        message = f"output {quoted(differences[0].output)} is random, also in onnxruntime"
        return Outcome(Status.INCONCLUSIVE, message, shapes=sample.shapes)
    is_close = all(d.error is not None and d.error <= STORED_PRECISION for d in certain)
    if sample.computed is None and is_close and case.tolerance is None:
        message = f"{describe(certain)}; stored outputs alone cannot tell that from rounding"
        return Outcome(Status.INCONCLUSIVE, message, shapes=sample.shapes)
    return _mismatch(certain, sample)


def _doubt_on_small_values(case: Case, sample: Sample, actual: Values) -> str | None:
    """The tolerance follows an output's largest values, but stored outputs vouch for all."""
    for name, stored in (sample.stored or {}).items():
        is_default = case.tolerance is None and name not in case.output_tolerances
        if is_default and (lost := lost_small_values(sample.expected[name], stored, actual[name])):
            return (
                f"output {quoted(name)} is within the tolerance, but has no correct digit in "
                f"{count(lost, 'small value')} on which onnxruntime and the stored outputs agree"
            )
    return None


def _mismatch(differences: list[Difference], sample: Sample) -> Outcome:
    return Outcome(
        Status.MISMATCH,
        describe(differences),
        shapes=sample.shapes,
        position=marker.position(),
        symptom=Symptom(Status.MISMATCH, differences[0].kind),
        differences=tuple(differences),
    )


def _blame(error: Exception, model: ModelProto) -> Outcome:
    """By stage, because the type and wording of an exception change between releases."""
    position = marker.position()
    status = _STATUS_BY_STAGE[position.stage]
    # Not bad_alloc: onnxruntime had room, so that comes of a size that TVM got wrong.
    if isinstance(error, MemoryError) and "bad_alloc" not in str(error):
        status = Status.OUT_OF_MEMORY
    outcome = Outcome(status, faults.summary(error), position=position, log=faults.backtrace(error))
    detail = faults.fingerprint(error, model)
    if status is Status.OUT_OF_MEMORY:
        return replace(outcome, symptom=Symptom(status, position.stage))
    if position.stage == "compile":
        step = position.step or "codegen"
        symptom = Symptom(status, f"{step}: {detail}", site=faults.relax_operator(error))
        return replace(outcome, symptom=symptom, culprit=Culprit(pass_name=step))
    if position.stage == "run":
        return replace(outcome, symptom=Symptom(status, detail))
    if isinstance(error, NotImplementedError) and (missing := compiler.unsupported_ops(model)):
        return _unsupported(outcome, model, missing)
    if type(error).__name__ == "OpNotImplemented" and "not supported for frontend" in str(error):
        return _unsupported(outcome, model, sorted(re.split(r",\s*", str(error).split(": ")[-1])))
    nodes = faults.importing_nodes(error)
    if not nodes:
        return replace(outcome, symptom=Symptom(status, detail))
    return replace(
        outcome,
        symptom=Symptom(status, detail, nodes[-1].op_type),
        culprit=Culprit(nodes[-1].op_type, label_of(nodes[-1])),
        suspect=next(iter(writes(nodes[0])), None),
    )


def _unsupported(outcome: Outcome, model: ModelProto, missing: list[str]) -> Outcome:
    op = missing[0]
    node = next((node for node in all_nodes(model.graph) if node.op_type == op), None)
    holders = (
        top
        for top in model.graph.node
        if top.op_type == op or any(n.op_type == op for g in subgraphs(top) for n in all_nodes(g))
    )
    return replace(
        outcome,
        status=Status.UNSUPPORTED,
        message=f"TVM has no converter for {', '.join(missing)}",
        symptom=Symptom(Status.UNSUPPORTED, "", op),
        culprit=Culprit(op, label_of(node) if node else None),
        suspect=next((name for top in holders for name in writes(top)), None),
        unsupported_ops=tuple(missing),
    )
