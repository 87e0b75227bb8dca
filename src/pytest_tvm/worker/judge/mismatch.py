"""Telling a fault from rounding, after a mismatch."""

import contextlib
from dataclasses import replace

import numpy as np
from onnx import ModelProto, helper

from pytest_tvm.core.case import Case, Outcome, Sample, Symptom, Values
from pytest_tvm.core.result import Culprit, Difference, Status
from pytest_tvm.models.compare import compare, name_outputs, widen
from pytest_tvm.models.graph import label_of, writes
from pytest_tvm.models.traits import traits_of
from pytest_tvm.models.weights import weight_bytes
from pytest_tvm.worker.backends.reference import Reference, RefusalError, second_opinion
from pytest_tvm.worker.builds import shapes_for
from pytest_tvm.worker.judge.nodes import WrongNode, inspect, narrowed
from pytest_tvm.worker.judge.rounding import nudged
from pytest_tvm.worker.prepare.samples import prepare
from pytest_tvm.worker.prepare.search import arrays_in

#: How many times the rounding that was seen may be multiplied to explain a difference.
ROUNDING_MARGIN = 4
_SMALL_MODEL_NODES, _SMALL_MODEL_ELEMENTS = 100, 50_000


def judge(case: Case, outcome: Outcome, *, with_opinion: bool) -> Outcome:
    """Refine a mismatch. It may gain a culprit, or turn out to be inconclusive."""
    prepared = prepare(case)
    model, sample = prepared.model, prepared.data.samples[outcome.position.sample]
    found, seen = inspect(case, model, sample, prepared.builds, outcome.differences)
    if found:
        culprit = narrowed(case, found, prepared.builds)
        node = culprit.node
        detail = "nan" if _involves_only_nan(culprit) else culprit.difference.kind
        outcome = replace(
            outcome,
            symptom=Symptom(Status.MISMATCH, detail, node.op_type, traits_of(node, culprit.single)),
            culprit=Culprit(node.op_type, label_of(node)),
            suspect=writes(found.node)[0],
        )
        if _is_cast_out_of_range(culprit):
            note = "the values do not fit the type, and ONNX leaves such a Cast undefined"
            outcome = replace(outcome, notes=(*outcome.notes, note))
        if detail == "nan":
            outcome = replace(outcome, notes=(*outcome.notes, "only the handling of NaN differs"))
    elif reason := sample.computed and _rounding_evidence(model, sample, outcome, seen, case):
        message = f"{outcome.message}. Rounding explains it: {reason}"
        return replace(outcome, status=Status.INCONCLUSIVE, message=message, symptom=None)
    if with_opinion and (opinion := _opinion(case, model, sample)):
        outcome = replace(outcome, notes=(*outcome.notes, opinion))
    return outcome


def _involves_only_nan(wrong: WrongNode) -> bool:
    """Also for integer outputs, as of ArgMax, which cannot show a NaN themselves."""
    if wrong.difference.kind != "values":
        return wrong.difference.kind == "nan"
    has_nan = any(a.dtype.kind == "f" and np.isnan(a).any() for a in arrays_in(wrong.feed))
    return has_nan and wrong.node.op_type in ("ArgMax", "ArgMin", "TopK", "Cast", "Hardmax")


def _is_cast_out_of_range(wrong: WrongNode) -> bool:
    source = wrong.feed.get(wrong.node.input[0]) if wrong.node.op_type == "Cast" else None
    if not isinstance(source, np.ndarray) or source.dtype.kind != "f":
        return False
    dtype = helper.tensor_dtype_to_np_dtype(helper.get_node_attr_value(wrong.node, "to"))
    if dtype.kind not in "iu":
        return False
    limits, wide = np.iinfo(dtype), widen(source)
    return bool(((wide <= limits.min - 1.0) | (wide >= limits.max + 1.0)).any())


def _rounding_evidence(
    model: ModelProto, sample: Sample, outcome: Outcome, exposed: Values | None, case: Case
) -> str | None:
    def explains(outputs: Values) -> bool:
        noise = {d.output: d for d in compare(sample.expected, outputs, 0.0)}
        return all(_is_within(each, noise.get(each.output)) for each in outcome.differences)

    # Exposing values changes what TVM compiles. If that cures the outputs, the fault is real.
    if exposed is not None and explains(exposed):
        return "each node agrees with onnxruntime when both get the same inputs"
    random = np.random.default_rng(case.seed)
    with contextlib.suppress(RefusalError):
        if explains(Reference(model, optimise=True).run(sample.feed)) and _is_small(outcome):
            return "onnxruntime differs from itself as much when it optimises the graph"
        reference = Reference(model)
        nudges = (reference.run(nudged(sample.feed, random)) for _ in range(4))
        if _is_small(outcome) and any(map(explains, nudges)):
            return "onnxruntime's own outputs move as much when the inputs move by a last digit"
    return None


def _is_small(outcome: Outcome) -> bool:
    """With no word on single nodes, only an error in values can be put down to rounding."""
    return all(difference.kind == "values" for difference in outcome.differences)


def _is_within(difference: Difference, noise: Difference | None) -> bool:
    if noise is None or noise.kind != difference.kind or difference.kind in ("dtype", "type"):
        return False
    if difference.error is not None and noise.error is not None:
        return difference.error <= ROUNDING_MARGIN * noise.error
    if not difference.total:
        return difference.summary == noise.summary
    return noise.error is None and difference.wrong <= ROUNDING_MARGIN * noise.wrong


def _opinion(case: Case, model: ModelProto, sample: Sample) -> str | None:
    elements = sum(array.size for array in arrays_in(sample.feed) + arrays_in(sample.expected))
    is_small = len(model.graph.node) <= _SMALL_MODEL_NODES and elements <= _SMALL_MODEL_ELEMENTS
    other = second_opinion(model, sample.feed) if is_small and not weight_bytes(model) else None
    if other is None:
        return None
    if not compare(sample.expected, other):
        reference = "the stored outputs" if sample.computed is None else "onnxruntime"
        return f"onnx.reference agrees with {reference}"
    returned = prepare(case).builds.get(model, shapes_for(case, sample), case).run(sample)
    actual = name_outputs([output.name for output in model.graph.output], returned)
    if not isinstance(actual, Difference) and not compare(other, actual):
        return "onnx.reference agrees with TVM: read the operator's specification before reporting"
    return "onnx.reference agrees with neither"
