"""Telling a fault from rounding, after a mismatch."""

import contextlib
from dataclasses import replace

import numpy as np
from onnx import helper

from pytest_tvm.core.case import Values
from pytest_tvm.core.finding import Finding, Symptom
from pytest_tvm.core.result import Culprit, Difference, Status
from pytest_tvm.core.verdict import Verdict, verdict_of
from pytest_tvm.models.compare import compare, name_outputs, widen
from pytest_tvm.models.graph import label_of, writes
from pytest_tvm.models.traits import traits_of
from pytest_tvm.models.weights import weight_bytes
from pytest_tvm.worker.backends.reference import Reference, RefusalError, second_opinion
from pytest_tvm.worker.builds import Builds
from pytest_tvm.worker.judge.nodes import WrongNode, inspect, narrowed
from pytest_tvm.worker.judge.rounding import nudged
from pytest_tvm.worker.prepare.search import arrays_in

#: How many times the rounding that was seen may be multiplied to explain a difference.
ROUNDING_MARGIN = 4
_SMALL_MODEL_NODES, _SMALL_MODEL_ELEMENTS = 100, 50_000


def judge(finding: Finding, builds: Builds, *, with_opinion: bool) -> Verdict:
    """Refine a mismatch. It may gain a culprit, or turn out to be inconclusive."""
    trial, model, sample = finding.trial, finding.model, finding.sample
    found, seen = inspect(trial, model, sample, finding.differences)
    if found:
        culprit = narrowed(trial, found)
        node = culprit.node
        detail = "nan" if _involves_only_nan(culprit) else culprit.difference.kind
        finding = replace(
            finding,
            symptom=Symptom(Status.MISMATCH, detail, node.op_type, traits_of(node, culprit.single)),
            culprit=Culprit(node.op_type, label_of(node)),
            suspect=writes(found.node)[0],
        )
        if _is_cast_out_of_range(culprit):
            note = "the values do not fit the type, and ONNX leaves such a Cast undefined"
            finding = finding.noting(note)
        if detail == "nan":
            finding = finding.noting("only the handling of NaN differs")
    elif reason := sample.computed and _rounding_evidence(finding, seen):
        message = f"{finding.message}. Rounding explains it: {reason}"
        return Verdict(Status.INCONCLUSIVE, message)
    if with_opinion and (opinion := _opinion(finding, builds)):
        finding = finding.noting(opinion)
    return verdict_of(finding)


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


def _rounding_evidence(finding: Finding, exposed: Values | None) -> str | None:
    model, sample = finding.model, finding.sample

    def explains(outputs: Values) -> bool:
        noise = {d.output: d for d in compare(sample.expected, outputs, 0.0)}
        return all(_is_within(each, noise.get(each.output)) for each in finding.differences)

    # Exposing values changes what TVM compiles. If that cures the outputs, the fault is real.
    if exposed is not None and explains(exposed):
        return "each node agrees with onnxruntime when both get the same inputs"
    random = np.random.default_rng(0)
    with contextlib.suppress(RefusalError):
        if explains(Reference(model, optimise=True).run(sample.feed)) and _is_small(finding):
            return "onnxruntime differs from itself as much when it optimises the graph"
        reference = Reference(model)
        nudges = (reference.run(nudged(sample.feed, random)) for _ in range(4))
        if _is_small(finding) and any(map(explains, nudges)):
            return "onnxruntime's own outputs move as much when the inputs move by a last digit"
    return None


def _is_small(finding: Finding) -> bool:
    """With no word on single nodes, only an error in values can be put down to rounding."""
    return all(difference.kind == "values" for difference in finding.differences)


def _is_within(difference: Difference, noise: Difference | None) -> bool:
    if noise is None or noise.kind != difference.kind or difference.kind in ("dtype", "type"):
        return False
    if difference.error is not None and noise.error is not None:
        return difference.error <= ROUNDING_MARGIN * noise.error
    if not difference.total:
        return difference.summary == noise.summary
    return noise.error is None and difference.wrong <= ROUNDING_MARGIN * noise.wrong


def _opinion(finding: Finding, builds: Builds) -> str | None:
    trial, model, sample = finding.trial, finding.model, finding.sample
    elements = sum(array.size for array in arrays_in(sample.feed) + arrays_in(sample.expected))
    is_small = len(model.graph.node) <= _SMALL_MODEL_NODES and elements <= _SMALL_MODEL_ELEMENTS
    other = second_opinion(model, sample.feed) if is_small and not weight_bytes(model) else None
    if other is None:
        return None
    if not compare(sample.expected, other):
        reference = "the stored outputs" if sample.computed is None else "onnxruntime"
        return f"onnx.reference agrees with {reference}"
    actual = name_outputs(model, builds.get(trial, sample).run(trial, finding.position.sample))
    if not isinstance(actual, Difference) and not compare(other, actual):
        return "onnx.reference agrees with TVM: read the operator's specification before reporting"
    return "onnx.reference agrees with neither"
