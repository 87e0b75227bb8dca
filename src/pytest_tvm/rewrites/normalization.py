"""Normalizations, written out."""

import numpy as np
import onnx_ir as ir

from pytest_tvm.rewrites.lowering import Builder, Outputs


def normalize(
    build: Builder, x: ir.Value, axes: list[int], epsilon: float, *, centred: bool
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """`x` over its root mean square, with its mean and the inverse of that root."""
    op, element = build.op, build.float_type
    # Squares overflow in 16 bits.
    wide = ir.DataType.FLOAT if element.bitwidth < 32 else element
    if wide != element:
        x = op("Cast", x, to=wide)
    mean = op("ReduceMean", x, axes=axes)
    if centred:
        x = op("Sub", x, mean)
    mean_square = op("ReduceMean", op("Mul", x, x), axes=axes)
    root = op("Sqrt", op("Add", mean_square, np.array(epsilon, wide.numpy())))
    x = op("Div", x, root)
    return x if wide == element else op("Cast", x, to=element), mean, op("Reciprocal", root)


def layer_norm(build: Builder, *, centred: bool = True) -> Outputs:
    x, scale, bias = build.inputs(3)
    axis, epsilon = build.attribute("axis", -1), build.attribute("epsilon", 1e-5)
    axes = list(range(axis, 0 if axis < 0 else len(build.dims(x))))
    x, mean, inverse = normalize(build, x, axes, epsilon, centred=centred)
    if (element := build.inferred(scale).element) not in (0, build.float_type):
        x = build.op("Cast", x, to=element)
    statistics = [mean, inverse] if centred else [inverse]
    stash = build.attribute("stash_type", 1)
    if build.float_type == ir.DataType.DOUBLE or stash != ir.DataType.FLOAT:
        statistics = [build.op("Cast", each, to=stash) for each in statistics]
    return [build.add(build.op("Mul", x, scale), bias), *statistics]


def lp_norm(build: Builder) -> Outputs:
    op, (x,) = build.op, build.inputs(1)
    norm = op(f"ReduceL{build.attribute('p', 2)}", x, axes=[build.attribute("axis", -1)])
    # Zeros stay zeros, and a NaN stays one.
    return [op("Div", x, op("Where", op("Greater", norm, 0.0), norm, op("Add", norm, 1.0)))]
