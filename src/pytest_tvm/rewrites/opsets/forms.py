"""Writing the nodes that another opset cannot hold with operators that it may have."""

import contextlib
from collections.abc import Collection
from functools import partial

from onnx import ModelProto, NodeProto

from pytest_tvm.models.graph import writes
from pytest_tvm.rewrites.equivalents import EQUIVALENTS
from pytest_tvm.rewrites.function_bodies import by_function_body, has_function_body
from pytest_tvm.rewrites.fused import in_standard_domain
from pytest_tvm.rewrites.lowering import Builder, Form, NoFormError, Outputs, lower
from pytest_tvm.rewrites.normalization import layer_norm

_TO_THE_END = 2**63 - 1
#: Their bodies compute axes, which older opsets need as attributes, or differ from onnxruntime,
#: as on a row of masked keys.
_BEFORE_THEIR_BODY = ("Attention", "RMSNormalization", "RotaryEmbedding")


def with_plain_forms(model: ModelProto, nodes: Collection[NodeProto]) -> ModelProto:
    """Replaces those of the nodes that have a form. Gives `model` itself if none has."""
    waiting = {name for node in nodes for name in writes(node)}
    forms = EQUIVALENTS | _FOR_OLDER_OPSETS | in_standard_domain(model)

    def chosen(build: Builder) -> Outputs | None:
        op, names = build.node.op_type, {each.name for each in build.node.outputs}
        form: Form | None = forms.get(op)
        if op not in _BEFORE_THEIR_BODY and has_function_body(op, build.opset):
            form = by_function_body
        if not form or waiting.isdisjoint(names):
            return None
        outputs = form(build)
        waiting.difference_update(names)  # the new nodes take them over
        return outputs

    with contextlib.suppress(NoFormError):
        return lower(model, {("", node.op_type): chosen for node in nodes}, partly=True)
    return model


def _shape(build: Builder) -> Outputs:
    """Before opset 15 it gives all the dims."""
    start, end = build.attribute("start", 0), build.attribute("end", _TO_THE_END)
    return [build.slice(build.op("Shape", *build.inputs(1)), 0, start, end)]


def _reshape(build: Builder) -> Outputs:
    """Before opset 14, a size of 0 means the input's own dim. Only empty tensors can tell."""
    x, sizes = build.inputs(2)
    known = build.known(sizes)
    if build.attribute("allowzero", 0) and known is not None and not known.all():
        raise NoFormError("it asks for a dim of 0")
    return [build.op("Reshape", x, sizes)]


_FOR_OLDER_OPSETS: dict[str, Form] = {
    "RMSNormalization": partial(layer_norm, centred=False),
    "Reshape": _reshape,
    "Shape": _shape,
}
