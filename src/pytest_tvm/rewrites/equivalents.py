"""Other ways to write the nodes that TVM refuses or gets wrong.

Each form first tests for what TVM cannot take, and leaves any other node alone.
"""

import functools
from collections.abc import Collection

import numpy as np
import onnx_ir as ir
from onnx import ModelProto

from pytest_tvm.rewrites.attention import standard_attention, standard_rotary_embedding
from pytest_tvm.rewrites.loops import unroll_loop, unroll_scan
from pytest_tvm.rewrites.lowering import (
    Builder,
    Form,
    NoFormError,
    Operand,
    Outputs,
    in_float32,
    lower,
)
from pytest_tvm.rewrites.normalization import layer_norm, lp_norm
from pytest_tvm.rewrites.quantized import conv_integer, qlinear_conv, qlinear_matmul
from pytest_tvm.rewrites.resizing import resize, upsample
from pytest_tvm.rewrites.windows import explicit_pads, stft

_INT64 = ir.DataType.INT64


def apply_equivalents(model: ModelProto, only: Collection[str] | None = None) -> ModelProto:
    """Rewrite the nodes that need it, of the operators in `only` or of all in `EQUIVALENTS`.

    Nodes that cannot be rewritten stay. NoFormError says why, if no other node was rewritten.
    """
    forms = EQUIVALENTS
    if only is not None:
        forms = {op: form for op, form in (EQUIVALENTS | ON_REQUEST).items() if op in only}
    return lower(model, {("", op): form for op, form in forms.items()}, partly=True)


def _pow(build: Builder) -> Outputs | None:
    """TVM raises only a float, and only to a float of the same type."""
    x, exponent = build.inputs(2)
    element, exponent_type = (build.inferred(each).element for each in (x, exponent))
    if not element or not exponent_type:
        return None
    known = build.known(exponent)
    if build.element(x).is_floating_point():
        if element == exponent_type:
            return None
        if (
            known is not None
            and (known.astype(build.element(x).numpy()).astype(float) == known).all()
        ):
            return [build.op("Pow", x, build.cast(exponent, build.element(x)))]
    elif known is not None and known.ndim == 0 and known.item() in range(1, 64):
        # Products are exact, where float64 has only 53 bits.
        return [functools.reduce(functools.partial(build.op, "Mul"), [x] * int(known))]
    power = build.op("Pow", *(build.cast(each, ir.DataType.DOUBLE) for each in (x, exponent)))
    return [build.op("Cast", power, to=element)]


def _constant(build: Builder) -> Outputs | None:
    """TVM reads only the attribute `value`."""
    is_numbers = any(name.startswith(("value_int", "value_float")) for name in build.settings())
    return [build.constant(build.fixed(build.node.outputs[0], "it"))] if is_numbers else None


def _constant_of_shape(build: Builder) -> Outputs | None:
    """TVM cannot make a scalar this way."""
    if build.inferred(build.inputs(1)[0]).shape != [0]:
        return None
    value = build.attribute("value", ir.tensor(np.zeros(1, np.float32)))
    return [build.constant(value.numpy().reshape(()))]


def _dropout(build: Builder) -> Outputs | None:
    """TVM gives the mask the data's type."""
    x, _, training = build.inputs(3)
    if not build.uses(1) or build.opset < 12:
        return None
    if training is not None and build.fixed(training, "its training mode"):
        raise NoFormError("it is random")
    build.ignore("seed")
    return [x, build.op("ConstantOfShape", build.op("Shape", x), value=ir.tensor([True]))]


def _gather(build: Builder) -> Outputs | None:
    """TVM forgets the dims that a vector of indices picks from a shape, but not those sliced."""
    x, indices = build.inputs(2)
    producer, known = x.producer(), build.known(indices)
    if not producer or producer.op_type != "Shape" or known is None or known.ndim != 1:
        return None
    length = build.inferred(x).shape
    # Most other operators take the tensor that Gather gives, and refuse a sliced shape.
    if build.opset < 10 or not known.size or not length or not _is_target(build.node.outputs[0]):
        return None
    build.ignore("axis")  # a shape has only one
    places = (known % length[0]).tolist()
    return [build.concat([build.slice(x, 0, place, place + 1) for place in places], 0)]


def _is_target(value: ir.Value) -> bool:
    """Whether it serves only as the shape that another node is to give."""
    return not value.is_graph_output() and all(
        (node.op_type, index) in (("ConstantOfShape", 0), ("Reshape", 1))
        or (node.op_type == "Concat" and _is_target(node.outputs[0]))
        for node, index in value.uses()
    )


def _is_inf(build: Builder) -> Outputs | None:
    """TVM detects both signs, whatever it is told."""
    (x,) = build.inputs(1)
    negative, positive = (build.attribute(f"detect_{s}", 1) for s in ("negative", "positive"))
    if negative and positive:
        return None
    has_sign: Operand
    if positive:
        has_sign = build.op("Greater", x, 0.0)
    else:
        has_sign = build.op("Less", x, 0.0) if negative else np.array(False)
    return [build.op("And", build.op("IsInf", x), has_sign)]


def _layer_norm(build: Builder) -> Outputs | None:
    """TVM gives no statistics, and takes the axes from the scale, which it cannot broadcast."""
    x, *weights = build.inputs(3)
    normalized = (build.inferred(x).dims or [])[build.attribute("axis", -1) :]
    shapes = [build.inferred(each).shape for each in weights if each]
    is_known = normalized and all(isinstance(dim, int) for dim in normalized)
    broadcasts = is_known and any(shape not in (None, normalized) for shape in shapes)
    return layer_norm(build) if broadcasts or build.uses(1) or build.uses(2) else None


