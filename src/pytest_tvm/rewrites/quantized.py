"""Quantized products and convolutions, in the few integer operators that TVM has."""

import math

import numpy as np
import onnx_ir as ir

from pytest_tvm.rewrites.lowering import Builder, NoFormError, Outputs

_FLOAT, _INT32 = ir.DataType.FLOAT, ir.DataType.INT32
#: float32 holds every sum of so many products of two bytes exactly.
_EXACT_TERMS = 2**24 // 255**2


def scaled_product(build: Builder, *operands: ir.Value) -> ir.Value:
    """Takes both matrices, then their scales, then their zero points."""
    a, b, a_scale, b_scale, *zeros = operands
    product = build.op("Cast", build.op("MatMulInteger", a, b, *zeros), to=build.float_type)
    return build.op("Mul", product, build.op("Mul", a_scale, b_scale))


def matmul_integer_to_float(build: Builder) -> Outputs:
    *operands, bias = build.inputs(7)
    return [build.add(scaled_product(build, *operands), bias)]


def dynamic_quantize_matmul(build: Builder) -> Outputs:
    x, b, b_scale, b_zero, bias = build.inputs(5)
    build.op("DynamicQuantizeLinear", x)
    build.nodes[-1].resize_outputs(3)
    a, a_scale, a_zero = build.nodes[-1].outputs
    return [build.add(scaled_product(build, a, b, a_scale, b_scale, a_zero, b_zero), bias)]


def qlinear_matmul(build: Builder) -> Outputs:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = build.inputs(8)
    if math.prod(build.inferred(a_scale).shape or ()) > 1:
        raise NoFormError("a scale for each row has no plain form")
    product = build.op("Cast", build.op("MatMulInteger", a, b, a_zero, b_zero), to=_FLOAT)
    return [_requantized(build, product, build.op("Mul", a_scale, b_scale), scale, zero)]


def conv_integer(build: Builder) -> Outputs:
    return [_centred_conv(build, *build.inputs(4))]


def qlinear_conv(build: Builder) -> Outputs:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = build.inputs(9)
    sums = _centred_conv(build, x, w, x_zero, w_zero)
    by_channel = [-1] + [1] * (len(build.dims(w)) - 2)
    sums = build.add(sums, bias and build.op("Reshape", bias, shape=by_channel))
    step = build.op("Mul", x_scale, build.op("Reshape", w_scale, shape=by_channel))
    return [_requantized(build, build.op("Cast", sums, to=_FLOAT), step, scale, zero)]


def _centred_conv(
    build: Builder, x: ir.Value, w: ir.Value, x_zero: ir.Value | None, w_zero: ir.Value | None
) -> ir.Value:
    """The sums in int32. Conv takes no integers, so it gets a few channels at a time in float32."""
    op, rank = build.op, len(build.dims(w))
    channels, *kernel = (build.size(w, axis, "the kernel's size") for axis in range(1, rank))
    if not (most := _EXACT_TERMS // math.prod(kernel)):
        raise NoFormError(f"float32 cannot sum a kernel of over {_EXACT_TERMS} elements exactly")
    w_zero = w_zero and op("Reshape", w_zero, shape=[-1] + [1] * (rank - 1))
    x, w = (
        op(
            "Sub",
            build.cast(value, _FLOAT),
            build.cast(zero, _FLOAT) if zero else np.zeros((), "f"),
        )
        for value, zero in ((x, x_zero), (w, w_zero))
    )
    parts = np.array_split(np.arange(channels, dtype=np.int64), math.ceil(channels / most))
    groups = channels * np.arange(build.attribute("group", 1), dtype=np.int64)[:, None]
    sums = []
    for part in parts:
        pair = x, w
        if len(parts) > 1:
            pair = op("Gather", x, (groups + part).ravel(), axis=1), op("Gather", w, part, axis=1)
        sums.append(op("Cast", op("Conv", *pair, **build.settings()), to=_INT32))
    return build.add(*sums)


def _requantized(
    build: Builder, sums: ir.Value, step: ir.Value, scale: ir.Value, zero: ir.Value
) -> ir.Value:
    factor = build.cast(build.op("Div", step, scale), _FLOAT)
    return build.op("QuantizeLinear", build.op("Mul", sums, factor), np.array(1, np.float32), zero)


def matmul_nbits(build: Builder) -> Outputs:
    """The weights stay packed in the file, and are unpacked in each run."""
    op, (x, packed, scales, zeros, groups, bias) = build.op, build.inputs(6)
    depth, width, block = (build.attribute(name) for name in ("K", "N", "block_size"))
    bits, blocks = build.attribute("bits", 4), math.ceil(depth / block)
    build.ignore("accuracy_level")  # it allows less precision, and does not ask for it
    if groups is not None or 8 % bits or build.attribute("weight_prepacked"):
        raise NoFormError("only plainly packed weights of 2, 4 or 8 bits have a plain form")

    def unpacked(value: ir.Value) -> ir.Value:
        whole = op("Cast", op("Reshape", value, shape=[width, -1, 1]), to=_INT32)
        shifted = op("Div", whole, 2 ** np.arange(0, 8, bits, dtype=np.int32))
        return op("Cast", op("Mod", shifted, np.array(2**bits, np.int32)), to=build.float_type)

    def by_block(value: ir.Value) -> ir.Value:
        return op("Reshape", value, shape=[width, blocks, -1])

    if zeros is None:
        middle = build.constant(2 ** (bits - 1))
    elif build.element(zeros).is_floating_point():
        middle = by_block(zeros)
    else:  # each row fills whole bytes
        rows = op("Reshape", unpacked(zeros), shape=[width, -1])
        middle = by_block(build.slice(rows, 1, 0, blocks))
    weights = op("Mul", op("Sub", by_block(unpacked(packed)), middle), by_block(scales))
    weights = build.slice(op("Reshape", weights, shape=[width, -1]), 1, 0, depth)
    return [build.add(op("MatMul", x, op("Transpose", weights, perm=[1, 0])), bias)]
