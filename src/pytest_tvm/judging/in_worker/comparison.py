"""Comparing TVM's outputs for one sample with the expected ones."""

from dataclasses import replace

from pytest_tvm.backends.reference import second_opinion
from pytest_tvm.core.case import Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Difference, Status
from pytest_tvm.core.symptom import Differs, Symptom
from pytest_tvm.core.text import count, quoted
from pytest_tvm.core.trial import ONNX_REFERENCE, Sample, Trial
from pytest_tvm.core.verdict import Verdict, verdict_of
from pytest_tvm.models.compare import (
    STORED_PRECISION,
    compare,
    describe,
    lost_small_values,
)


def judge_sample(trial: Trial, sample: Sample, actual: Values) -> Verdict:
    def against(expected: Values) -> list[Difference]:
        return compare(expected, actual, trial.tolerance, trial.output_tolerances)

    differences = against(sample.expected)
    if sample.computed is not None and sample.stored is not None:
        apart = compare(sample.stored, sample.computed, STORED_PRECISION)
        note = f"{sample.source} and the stored outputs disagree; TVM agrees with "
        if not differences and apart:
            return Verdict(Status.PASSED, notes=(note + sample.source,))
        if not differences and (doubt := _doubt_on_small_values(trial, sample, actual)):
            return Verdict(Status.INCONCLUSIVE, doubt, shapes=sample.shapes)
        if differences and not against(sample.stored):
            if not _has_two_references(trial, sample):
                return Verdict(Status.PASSED, notes=(note + "the stored outputs",))
            return mismatch_of(differences, trial).noting(
                f"TVM agrees with the stored outputs, but {sample.source} and {ONNX_REFERENCE} "
                "agree against them"
            )
    if not differences:
        return Verdict(Status.PASSED)
    certain = [
        d
        for d in differences
        if d.output not in trial.data.value.random_outputs or d.kind == "dtype"
    ]
    certain += [d for d in differences if d not in certain and d.kind in ("shape", "type", "count")]
    if not certain:
        message = f"output {quoted(differences[0].output)} is random, also in onnxruntime"
        return Verdict(Status.INCONCLUSIVE, message, shapes=sample.shapes)
    is_close = all(d.error is not None and d.error <= STORED_PRECISION for d in certain)
    if sample.computed is None and is_close and trial.tolerance is None:
        message = f"{describe(certain)}; stored outputs alone cannot tell that from rounding"
        return Verdict(Status.INCONCLUSIVE, message, shapes=sample.shapes)
    return mismatch_of(certain, trial)


def _has_two_references(trial: Trial, sample: Sample) -> bool:
    """Whether onnx.reference sides with onnxruntime, and not with the stored outputs."""
    if sample.source == ONNX_REFERENCE:
        return False
    second = second_opinion(trial.original.value, sample.feed)
    if second is None or compare(sample.expected, second):
        return False
    return bool(compare(sample.stored or {}, second))


def _doubt_on_small_values(trial: Trial, sample: Sample, actual: Values) -> str | None:
    """The tolerance follows an output's largest values, but stored outputs vouch for all."""
    for name, stored in (sample.stored or {}).items():
        is_default = trial.tolerance is None and name not in trial.output_tolerances
        if is_default and (lost := lost_small_values(sample.expected[name], stored, actual[name])):
            return (
                f"output {quoted(name)} is within the tolerance, but has no correct digit in "
                f"{count(lost, 'small value')} on which the reference and the stored outputs agree"
            )
    return None


def mismatch_of(differences: list[Difference], trial: Trial) -> Verdict:
    symptom = Symptom(Status.MISMATCH, Differs(differences[0].kind))
    finding = Finding(symptom, describe(differences), trial, marker.position())
    return verdict_of(replace(finding, differences=tuple(differences)))
