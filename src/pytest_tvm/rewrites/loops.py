"""A Loop or a Scan with a fixed number of rounds, written out."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from pytest_tvm.rewrites.lowering import Builder, NoFormError, Outputs

#: For all rounds together.
MAX_NODES = 10_000


def unroll_loop(build: Builder) -> Outputs:
    body: ir.Graph = build.attribute("body")
    count, goes_on, *state = build.inputs()
    rounds = build.fixed(count, "its trip count").item()
    if not _stays_true(build, goes_on, body):
        raise NoFormError("it may end before its trip count")
    true = build.constant(np.array(True))

    def inputs(index: int, carried: list[ir.Value]) -> list[ir.Value]:
        return [build.constant(np.array(index, np.int64)), true, *carried]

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
    if any(each.type == ir.AttributeType.GRAPH for n in body for each in n.attributes.values()):
        raise NoFormError("its body holds another body")
    shared = {v: build.op("Constant", value=v.const_value) for v in body.initializers.values()}
    scanned = []
    for index in range(rounds):
        values = shared | dict(zip(body.inputs, inputs(index, state), strict=True))
        for node in body:
            operands = [each and values.get(each, each) for each in node.inputs]
            attributes, count = node.attributes.values(), len(node.outputs)
            copy = ir.Node(node.domain, node.op_type, operands, attributes, num_outputs=count)
            build.nodes.append(copy)
            values.update(zip(node.outputs, copy.outputs, strict=True))
        results = [values.get(each, each) for each in outputs]
        state = results[: len(state)]
        scanned.append(results[len(state) :])
    return state, list(zip(*scanned, strict=True))


def _stack(build: Builder, rows: Sequence[ir.Value], axis: int) -> ir.Value:
    return build.concat([build.op("Unsqueeze", row, axes=[axis]) for row in rows], axis)


def _stays_true(build: Builder, first: ir.Value | None, body: ir.Graph) -> bool:
    """onnxruntime heeds the body's condition even if the Loop is given none."""
    later = body.outputs[0]
    while (node := later.producer()) and node.op_type in ("Identity", "Cast") and node.inputs[0]:
        later = node.inputs[0]
    return all(build.known(each) for each in (first, later) if each not in (None, body.inputs[1]))
