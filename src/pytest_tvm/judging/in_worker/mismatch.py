"""The verdict on outputs that differ, from the rulings on single nodes."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto

from pytest_tvm.backends.builds import Builds
from pytest_tvm.backends.onnxruntime_session import RefusalError, Session
from pytest_tvm.backends.reference import Reference
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.case import Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Culprit, Difference, Status
from pytest_tvm.core.stock import table
from pytest_tvm.core.symptom import DECLARED_SHAPE, ONLY_NAN, Differs, Symptom
from pytest_tvm.core.text import quoted
from pytest_tvm.core.verdict import Verdict, verdict_of
from pytest_tvm.judging.in_worker.approximation import outputs_rounded_otherwise, overflows_float16
from pytest_tvm.judging.in_worker.bound import is_past_bound, what_would_settle
from pytest_tvm.judging.in_worker.declared import first_misdeclared
from pytest_tvm.judging.in_worker.nodes import (
    Ruling,
    Rulings,
    Standing,
    judge_nodes,
    narrowed,
    values_in_tvm,
)
from pytest_tvm.judging.in_worker.rounding import nudged
from pytest_tvm.models.compare import (
    TOLERANCES,
    arrays_in,
    as_array_like,
    compare,
    compare_value,
    describe,
    is_coarse,
    is_float,
    name_outputs,
)
from pytest_tvm.models.cutting import ancestors
from pytest_tvm.models.graph import all_nodes, label_of, reads, writes
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.operator import Rounding
from pytest_tvm.models.traits import traits_of

#: How many times the rounding that was seen may be multiplied to explain a difference.
ROUNDING_MARGIN = 4
#: Up to this many times the tolerance, right nodes make a right model in any type.
_NEAR = 10


def judge_mismatch(finding: Finding, builds: Builds) -> Verdict:
    trial, sample = finding.trial, finding.sample
    if sample.computed is None:
        return verdict_of(finding)
    if excused := _excused_without_passes(finding, builds) or _excused_by_a_pass(finding):
        return excused
    if trial.toolchain.rounding is table.Rounding.FLOAT16:  # each product would be judged wrong
        return verdict_of(finding)
    failing = [difference.output for difference in finding.differences]
    actual = name_outputs(
        finding.model, builds.get(trial, sample).run(trial, finding.position.sample)
    )
    known = None if isinstance(actual, Difference) else actual
    judged = judge_nodes(trial, finding.model, sample, failing, known, builds.exposing)
    if judged and (culprit := judged.culprit(failing[0])):
        return verdict_of(_charged(finding, culprit, judged))
    if judged and (overflow := _overflow_from_a_rewrite(finding, judged)):
        return verdict_of(overflow)
    if judged and not isinstance(actual, Difference):
        actual = {name: as_array_like(sample.expected[name], actual[name]) for name in failing}
        verdicts = _excuses(finding, judged, actual, builds)
        pairs = zip(finding.differences, verdicts, strict=True)
        if not (unexplained := [difference for difference, verdict in pairs if not verdict]):
            return max(filter(None, verdicts), key=lambda verdict: verdict.weight)
        finding = _about(finding, unexplained)
    if reason := _noise_in_the_reference(finding):
        return _put_down_to_rounding(finding, reason, judged)
    return verdict_of(finding)


def _excused_without_passes(finding: Finding, builds: Builds) -> Verdict | None:
    """The excuse that holds without the stock passes, if they leave the outputs as they are.

    Under them the nodes may be past judging, since a pass can fail on the values that are exposed.
    """
    trial, plain = finding.trial, finding.trial.with_passes(())
    if not trial.toolchain.passes:
        return None
    with contextlib.suppress(TvmError):
        ours, theirs = (
            builds.get(each, finding.sample).run(each, finding.position.sample)
            for each in (trial, plain)
        )
        if not compare_value("", theirs, ours):
            verdict = judge_mismatch(replace(finding, trial=plain), builds)
            return None if verdict.finding else verdict
    return None


def _excused_by_a_pass(finding: Finding) -> Verdict | None:
    """The verdict if a stock pass may round otherwise, and that explains the differences."""
    trial = finding.trial
    rounding = trial.toolchain.rounding
    if rounding is table.Rounding.KEPT or not all(each.total for each in finding.differences):
        return None
    if overflows_float16(finding):
        reason = "The passes compute in float16, which a value of this model does not fit"
        return Verdict(Status.INCONCLUSIVE, f"{finding.message}. {reason}")
    unexplained = finding.differences
    for outputs in outputs_rounded_otherwise(finding):
        unexplained = tuple(d for d in unexplained if not _explains(_about(finding, [d]), outputs))
        if not unexplained:
            break
    else:
        return None
    reason = "the passes may round otherwise, and that moves the reference as much"
    is_users = trial.tolerance is not None or bool(trial.output_tolerances)
    if is_users or any(is_past_bound(finding, each, None) for each in finding.differences):
        message = f"{finding.message}. Rounding explains it: {reason}"
        return Verdict(Status.INCONCLUSIVE, message, is_rounding=True)
    return Verdict(Status.PASSED, excuses={reason: finding.message})


def _about(finding: Finding, differences: list[Difference]) -> Finding:
    symptom = replace(finding.symptom, how=Differs(differences[0].kind))
    message = describe(differences)
    return replace(finding, symptom=symptom, differences=tuple(differences), message=message)


def _charged(finding: Finding, found: Ruling, judged: Rulings) -> Finding:
    culprit = narrowed(finding.trial, found)
    symptom, node = _symptom(culprit), culprit.node
    notes = []
    graph = finding.model.graph
    origin = None
    # A Shape only repeats what TVM believes of its input.
    if node.op_type in ("Shape", "Size") and (makers := ancestors(graph, node.input, 1)):
        origin = graph.node[makers[0]]
        symptom = Symptom(Status.MISMATCH, DECLARED_SHAPE, origin.op_type)
    later = symptom
    if symptom.how in (DECLARED_SHAPE, Differs("shape")):
        origin = first_misdeclared(finding, found.node, judged) or origin
    if origin:
        shown = f"{origin.op_type} {quoted(label_of(origin))}"
        notes.append(f"{culprit.name} shows that TVM is wrong about the shape of {shown}")
        node, symptom = origin, Symptom(Status.MISMATCH, DECLARED_SHAPE, origin.op_type)
    # Narrowing drops attributes, so its figures would be another node's.
    accuracy = (found.inner or found).accuracy
    if accuracy and symptom.how != ONLY_NAN and math.isfinite(accuracy.tvm or 0):
        notes.append(f"at {culprit.name}, on equal inputs, {accuracy}")
    is_disputed = culprit.standing is Standing.DISPUTED
    notes += [culprit.reason] if culprit.reason and not is_disputed else []
    notes += [_outvoted(each) for each in judged.having(Standing.OUTVOTED)[:1]]
    excused = judged.having(
        Standing.OUTVOTED, Standing.UNDEFINED, Standing.UNLUCKY, Standing.DISPUTED
    )
    # Other outputs may differ by rounding alone, so lead with one that the culprit feeds.

    def is_elsewhere(difference: Difference) -> bool:
        return found.node not in (graph.node[i] for i in ancestors(graph, [difference.output]))

    differences = sorted(finding.differences, key=is_elsewhere)
    former = [_symptom(each, reads_feed=False) for each in (*excused, culprit) if each.difference]
    return replace(
        finding.noting(*notes),
        differences=tuple(differences),
        symptom=symptom,
        message=describe(differences) + (f"; {culprit.reason}" if is_disputed else ""),
        seen_in=Culprit(node.op_type, label_of(node)),
        output=writes(found.node)[0],
        is_disputed=is_disputed,
        former_symptoms=tuple(dict.fromkeys(each for each in (*former, later) if each != symptom)),
    )


def _overflow_from_a_rewrite(finding: Finding, judged: Rulings) -> Finding | None:
    """A model that overflows float16 has itself to blame, but a rewrite must not make it so."""
    graph, original = finding.model.graph, finding.trial.original.value.graph
    own = {(node.op_type, *node.output) for node in all_nodes(original)}
    for difference in finding.differences:
        expected = arrays_in([finding.sample.expected[difference.output]])
        undefined = judged.behind(graph, difference.output).having(Standing.UNDEFINED)
        if not undefined or not all(np.isfinite(a).all() for a in expected if is_float(a.dtype)):
            continue
        node = (undefined[0].inner or undefined[0]).node
        made = arrays_in([judged.values.get(name) for name in writes(node)])
        is_half = any(each.dtype == np.float16 for each in (*made, *arrays_in(undefined[0].feed)))
        is_overflow = is_half and not all(np.isfinite(a).all() for a in made if is_float(a.dtype))
        if is_overflow and (node.op_type, *node.output) not in own:
            blame = f"{undefined[0].name}, which the rewrite brought, overflows float16"
            return replace(
                finding.noting("the original model is finite here, so the rewrite is at fault"),
                message=f"{finding.message}; {blame}",
                seen_in=Culprit(node.op_type, label_of(node)),
            )
    return None


def _symptom(ruling: Ruling, *, reads_feed: bool = True) -> Symptom:
    assert ruling.difference
    node, kind = ruling.node, ruling.difference.kind
    has_nan = any(a.dtype.kind == "f" and np.isnan(a).any() for a in arrays_in(ruling.feed))
    how = (
        ONLY_NAN if kind == "values" and has_nan and operator_of(node).hides_nan else Differs(kind)
    )
    traits = traits_of(node, ruling.single, ruling.feed if reads_feed else None)
    return Symptom(Status.MISMATCH, how, node.op_type, traits)


def _outvoted(ruling: Ruling) -> str:
    return f"the reference is wrong at {ruling.name}, and TVM right: {ruling.reason}"


def _excuses(
    finding: Finding, judged: Rulings, actual: Values, builds: Builds
) -> list[Verdict | None]:
    """One for each output, since what excuses one says nothing of another."""
    model = finding.model
    steps = [n for n in model.graph.node if _quantizes(n)]
    entries = sorted({name for node in steps for name in reads(node)} & judged.values.keys())
    fused = functools.cache(
        lambda: values_in_tvm(finding.trial, model, finding.sample, entries, builds.exposing)
    )
    return [
        _excuse(
            _about(finding, [each]),
            judged.behind(model.graph, each.output),
            {each.output: actual[each.output]},
            fused,
        )
        for each in finding.differences
    ]


def _quantizes(node: NodeProto) -> bool:
    nodes = all_nodes(GraphProto(node=[node]))
    return any(operator_of(each).rounding is Rounding.QUANTIZING for each in nodes)


def _excuse(
    finding: Finding, judged: Rulings, actual: Values, fused: Callable[[], Values]
) -> Verdict | None:
    """The verdict where no node is wrong. None if the output's difference is still unexplained.

    `fused` gives TVM's values with only what goes into quantisation steps exposed.
    """
    for ruling in judged.having(Standing.UNDEFINED):
        return Verdict(Status.INCONCLUSIVE, f"{finding.message}. At {ruling.name} {ruling.reason}")
    outvoted, graph = judged.having(Standing.OUTVOTED), finding.model.graph
    is_checked = not judged.having(Standing.UNCHECKED)
    coarse = {a.dtype.name for a in arrays_in(judged.values) if is_coarse(a.dtype)}
    steps = any(_quantizes(graph.node[index]) for index in ancestors(graph, actual))
    # Exposing values keeps TVM from fusing, so the rulings hold only if it changed nothing.
    tolerance = max((TOLERANCES.get(name, 0.0) for name in coarse), default=0.0) or None
    is_same_program = not compare(actual, judged.values) or (
        not compare(actual, judged.values, tolerance) and _explains(finding, judged.values)
    )
    if steps and not is_same_program and _fusion_is_wrong(graph, judged, fused(), tolerance):
        return verdict_of(
            finding.noting("each node is right alone, so the fault lies in their fusion")
        )
    if outvoted and is_same_program:
        status = Status.PASSED if is_checked else Status.INCONCLUSIVE
        message = "" if is_checked else f"{finding.message}, and not every node could be checked"
        return Verdict(status, message, notes=(_outvoted(outvoted[0]),))
    if not is_checked or not (is_same_program or _explains(finding, judged.values)):
        return None
    trial = finding.trial
    is_users = trial.tolerance is not None or not trial.output_tolerances.keys().isdisjoint(actual)
    [difference] = finding.differences
    is_near = (difference.error or math.inf) <= _NEAR * (difference.allowed or 0)
    is_shown_right = is_same_program and not judged.having(Standing.UNLUCKY)
    if is_shown_right and (steps or coarse or is_near) and not is_users:
        if unsettled := _unsettled(finding, judged):
            return replace(unsettled, is_past_bound=True)
        why = (
            f"{min(coarse)} rounds differently in TVM" if coarse else "the model magnifies rounding"
        )
        why = "quantisation steps flipped" if steps else why
        note = f"{why}, but each node is as near the exact result as its type allows"
        return Verdict(Status.PASSED, excuses={note: finding.message})
    reason = "each node agrees with the reference when both get the same inputs"
    if judged.having(Standing.UNLUCKY):
        reason = "no node is further off than an unlucky order of summing could take it"
    if measured := [each for each in judged.rulings if each.accuracy]:
        worst = max(measured, key=lambda each: (each.accuracy and each.accuracy.tvm) or 0)
        reason += f". The furthest off is {worst.name}: {worst.accuracy}"
    return _put_down_to_rounding(finding, reason, judged)


def _fusion_is_wrong(
    graph: GraphProto, judged: Rulings, fused: Values, tolerance: float | None
) -> bool:
    """A flipped step hides any error behind it, so look at what goes into the steps.

    With only those values exposed, TVM still fuses the rest. The first that differs from the
    unfused run differs either in its last digits, or by a fault.
    """
    both = fused.keys() & judged.values.keys()
    for name in (name for node in graph.node for name in writes(node) if name in both):
        if compare_value(name, judged.values[name], fused[name], 0.0):
            return bool(compare_value(name, judged.values[name], fused[name], tolerance))
    return False


def _put_down_to_rounding(finding: Finding, reason: str, judged: Rulings | None) -> Verdict:
    message = f"{finding.message}. Rounding explains it: {reason}"
    return _unsettled(finding, judged) or Verdict(Status.INCONCLUSIVE, message, is_rounding=True)


def _unsettled(finding: Finding, judged: Rulings | None) -> Verdict | None:
    """The verdict if an output is further off than rounding excuses."""
    for difference in finding.differences:
        if is_past_bound(finding, difference, judged):
            advice = what_would_settle(finding, difference, judged)
            return Verdict(Status.INCONCLUSIVE, f"{describe([difference])}. {advice}")
    return None


def _noise_in_the_reference(finding: Finding) -> str | None:
    """With no word on single nodes, only an error in values can be put down to rounding."""
    if any(difference.kind != "values" for difference in finding.differences):
        return None
    model, feed, random = finding.model, finding.sample.feed, np.random.default_rng(0)
    with contextlib.suppress(RefusalError):
        if _explains(finding, Session(model, optimise=True).run(feed)):
            return "onnxruntime differs from itself as much when it optimises the graph"
    with contextlib.suppress(RefusalError):
        reference = Reference(model)
        if any(_explains(finding, reference.run(nudged(feed, random))) for _ in range(4)):
            return "the reference's own outputs move as much when the inputs move by a last digit"
    return None


def _explains(finding: Finding, outputs: Values) -> bool:
    """Whether these outputs, known to be innocent, are about as far off as TVM's."""
    noise = {each.output: each for each in compare(finding.sample.expected, outputs, 0.0)}
    return all(_is_within(each, noise.get(each.output)) for each in finding.differences)


def _is_within(difference: Difference, noise: Difference | None) -> bool:
    if noise is None or noise.kind != difference.kind or difference.kind in ("dtype", "type"):
        return False
    if difference.error is not None and noise.error is not None:
        return difference.error <= ROUNDING_MARGIN * noise.error
    if not difference.total:
        return difference.summary == noise.summary
    return noise.error is None and difference.wrong <= ROUNDING_MARGIN * noise.wrong