def _one_hot(build: Builder) -> Outputs | None:
    """TVM needs integer indices, a scalar integer depth and constant values of 64 bits."""
    op, (indices, depth, values) = build.op, build.inputs(3)
    size = build.fixed(depth, "its depth")
    is_plain = size.dtype.kind == "i" and not size.ndim and build.element(indices).is_integer()
    if is_plain and build.known(values) is not None and build.element(values) == _INT64:
        return None
    rank = len(build.dims(indices))
    axis, count = build.attribute("axis", -1) % (rank + 1), int(size.item())
    classes = np.arange(count, dtype=np.int64).reshape(-1, *[1] * (rank - axis))
    chosen = op("Unsqueeze", build.cast(indices, _INT64), axes=[axis])
    is_hot = op("Or", op("Equal", chosen, classes), op("Equal", chosen, classes - count))
    return [op("Gather", values, op("Cast", is_hot, to=_INT64))]


def _reduce_mean(build: Builder) -> Outputs | None:
    """TVM's mean of int32 is an int64."""
    x = build.inputs(1)[0]
    if build.inferred(x).element != ir.DataType.INT32:
        return None
    wide = [build.op("Cast", x, to=_INT64), *build.inputs()[1:]]
    return [
        build.op("Cast", build.op("ReduceMean", *wide, **build.settings()), to=ir.DataType.INT32)
    ]


def _scatter_elements(build: Builder) -> Outputs | None:
    """TVM misplaces the updates if they are narrower than the data along another axis."""
    op, (x, indices, updates) = build.op, build.inputs(3)
    dims, shape = build.inferred(x).dims, build.inferred(indices).shape
    if dims is None or shape is None:
        return None
    axis = build.attribute("axis", 0) % len(dims)
    if all(dims[each] == shape[each] for each in range(len(dims)) if each != axis):
        return None
    grid = np.moveaxis(np.indices(shape, np.int64), 0, -1).copy()
    chosen = op("Unsqueeze", build.cast(indices, _INT64), axes=[len(dims)])
    places = op("Where", np.arange(len(dims)) == axis, chosen, grid)
    return [op("ScatterND", x, places, updates, **build.settings("axis"))]


def _slice(build: Builder) -> Outputs | None:
    """TVM does not read the attributes that held the bounds before opset 10."""
    if build.opset >= 10:
        return None
    y = x = build.inputs(1)[0]
    starts, ends = build.attribute("starts"), build.attribute("ends")
    axes = build.attribute("axes", range(len(starts)))
    for axis, start, end in zip(axes, starts, ends, strict=True):
        kept = np.arange(build.size(x, axis, f"the size of axis {axis}"), dtype=np.int64)[start:end]
        y = build.op("Gather", y, kept, axis=axis)
    return [y]


def _split_to_sequence(build: Builder) -> Outputs | None:
    """TVM makes all chunks alike, where only the last may be shorter."""
    x, split = build.inputs(2)
    if (chunk := build.known(split)) is None or chunk.ndim:
        return None
    whole, rest = divmod(build.size(x, build.attribute("axis", 0), "the axis"), int(chunk))
    if not whole or not rest:
        return None
    sizes = np.array([int(chunk)] * whole + [rest], np.int64)
    return [build.op("SplitToSequence", x, sizes, **build.settings())]


def _squeeze(build: Builder) -> Outputs | None:
    """TVM squeezes only an axis that it knows to be 1."""
    x, given = build.inputs(2)
    known, dims = build.known(given), build.inferred(x).dims
    axes = build.attribute("axes", ()) if known is None else known.tolist()
    if not dims or not any(isinstance(dims[axis], str) for axis in axes):
        return None
    for axis in sorted((axis % len(dims) for axis in axes), reverse=True):
        x = build.op("Gather", x, indices=0, axis=axis)
    return [x]


def _top_k(build: Builder) -> Outputs | None:
    """Where any order will do, so will the sorted one, which alone TVM has."""
    if build.attribute("sorted", 1):
        return None
    build.op("TopK", *build.inputs(), **build.settings("sorted"))
    build.nodes[-1].resize_outputs(2)
    return build.nodes[-1].outputs


def _relu(build: Builder) -> Outputs | None:
    (x,) = build.inputs(1)
    if not build.element(x).is_floating_point():
        return None
    return [build.op("Where", build.op("Less", x, 0.0), 0.0, x)]


def _extreme(beats: str, build: Builder) -> Outputs | None:
    op, (best, *others) = build.op, build.inputs()
    if not build.element(best).is_floating_point():
        return None
    for other in others:
        best = op("Where", op("Or", op(beats, other, best), op("IsNaN", other)), other, best)
    return [best]


EQUIVALENTS: dict[str, Form] = {
    "Attention": in_float32(standard_attention),
    "AveragePool": explicit_pads,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "ConvInteger": conv_integer,
    "Dropout": _dropout,
    "Gather": _gather,
    "IsInf": _is_inf,
    "LayerNormalization": _layer_norm,
    "Loop": unroll_loop,
    "LpNormalization": in_float32(lp_norm),
    "MaxPool": explicit_pads,
    "OneHot": _one_hot,
    "Pow": _pow,
    "QLinearConv": qlinear_conv,
    "QLinearMatMul": qlinear_matmul,
    "ReduceMean": _reduce_mean,
    "Resize": resize,
    "RotaryEmbedding": in_float32(standard_rotary_embedding),
    "STFT": in_float32(stft),
    "Scan": unroll_scan,
    "ScatterElements": _scatter_elements,
    "Slice": _slice,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "Upsample": upsample,
}
#: TVM loses a NaN in these. No graph shows whether one will come, so `only` must name them.
ON_REQUEST: dict[str, Form] = {
    "Max": functools.partial(_extreme, "Greater"),
    "Min": functools.partial(_extreme, "Less"),
    "Relu": _relu,
}
