"""Judging each node by itself.

TVM runs once more with every value exposed. Each node then runs alone in the reference, on the
very inputs that it had in TVM, so that errors from earlier nodes do not count against it.
"""

import contextlib
import enum
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

from pytest_tvm.backends.builds import Builder, compiled
from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.result import Difference
from pytest_tvm.core.text import quoted
from pytest_tvm.core.trial import Sample, Trial
from pytest_tvm.judging.in_worker.exact import why_undefined
from pytest_tvm.judging.in_worker.rounding import Accuracy, accuracy_of
from pytest_tvm.judging.in_worker.witnesses import differ_only_at_ties, testimony_on
from pytest_tvm.models.compare import arrays_in, as_array_like, compare_value, name_outputs
from pytest_tvm.models.cutting import (
    Cutter,
    ancestors,
    data_dependent,
    exposing,
    lifted,
    used_values,
)
from pytest_tvm.models.graph import all_nodes, copy_of, label_of, reads, writes
from pytest_tvm.models.traits import traits_of, view_in


class Standing(enum.Enum):
    """What one node's result in TVM amounts to."""

    RIGHT = enum.auto()
    #: Further off than careful code would be, but an unlucky order of summing could do it.
    UNLUCKY = enum.auto()
    UNDEFINED = enum.auto()
    #: The specification shows that TVM is right and the reference wrong.
    OUTVOTED = enum.auto()
    UNCHECKED = enum.auto()
    WRONG = enum.auto()
    #: A witness contradicts the reference, but that proves nothing.
    DISPUTED = enum.auto()
    #: Too far off for rounding, but within the usual tolerance.
    SLIGHT = enum.auto()
    #: Only the dtype or the rank is off, which later nodes may not mind.
    COSMETIC = enum.auto()


@dataclass(frozen=True)
class Ruling:
    """The standing of one output of one node, with the evidence."""

    standing: Standing
    node: NodeProto
    #: The node as a model of its own, and the inputs that it had in TVM.
    single: ModelProto = field(default_factory=ModelProto)
    feed: Values = field(default_factory=dict)
    difference: Difference | None = None
    reason: str = ""
    accuracy: Accuracy | None = None
    #: For an If: the ruling in its branch that decided this one.
    inner: "Ruling | None" = None

    @property
    def name(self) -> str:
        if self.inner:
            return self.inner.name
        return f"{self.node.op_type} {quoted(label_of(self.node))}"


@dataclass(frozen=True)
class Rulings:
    """One run with every value exposed."""

    #: For the nodes behind the failing outputs whose values differ from the reference's.
    rulings: list[Ruling]
    #: What TVM computed, and what the reference did.
    values: Values
    expected: Values = field(default_factory=dict)

    def having(self, *standings: Standing) -> list[Ruling]:
        return [
            each for standing in standings for each in self.rulings if each.standing is standing
        ]

    def behind(self, graph: GraphProto, output: str) -> "Rulings":
        """The part of it that can affect one output."""
        nodes = list(
            all_nodes(GraphProto(node=[graph.node[i] for i in ancestors(graph, [output])]))
        )
        names = {output, *(name for node in nodes for name in writes(node))}
        rulings = [each for each in self.rulings if names.issuperset(writes(each.node))]
        return Rulings(rulings, {n: value for n, value in self.values.items() if n in names})

    def culprit(self, output: str) -> Ruling | None:
        """The node behind a difference in that output."""
        cosmetic = {n: each for each in self.having(Standing.COSMETIC) for n in writes(each.node)}
        ranked = self.having(Standing.WRONG, Standing.DISPUTED, Standing.SLIGHT)
        origin = cosmetic.get(output) or next(iter(ranked), None)
        # A node that was handed the wrong dtype or rank is a victim.
        misshapen = [each for each in ranked if each.difference and not each.difference.total]
        odd = cosmetic | {name: each for each in misshapen for name in writes(each.node)}
        while origin and (earlier := [odd[n] for n in reads(origin.node) if n in odd]):
            origin = earlier[0]
        return origin


