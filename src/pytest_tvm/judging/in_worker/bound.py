"""How far rounding may take an output, and what would settle a case that is further off."""

import numpy as np
from onnx import GraphProto, NodeProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Difference
from pytest_tvm.core.text import quoted
from pytest_tvm.judging.in_worker.nodes import Rulings, Standing
from pytest_tvm.models.compare import arrays_in, compare_value, is_coarse, is_float, widen
from pytest_tvm.models.cutting import ancestors, exposing, used_values
from pytest_tvm.models.graph import label_of, reads, writes
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.operator import Rounding

#: As a share of the output's scale. For indices and booleans, as a share of their number.
BOUND = 0.1
_MOST_NAMED = 3


def is_past_bound(finding: Finding, difference: Difference, judged: Rulings | None) -> bool:
    """Whether an output is too far off to be of use, whatever the reason."""
    if difference.error is not None:
        return difference.error > BOUND
    name = difference.output
    expected = finding.sample.expected[name]
    if difference.kind != "values" or _holds_floats(expected):
        return True  # another shape, or a NaN or an infinity in another place
    if difference.wrong <= BOUND * difference.total:
        return False
    if not judged or not _counts_steps(
        finding.model.graph, name, finding.sample.feed | judged.values
    ):
        return True
    actual = judged.values[name]
    if not isinstance(expected, np.ndarray) or np.shape(actual) != expected.shape:
        return True
    return bool(
        np.abs(widen(actual) - widen(expected)).max() > BOUND * np.abs(widen(expected)).max()
    )


def what_would_settle(finding: Finding, difference: Difference, judged: Rulings | None) -> str:
    """Sentences for an output that is past the bound."""
    graph, name = finding.model.graph, difference.output
    nodes = [graph.node[index] for index in ancestors(graph, [name])]
    turn = judged and _first_past_bound(finding, nodes, judged.values)
    where, remedies = "", []
    if judged and turn:
        values = finding.sample.feed | judged.values
        is_tie = operator_of(turn).rounding in (Rounding.NONE, Rounding.QUANTIZING)
        where = f" A near tie tips at {_name(turn)}." if is_tie else f" It grows at {_name(turn)}."
        sources = _sources(graph, turn, judged)
        made = arrays_in([values.get(each) for node in sources for each in writes(node)])
        if narrow := [each.dtype for each in made if is_float(each.dtype) and each.itemsize < 8]:
            wider = "float32" if any(map(is_coarse, narrow)) else "float64"
            rest = "" if sources == [turn] else f" and what follows up to {_name(turn)}"
            remedies.append(f"compute {', '.join(map(_name, sources))}{rest} in {wider}")
    if inputs := [each for node in nodes for each in reads(node) if each in finding.sample.feed]:
        remedies.append(f"give input {quoted(inputs[0])} values like your own in tvm-zoo.toml")
    if difference.error is None:
        remedies.append("accept it in pytest_tvm_compare")
    else:
        remedies.append(
            f"accept it with tolerance = {difference.error:g} for output {quoted(name)}"
        )
    return f"No node is wrong, but that is more than rounding excuses.{where} " + (
        f"To settle it, {'; or '.join(remedies)}"
    )


def _first_past_bound(finding: Finding, nodes: list[NodeProto], actual: Values) -> NodeProto | None:
    """The first node that is so far off, of those whose error stays so large up to the output."""
    model = finding.model
    names = [name for name in used_values(model.graph) if name in actual]
    try:
        expected = Reference(exposing(model, names)).run(finding.sample.feed)
    except RefusalError:
        return None
    off = {name for name in names if compare_value(name, expected[name], actual[name], BOUND)}
    makers = {name: node for node in nodes for name in writes(node)}
    turn = nodes[-1] if nodes else None
    while turn and (earlier := [makers[each] for each in reads(turn) if each in off]):
        turn = earlier[0]
    return turn


def _sources(graph: GraphProto, turn: NodeProto, judged: Rulings) -> list[NodeProto]:
    """The sums before a node that lose most, or else the last node before it that rounds."""
    before = [graph.node[index] for index in ancestors(graph, writes(turn))]
    losses = [
        (each.accuracy.tvm, each.node)
        for each in judged.having(Standing.RIGHT, Standing.UNLUCKY)
        if each.accuracy and each.accuracy.tvm and each.node in before
    ]
    most = max((loss for loss, _ in losses), default=0.0)
    worst = [node for loss, node in losses if loss >= most / 10]
    rounding = [node for node in before[:-1] if operator_of(node).rounding is not Rounding.NONE]
    return [node for node in before if node in worst][:_MOST_NAMED] or rounding[-1:] or [turn]


def _counts_steps(graph: GraphProto, output: str, values: Values) -> bool:
    """Whether its integers are rounded floats, so that a neighbour is nearly right."""
    nodes = (graph.node[index] for index in ancestors(graph, [output]))
    return all(
        node.op_type in ("Cast", "CastLike", "Shape", "Size")
        or operator_of(node).rounding is Rounding.QUANTIZING
        for node in nodes
        if any(_holds_floats(values.get(name)) for name in reads(node))
        and not all(_holds_floats(values[name]) for name in writes(node) if name in values)
    )


def _holds_floats(value: Value) -> bool:
    return any(is_float(each.dtype) for each in arrays_in([value]))


def _name(node: NodeProto) -> str:
    return f"{node.op_type} {quoted(label_of(node))}"
