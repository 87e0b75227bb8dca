"""ONNX's converter on the whole model first, then node by node, then with plain forms."""

import contextlib
from typing import NamedTuple

import onnx
import onnx.inliner
from onnx import ModelProto, NodeProto

from pytest_tvm.core.errors import RewriteError, foreign_errors
from pytest_tvm.core.text import count, quoted
from pytest_tvm.core.trial import NodeName
from pytest_tvm.models.graph import all_nodes, function_of, label_of, opset_of
from pytest_tvm.models.opset import convert
from pytest_tvm.rewrites.opsets.node_by_node import NodeByNode, Refusal

#: A form may need one itself: Gelu's body holds CastLike, which opset 13 lacks too.
_MOST_ROUNDS = 6


class Conversion(NamedTuple):
    """A converted model, and how it came about."""

    model: ModelProto
    #: The nodes that were written another way. None if ONNX's converter did all the work.
    replaced: tuple[NodeName, ...] | None = None


def to_opset(model: ModelProto, opset: int) -> Conversion:
    """Raises RewriteError, which names the first node that has no form at that opset."""
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise RewriteError(f"onnx knows opsets up to {newest}")
    if opset_of(model) is None:
        raise RewriteError("the model has no standard operators")
    calls = [node for node in all_nodes(model.graph) if function_of(model, node)]
    if calls:  # ONNX's converter would drop the functions
        with foreign_errors(RewriteError):
            model = onnx.inliner.inline_local_functions(model)
    with contextlib.suppress(RewriteError):
        return Conversion(convert(model, opset), _names(calls) or None)
    first = last = NodeByNode(model, opset)
    for _ in range(_MOST_ROUNDS):
        if not last.refusals:
            break
        # It imports onnx-ir, which is slow, and most conversions do without.
        from pytest_tvm.rewrites.opsets.forms import with_plain_forms

        before, model = model, with_plain_forms(model, [each.node for each in last.refusals])
        if model is before:
            break
        last = NodeByNode(model, opset)
    if last.refusals:
        raise RewriteError(_explained(last.refusals, first.refusals))
    refused = [each.node for each in first.refusals]
    return Conversion(last.result(), _names([*calls, *refused, *first.restated]))


def _names(nodes: list[NodeProto]) -> tuple[NodeName, ...]:
    return tuple(NodeName(node.op_type, label_of(node)) for node in nodes)


def _explained(left: list[Refusal], in_the_file: list[Refusal]) -> str:
    """Prefers a node that the user can find in the file to a part of a plain form."""
    known = {tuple(each.node.output): each for each in in_the_file}
    own = (known.get(tuple(each.node.output)) for each in left)
    node, reason = next(filter(None, own), left[0])
    others = f" Nor can {count(len(left) - 1, 'other node')}." if left[1:] else ""
    return f"{node.op_type} {quoted(label_of(node))} cannot be converted: {reason}.{others}"