def judge_nodes(
    trial: Trial,
    model: ModelProto,
    sample: Sample,
    outputs: list[str],
    known: Values | None = None,
    build: Builder = compiled,
    *,
    among: list[str] | None = None,
    is_lenient: bool = False,
) -> Rulings | None:
    """None if the reference or TVM cannot give the inner values. `known` are TVM's outputs.

    Only the values `among` are exposed, if given. With `is_lenient`, a node whose result is within
    the usual tolerance of the reference's gets no ruling.
    """
    try:
        expected = Reference(exposing(model, among or used_values(model.graph))).run(sample.feed)
    except RefusalError:
        return None
    everything = [n for n, value in expected.items() if isinstance(value, np.ndarray | list)]
    variable = data_dependent(model.graph, through_shapes=False)
    tensors = [n for n in everything if n in variable and isinstance(expected[n], np.ndarray)]
    for names in (everything, tensors):  # TVM cannot return every kind of value
        is_known = known and known.keys() >= set(names)
        if found := known if is_known else values_in_tvm(trial, model, sample, names, build):
            actual = {name: as_array_like(expected[name], each) for name, each in found.items()}
            rulings = list(_rulings(model, sample.feed, expected, actual, outputs, is_lenient))
            rulings = [_through_branch(trial, each, actual, build) for each in rulings]
            return Rulings(rulings, actual, expected)
    return None


def _through_branch(trial: Trial, ruling: Ruling, actual: Values, build: Builder) -> Ruling:
    """An If stands as the nodes of its branch do, provided that they give its result in TVM.

    Their values are added to `actual`.
    """
    if ruling.node.op_type != "If" or not ruling.difference or trial.toolchain.is_slow_to_repeat:
        return ruling
    name, branch = ruling.difference.output, _taken_branch(ruling)
    inner = branch and judge_nodes(
        trial, lifted(ruling.single, 0, branch), Sample(ruling.feed, None), [name], None, build
    )
    if not inner or compare_value(name, inner.values[name], actual[name]):
        return ruling
    actual |= inner.values | actual
    if culprit := inner.culprit(name):
        return replace(ruling, standing=culprit.standing, inner=culprit)
    doubts = inner.having(
        Standing.UNDEFINED, Standing.UNCHECKED, Standing.OUTVOTED, Standing.UNLUCKY
    )
    if not doubts:
        return replace(ruling, standing=Standing.RIGHT, reason="")
    return replace(ruling, standing=doubts[0].standing, reason=doubts[0].reason, inner=doubts[0])


def values_in_tvm(
    trial: Trial, model: ModelProto, sample: Sample, names: list[str], build: Builder
) -> Values:
    """The outputs and these inner values. Empty if TVM cannot give them."""
    exposed = exposing(model, names)
    with contextlib.suppress(TvmError):
        values = name_outputs(exposed, build(trial, sample, exposed).run(sample.feed))
        return {} if isinstance(values, Difference) else values
    return {}


def narrowed(trial: Trial, wrong: Ruling) -> Ruling:
    """The node inside an If that is at fault, without the modes that the fault does not need."""

    def still_wrong(model: ModelProto) -> Ruling | None:
        assert wrong.difference
        output = wrong.difference.output
        judged = judge_nodes(trial, model, Sample(wrong.feed, None), [output])
        return judged.culprit(output) if judged else None

    if trial.toolchain.is_slow_to_repeat:
        return wrong
    if wrong.inner:
        return narrowed(trial, wrong.inner)
    for index in reversed(range(len(wrong.node.attribute))):
        plainer = copy_of(wrong.single)
        del plainer.graph.node[0].attribute[index]
        if traits_of(plainer.graph.node[0], plainer) != traits_of(wrong.node, wrong.single):
            again = still_wrong(plainer)
            wrong = again if again and _kind(again) == _kind(wrong) else wrong
    return wrong


def _kind(ruling: Ruling) -> object:
    return ruling.difference and ruling.difference.kind


def _taken_branch(wrong: Ruling) -> GraphProto | None:
    condition = view_in(wrong.single, wrong.node, wrong.feed).value(0)
    wanted = "then_branch" if condition is not None and condition.all() else "else_branch"
    return next((each.g for each in wrong.node.attribute if each.name == wanted), None)


