"""A Loop or a Scan with a fixed number of rounds, written out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.models.graph import subgraphs
from pytest_tvm.models.operators import operator_of
from pytest_tvm.rewrites.evaluation import evaluated
from pytest_tvm.rewrites.lowering import Builder, NoFormError, Outputs

#: For all rounds together.
MAX_NODES = 10_000
_DEPENDS_ON_DATA = "it may end before its trip count"


def unroll_loop(build: Builder) -> Outputs:
    body: ir.Graph = build.attribute("body")
    count, goes_on, *state = build.inputs()
    rounds = _rounds(build, count, goes_on, state)

    def inputs(index: int, carried: list[ir.Value]) -> list[ir.Value]:
        return [*map(build.constant, _number_and_condition(body, index)), *carried]

    state, scans = _unroll(build, rounds, state, inputs, body.outputs[1:])
    return [*state, *(_stack(build, each, 0) for each in scans)]


def unroll_scan(build: Builder) -> Outputs:
    if build.opset < 9:
        raise NoFormError("before opset 9 it has a batch axis of its own")
    given, count = build.inputs(), build.attribute("num_scan_inputs")
    state, sequences = given[:-count], given[-count:]

    build.ignore("scan_output_axes", "scan_output_directions")  # it may have no such output

    def setting(name: str, index: int) -> int:
        listed = build.attribute(f"scan_{name}")
        return int(listed[index]) if listed else 0

    def inputs(index: int, carried: list[ir.Value]) -> list[ir.Value]:
        rows = []
        for i, sequence in enumerate(sequences):
            place = rounds - 1 - index if setting("input_directions", i) else index
            rows.append(build.op("Gather", sequence, indices=place, axis=setting("input_axes", i)))
        return [*carried, *rows]

    rounds = build.size(sequences[0], setting("input_axes", 0), "the number of rounds")
    state, scans = _unroll(build, rounds, state, inputs, list(build.attribute("body").outputs))
    for i, rows in enumerate(scans):
        ordered = rows[::-1] if setting("output_directions", i) else rows
        state.append(_stack(build, ordered, setting("output_axes", i)))
    return state


def _number_and_condition(body: ir.Graph, index: int) -> list[NDArray[Any]]:
    """A round's first two inputs. Each is a scalar, unless the body declares a vector of one."""
    pairs = zip(body.inputs, (np.int64(index), np.True_), strict=False)
    return [np.array(value, ndmin=len(each.shape or ())) for each, value in pairs]


def _unroll(
    build: Builder,
    rounds: int,
    state: list[ir.Value],
    inputs: Callable[[int, list[ir.Value]], list[ir.Value]],
    outputs: Sequence[ir.Value],
) -> tuple[list[ir.Value], list[Sequence[ir.Value]]]:
    """The last state, and for each further output its value in each round."""
    body: ir.Graph = build.attribute("body")
    if rounds < 1 or rounds * max(len(body), 1) > MAX_NODES:
        raise NoFormError(f"{rounds} rounds of {len(body)} nodes are not within 1 to {MAX_NODES}")
    shared = {v: build.op("Constant", value=v.const_value) for v in body.initializers.values()}
    scanned = []
    for index in range(rounds):
        values = shared | dict(zip(body.inputs, inputs(index, state), strict=True))
        build.nodes += [_copied(node, values) for node in body]
        results = [values.get(each, each) for each in outputs]
        state = results[: len(state)]
        scanned.append(results[len(state) :])
    return state, list(zip(*scanned, strict=True))


def _stack(build: Builder, rows: Sequence[ir.Value], axis: int) -> ir.Value:
    return build.concat([build.op("Unsqueeze", row, axes=[axis]) for row in rows], axis)


def _copied(node: ir.Node, values: dict[ir.Value, ir.Value]) -> ir.Node:
    """A copy that reads what `values` maps its inputs to. Its outputs are added to them."""
    attributes = [
        ir.AttrGraph(name, _copied_body(each.value, values))
        if each.type == ir.AttributeType.GRAPH
        else each
        for name, each in node.attributes.items()
    ]
    operands = [each and values.get(each, each) for each in node.inputs]
    outputs = [ir.Value(name=each.name) for each in node.outputs]
    values.update(zip(node.outputs, outputs, strict=True))
    return ir.Node(node.domain, node.op_type, operands, attributes, outputs=outputs)


def _copied_body(body: ir.Graph, values: dict[ir.Value, ir.Value]) -> ir.Graph:
    for each in (*body.inputs, *body.initializers.values()):
        values[each] = ir.Value(
            name=each.name, type=each.type, shape=each.shape, const_value=each.const_value
        )
    nodes = [_copied(node, values) for node in body]
    for each in body.outputs:
        values.get(each, each).type = each.type
    inputs, outputs, stored = (
        [values.get(each, each) for each in listed]
        for listed in (body.inputs, body.outputs, body.initializers.values())
    )
    return ir.Graph(inputs, outputs, nodes=nodes, initializers=stored, name=body.name)


def _rounds(
    build: Builder, count: ir.Value | None, first: ir.Value | None, state: list[ir.Value]
) -> int:
    """Runs the part of the body that decides whether to go on, if constants are all that it needs.

    Keras counts its steps in the state. onnxruntime heeds the body's condition even if the Loop is
    given none.
    """
    body: ir.Graph = build.attribute("body")
    most = MAX_NODES + 1 if count is None else int(build.fixed(count, "its trip count").item())
    if first is not None and not build.fixed(first, "its condition").all():
        return 0
    deciding, carried = _deciding(body), list(map(build.known, state))
    for index in range(min(most, MAX_NODES // max(len(body), 1) + 1) - 1):
        given = [*_number_and_condition(body, index), *carried]
        values = dict(zip(body.inputs, given, strict=True))
        for node in deciding:
            operands = [values.get(each, build.known(each)) for each in filter(None, node.inputs)]
            named = (each for each in node.outputs if each.name)
            values.update(zip(named, _worked_out(node, operands, build.opset), strict=True))
        goes_on, *carried = (values.get(each, build.known(each)) for each in body.outputs)
        del carried[len(state) :]
        if goes_on is None:
            raise NoFormError(_DEPENDS_ON_DATA)
        if not goes_on.all():
            return index + 1
    return most


def _deciding(body: ir.Graph) -> list[ir.Node]:
    """The nodes that the condition depends on, also through the state, in order."""
    from_last_round = dict(zip(body.inputs[2:], body.outputs[1:], strict=False))
    found, waiting = set[ir.Value](), [body.outputs[0]]
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            if value in from_last_round:
                waiting.append(from_last_round[value])
            elif (node := value.producer()) and node.graph is body:
                waiting += filter(None, node.inputs)
    return [node for node in body if not found.isdisjoint(node.outputs)]


def _worked_out(node: ir.Node, operands: list[Any], opset: int) -> list[NDArray[Any]]:
    """Its outputs, from the inputs that it does not omit. None stands for one that is data."""
    proto = ir.serde.serialize_node(node)
    is_data = any(each is None for each in operands)
    if is_data or operator_of(proto).is_random or any(subgraphs(proto)):
        raise NoFormError(_DEPENDS_ON_DATA)
    try:
        return evaluated(proto, dict(zip(filter(None, proto.input), operands, strict=True)), opset)
    except RewriteError:
        reason = f"its condition needs a {node.op_type} that cannot be worked out"
        raise NoFormError(reason) from None
