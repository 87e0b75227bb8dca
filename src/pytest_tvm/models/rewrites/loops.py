"""A Loop with a fixed number of rounds, written out."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from pytest_tvm.models.rewrites.lowering import Builder, NoFormError, Outputs

#: For all rounds together.
MAX_NODES = 10_000


def unroll_loop(build: Builder) -> Outputs:
    body: ir.Graph = build.attribute("body")
    count, goes_on, *state = build.inputs(len(build.node.inputs))
    rounds = build.fixed(count, "its trip count").item()
    if goes_on is not None and not _stays_true(build, goes_on, body):
        raise NoFormError("it may end before its trip count")
    if not 1 <= rounds * len(body) <= MAX_NODES:
        raise NoFormError(f"it makes {rounds * len(body)} nodes, not 1 to {MAX_NODES}")
    if any(each.type == ir.AttributeType.GRAPH for n in body for each in n.attributes.values()):
        raise NoFormError("its body holds another body")
    shared = {
        value: build.op("Constant", value=value.const_value) for value in body.initializers.values()
    }
    true, scanned = build.constant(np.array(True)), []
    for index in range(rounds):
        inputs = [build.constant(np.array(index, np.int64)), true, *state]
        _, *outputs = _copy(build, body, shared | dict(zip(body.inputs, inputs, strict=True)))
        state, scans = outputs[: len(state)], outputs[len(state) :]
        scanned.append([build.op("Unsqueeze", each, axes=[0]) for each in scans])
    return [*state, *(build.concat(each, 0) for each in zip(*scanned, strict=True))]


def _stays_true(build: Builder, first: ir.Value, body: ir.Graph) -> bool:
    later = body.outputs[0]
    while (node := later.producer()) and node.op_type in ("Identity", "Cast") and node.inputs[0]:
        later = node.inputs[0]
    return all(build.known(each) for each in (first, later) if each is not body.inputs[1])


def _copy(build: Builder, body: ir.Graph, values: dict[ir.Value, ir.Value]) -> Sequence[ir.Value]:
    """Add the body's nodes once more, reading `values` in place of its inputs."""
    for node in body:
        inputs = [each and values.get(each, each) for each in node.inputs]
        attributes, outputs = node.attributes.values(), len(node.outputs)
        build.nodes.append(
            ir.Node(node.domain, node.op_type, inputs, attributes, num_outputs=outputs)
        )
        values.update(zip(node.outputs, build.nodes[-1].outputs, strict=True))
    return [values.get(each, each) for each in body.outputs]
