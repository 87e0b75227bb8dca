"""Telling a fault from rounding, and finding the node behind a mismatch.

TVM runs once more with every value exposed. Each node then runs alone in onnxruntime, on the
very inputs that it had in TVM, so that errors from earlier nodes do not count against it.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, NodeProto

from pytest_tvm.backends.reference import Reference, RefusalError, second_opinion
from pytest_tvm.case import Case, Outcome, Sample, Symptom, Value, Values
from pytest_tvm.check.builds import Builds, shapes_for
from pytest_tvm.check.compare import as_array_like, compare, compare_value, name_outputs
from pytest_tvm.check.prepare import prepare
from pytest_tvm.check.rounding import is_rounding, nudged
from pytest_tvm.check.search import arrays_in
from pytest_tvm.check.traits import traits_of
from pytest_tvm.graph import label_of, reads, writes
from pytest_tvm.result import Culprit, Difference, Status
from pytest_tvm.zoo.excerpt import Excerpter, ancestors, data_dependent, exposing, used_values
from pytest_tvm.zoo.weights import weight_bytes

#: How many times the rounding that was seen may be multiplied to explain a difference.
ROUNDING_MARGIN = 4
_SMALL_MODEL_NODES, _SMALL_MODEL_ELEMENTS = 100, 50_000


@dataclass(frozen=True)
class _Wrong:
    node: NodeProto
    difference: Difference
    feed: Values
    #: Only the dtype or the shape is off, which later nodes may not mind.
    is_cosmetic: bool = False
    #: Too much for rounding, but within the usual tolerance.
    is_slight: bool = False


def judge(case: Case, outcome: Outcome, *, with_opinion: bool) -> Outcome:
    """Refine a mismatch. It may gain a culprit, or turn out to be inconclusive."""
    prepared = prepare(case)
    model, sample = prepared.model, prepared.data.samples[outcome.position.sample]
    failing = [difference.output for difference in outcome.differences]
    exposed = (
        _run_exposed(case, model, sample, prepared.builds) if sample.computed is not None else None
    )
    wrong, unchecked = [], not exposed
    if exposed:
        findings = list(_check_nodes(model, sample, *exposed, failing))
        wrong, unchecked = [each for each in findings if each], None in findings
    if culprit := _pick(wrong, outcome.differences[0]):
        node = culprit.node
        detail = "nan" if _involves_only_nan(culprit) else culprit.difference.kind
        outcome = replace(
            outcome,
            symptom=Symptom(Status.MISMATCH, detail, node.op_type, traits_of(node, model)),
            culprit=Culprit(node.op_type, label_of(node)),
            suspect=writes(node)[0],
        )
        if detail == "nan":
            outcome = replace(outcome, notes=(*outcome.notes, "only the handling of NaN differs"))
    elif sample.computed is not None:
        seen = exposed[1] if exposed and not unchecked else None
        if reason := _rounding_evidence(model, sample, outcome, seen, case):
            message = f"{outcome.message}. Rounding explains it: {reason}"
            return replace(outcome, status=Status.INCONCLUSIVE, message=message, symptom=None)
    if with_opinion and (opinion := _opinion(case, model, sample)):
        outcome = replace(outcome, notes=(*outcome.notes, opinion))
    return outcome


def _run_exposed(
    case: Case, model: ModelProto, sample: Sample, builds: Builds
) -> tuple[Values, Values] | None:
    """Every value in onnxruntime, and as many as it will give in TVM."""
    try:
        expected = Reference(exposing(model, used_values(model.graph))).run(sample.feed)
    except RefusalError:
        return None
    everything = [n for n, value in expected.items() if isinstance(value, np.ndarray | list)]
    dynamic = data_dependent(model.graph, through_shapes=False)
    tensors = [n for n in everything if n in dynamic and isinstance(expected[n], np.ndarray)]
    for names in (everything, tensors):
        exposed = exposing(model, names)
        with contextlib.suppress(Exception):  # TVM cannot return every kind of value
            build = builds.get(exposed, shapes_for(case, sample), case)
            actual = name_outputs([each.name for each in exposed.graph.output], build.run(sample))
            if not isinstance(actual, Difference):
                return expected, {n: as_array_like(expected[n], v) for n, v in actual.items()}
    return None


def _check_nodes(
    model: ModelProto, sample: Sample, expected: Values, actual: Values, failing: list[str]
) -> Iterator[_Wrong | None]:
    """The nodes that are wrong on their own inputs. None for one that cannot be checked."""
    excerpter = Excerpter(model)
    values = {**sample.feed, **expected}
    for index in ancestors(model.graph, failing):
        node = model.graph.node[index]
        names = [name for name in writes(node) if name in actual]
        if all(_is_identical(expected[name], actual[name]) for name in names):
            continue
        part = excerpter.excerpt([node], values)
        values |= {name: _recast(expected[name], actual[name]) for name in names}
        try:
            reference = part and Reference(part[0])
            local = reference.run(part[1]) if part and reference else {}
        except RefusalError:
            local = {}
        for name in names:
            if not part or not reference or name not in local:
                yield None
            elif difference := compare_value(name, local[name], actual[name], 0.0):
                single, feed = part
                recast = _recast(local[name], actual[name])
                off = compare_value(name, local[name], recast, 0.0)
                is_numeric = off and off.total and isinstance(recast, np.ndarray)
                if is_numeric and is_rounding(single, reference, feed, name, local[name], recast):
                    off = None
                if off:
                    plain = compare_value(name, local[name], actual[name])
                    yield _Wrong(node, plain or difference, feed, is_slight=plain is None)
                elif not difference.total:
                    yield _Wrong(node, difference, feed, is_cosmetic=True)


def _is_identical(expected: Value, actual: Value) -> bool:
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        return expected.dtype == actual.dtype and np.array_equal(expected, actual)
    return not compare_value("", expected, actual, 0.0)


def _recast(expected: Value, actual: Value) -> Value:
    """TVM's value in onnxruntime's dtype and shape, where it fits."""
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return actual
    if np.squeeze(actual).shape == np.squeeze(expected).shape:
        actual = actual.reshape(expected.shape)
    with np.errstate(all="ignore"):
        return actual.astype(expected.dtype, copy=False)


def _pick(wrong: list[_Wrong], seen: Difference) -> _Wrong | None:
    cosmetic = {each.difference.output: each for each in wrong if each.is_cosmetic}
    if seen.output in cosmetic:  # follow a wrong dtype or rank back to where it began
        origin = cosmetic[seen.output]
        while earlier := [cosmetic[name] for name in reads(origin.node) if name in cosmetic]:
            origin = earlier[0]
        return origin
    ranked = sorted((each for each in wrong if not each.is_cosmetic), key=lambda w: w.is_slight)
    if not ranked:
        return None
    # A node that was handed the wrong rank is a victim.
    earlier = [cosmetic[name] for name in reads(ranked[0].node) if name in cosmetic]
    return _pick(wrong, earlier[0].difference) if earlier else ranked[0]


def _involves_only_nan(wrong: _Wrong) -> bool:
    """Also for integer outputs, as of ArgMax, which cannot show a NaN themselves."""
    if wrong.difference.kind != "values":
        return wrong.difference.kind == "nan"
    has_nan = any(a.dtype.kind == "f" and np.isnan(a).any() for a in arrays_in(wrong.feed))
    return has_nan and wrong.node.op_type in ("ArgMax", "ArgMin", "TopK", "Cast", "Hardmax")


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
