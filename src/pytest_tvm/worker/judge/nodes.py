"""Finding the node behind a mismatch.

TVM runs once more with every value exposed. Each node then runs alone in onnxruntime, on the
very inputs that it had in TVM, so that errors from earlier nodes do not count against it.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.result import Difference
from pytest_tvm.core.trial import Sample, Trial
from pytest_tvm.models.compare import as_array_like, compare_value, name_outputs
from pytest_tvm.models.cutting import (
    Cutter,
    ancestors,
    data_dependent,
    exposing,
    lifted,
    used_values,
)
from pytest_tvm.models.graph import constants_of, copy_of, reads, small_array, writes
from pytest_tvm.models.traits import traits_of
from pytest_tvm.worker.backends.compiler import Compilation
from pytest_tvm.worker.backends.passes import PassWatcher
from pytest_tvm.worker.backends.reference import Reference, RefusalError
from pytest_tvm.worker.judge.rounding import is_rounding


@dataclass(frozen=True)
class WrongNode:
    """A node that is wrong in TVM even on the inputs that TVM gave it."""

    node: NodeProto
    difference: Difference
    #: The node as a model of its own, and the inputs that it had in TVM.
    single: ModelProto
    feed: Values
    #: Only the dtype or the shape is off, which later nodes may not mind.
    is_cosmetic: bool = False
    #: Too much for rounding, but within the usual tolerance.
    is_slight: bool = False


def inspect(
    trial: Trial, model: ModelProto, sample: Sample, differences: Sequence[Difference]
) -> tuple[WrongNode | None, Values | None]:
    """The node behind these differences, and TVM's values if every node could be checked."""
    exposed = _run_exposed(trial, model, sample) if sample.computed is not None else None
    if not exposed:
        return None, None
    failing = [difference.output for difference in differences]
    findings = list(_check_nodes(model, sample, *exposed, failing))
    culprit = _pick([each for each in findings if each], differences[0])
    return culprit, None if None in findings else exposed[1]


def narrowed(trial: Trial, wrong: WrongNode) -> WrongNode:
    """The node inside an If that is at fault, without the modes that the fault does not need."""

    def still_wrong(model: ModelProto) -> WrongNode | None:
        try:
            sample = Sample(wrong.feed, Reference(model).run(wrong.feed))
        except RefusalError:
            return None
        return inspect(trial, model, sample, [wrong.difference])[0]

    if trial.toolchain.steps.tunes:  # each try would tune again
        return wrong
    if wrong.node.op_type == "If":
        branch = _taken_branch(wrong)
        inner = branch and still_wrong(lifted(wrong.single, 0, branch))
        return narrowed(trial, inner) if inner else wrong
    for index in reversed(range(len(wrong.node.attribute))):
        plainer = copy_of(wrong.single)
        del plainer.graph.node[0].attribute[index]
        if traits_of(plainer.graph.node[0], plainer) != traits_of(wrong.node, wrong.single):
            again = still_wrong(plainer)
            wrong = again if again and again.difference.kind == wrong.difference.kind else wrong
    return wrong


def outputs_in_tvm(trial: Trial, model: ModelProto, sample: Sample) -> Values | Difference:
    program = Compilation(trial.toolchain).load(model, trial.frozen_shapes(sample))
    return name_outputs(model, program.compile(PassWatcher()).run(sample.feed))


def _taken_branch(wrong: WrongNode) -> GraphProto | None:
    name = wrong.node.input[0]
    condition = wrong.feed.get(name, small_array(constants_of([wrong.single.graph]).get(name)))
    wanted = "then_branch" if np.all(condition) else "else_branch"
    return next((each.g for each in wrong.node.attribute if each.name == wanted), None)


def _run_exposed(trial: Trial, model: ModelProto, sample: Sample) -> tuple[Values, Values] | None:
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
            actual = outputs_in_tvm(trial, exposed, sample)
            if not isinstance(actual, Difference):
                return expected, {n: as_array_like(expected[n], v) for n, v in actual.items()}
    return None


def _check_nodes(
    model: ModelProto, sample: Sample, expected: Values, actual: Values, failing: list[str]
) -> Iterator[WrongNode | None]:
    """The nodes that are wrong on their own inputs. None for one that cannot be checked."""
    cutter = Cutter(model)
    values = {**sample.feed, **expected}
    for index in ancestors(model.graph, failing):
        node = model.graph.node[index]
        names = [name for name in writes(node) if name in actual]
        if all(_is_identical(expected[name], actual[name]) for name in names):
            continue
        part = cutter.cut([node], values)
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
                    yield WrongNode(
                        node, plain or difference, single, feed, is_slight=plain is None
                    )
                elif not difference.total:
                    yield WrongNode(node, difference, single, feed, is_cosmetic=True)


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


def _pick(wrong: list[WrongNode], seen: Difference) -> WrongNode | None:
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