def _rulings(
    model: ModelProto,
    feed: Values,
    expected: Values,
    actual: Values,
    outputs: list[str],
    is_lenient: bool,
) -> Iterator[Ruling]:
    cutter, values = Cutter(model), feed | expected
    for index in ancestors(model.graph, outputs):
        node = model.graph.node[index]
        names = [name for name in writes(node) if name in actual]
        is_same = all(_is_identical(expected[name], actual[name]) for name in names)
        if is_same and not any(_has_infinity(actual[name]) for name in names):
            continue
        values |= {name: _recast(expected[name], actual[name]) for name in names}
        if is_lenient and not any(compare_value(n, expected[n], actual[n]) for n in names):
            continue
        part = cutter.cut([node], values)
        try:
            local = Reference(part[0]).sample(part[1]) if part else None
        except RefusalError:
            local = None
        for name in names:
            if part and local and name in local.expected:
                yield _rule(part[0], local, name, actual[name])
            else:
                yield Ruling(Standing.UNCHECKED, node)


def _rule(single: ModelProto, local: Sample, name: str, actual: Value) -> Ruling:
    """`local` is the reference's run of the node alone."""
    feed, expected = local.feed, local.expected[name]
    exactly = compare_value(name, expected, actual, 0.0)
    plainly = exactly and compare_value(name, expected, actual)
    ruling = Ruling(Standing.RIGHT, single.graph.node[0], single, feed, plainly or exactly)
    recast = _recast(expected, actual)
    off = exactly if recast is actual else compare_value(name, expected, recast, 0.0)
    if (not off or off.total) and (reason := why_undefined(single, feed, local.expected)):
        # Where both give the same integers, nothing has happened yet.
        is_harmless = not exactly and not _has_infinity(actual)
        return (
            ruling if is_harmless else replace(ruling, standing=Standing.UNDEFINED, reason=reason)
        )
    if off and off.total and differ_only_at_ties(single, feed, expected, actual):
        reason = "at a tie, TVM follows ONNX's formula, and the reference rounds to the other side"
        return replace(ruling, standing=Standing.OUTVOTED, reason=reason)
    if off and off.total and isinstance(recast, np.ndarray):
        accuracy = accuracy_of(single, local, name, recast)
        ruling = replace(ruling, accuracy=accuracy if accuracy.tvm is not None else None)
        if accuracy.is_possible and _has_infinity(recast) and not _has_infinity(expected):
            reason = "a sum overflows float16, which onnxruntime may hide by using float32"
            return replace(ruling, standing=Standing.UNDEFINED, reason=reason)
        if accuracy.is_possible:
            off = None
            ruling = ruling if accuracy.is_usual else replace(ruling, standing=Standing.UNLUCKY)
    if not off:
        is_cosmetic = exactly and not exactly.total
        return replace(ruling, standing=Standing.COSMETIC) if is_cosmetic else ruling
    if not plainly:
        return replace(ruling, standing=Standing.SLIGHT)
    testimony = testimony_on(single, local, name, actual)
    standings = {
        "tvm": Standing.OUTVOTED,
        "reference": Standing.WRONG,
        "disputed": Standing.DISPUTED,
    }
    return replace(ruling, standing=standings[testimony.winner], reason=testimony.text)


def _has_infinity(value: Value) -> bool:
    """A float16 infinity, which the reference may show here and yet not pass on."""
    return any(a.dtype == np.float16 and np.isinf(a).any() for a in arrays_in([value]))


def _is_identical(expected: Value, actual: Value) -> bool:
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        return expected.dtype == actual.dtype and np.array_equal(expected, actual)
    return not compare_value("", expected, actual, 0.0)


def _recast(expected: Value, actual: Value) -> Value:
    """TVM's value in the reference's dtype and shape, where it fits."""
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return actual
    if actual.shape != expected.shape and np.squeeze(actual).shape == np.squeeze(expected).shape:
        actual = actual.reshape(expected.shape)
    with np.errstate(all="ignore"):
        return actual.astype(expected.dtype, copy=False)
