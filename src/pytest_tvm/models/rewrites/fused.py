"""The fused operators that onnxruntime's optimisers write, in standard operators."""

import math

import numpy as np
import onnx_ir as ir
from onnx import ModelProto

from pytest_tvm.models.rewrites.activations import Activation
from pytest_tvm.models.rewrites.fused_attention import attention, multi_head_attention
from pytest_tvm.models.rewrites.lowering import Builder, Form, Outputs, lower

#: onnxruntime's default in the normalizations that it fuses with a sum.
_FUSED_EPSILON = 1e-12


def unfuse_contrib(model: ModelProto) -> ModelProto:
    forms: dict[str, Form] = {
        "Attention": attention,
        "MultiHeadAttention": multi_head_attention,
        "EmbedLayerNormalization": _embed_layer_norm,
        "SkipLayerNormalization": _skip_layer_norm,
        "SkipSimplifiedLayerNormalization": _skip_simplified_layer_norm,
        "Gelu": _gelu,
        "BiasGelu": _gelu,
        "FastGelu": _fast_gelu,
        "QuickGelu": _quick_gelu,
        "FusedMatMul": _fused_matmul,
        "FusedConv": _fused_conv,
        "FusedGemm": _fused_gemm,
    }
    table = {("com.microsoft", name): form for name, form in forms.items()}
    # onnxruntime registers this one in the standard domain, though ONNX does not define it.
    table["", "SimplifiedLayerNormalization"] = _simplified_layer_norm
    return lower(model, table)


def _normalize(
    build: Builder, x: ir.Value, axes: list[int], epsilon: float, *, centred: bool
) -> tuple[ir.Value, ir.Value]:
    """`x` over its root mean square, and the inverse of that root."""
    op, element = build.op, build.float_type
    # Squares overflow in 16 bits.
    wide = ir.DataType.FLOAT if element.bitwidth < 32 else element
    if wide != element:
        x = op("Cast", x, to=wide)
    if centred:
        x = op("Sub", x, op("ReduceMean", x, axes=axes))
    mean_square = op("ReduceMean", op("Mul", x, x), axes=axes)
    root = op("Sqrt", op("Add", mean_square, np.array(epsilon, wide.numpy())))
    x = op("Div", x, root)
    return x if wide == element else op("Cast", x, to=element), op("Reciprocal", root)


def _layer_norm(
    build: Builder, x: ir.Value, gamma: ir.Value, beta: ir.Value | None, *, centred: bool = True
) -> ir.Value:
    x, _ = _normalize(build, x, [-1], build.attribute("epsilon", _FUSED_EPSILON), centred=centred)
    return build.add(build.op("Mul", x, gamma), beta)


def _simplified_layer_norm(build: Builder) -> Outputs:
    x, scale = build.inputs(2)
    axis = build.attribute("axis", -1)
    axes = list(range(axis, 0 if axis < 0 else len(build.dims(x))))
    x, inverse = _normalize(build, x, axes, build.attribute("epsilon", 1e-5), centred=False)
    if (element := build.inferred(scale).element) not in (0, build.float_type):
        x = build.op("Cast", x, to=element)
    return [build.op("Mul", x, scale), inverse]


def _skip_layer_norm(build: Builder) -> Outputs:
    x, skip, gamma, beta, bias = build.inputs(5)
    total = build.add(x, skip, bias)
    return [_layer_norm(build, total, gamma, beta), None, None, total]


def _skip_simplified_layer_norm(build: Builder) -> Outputs:
    x, skip, gamma, bias = build.inputs(4)
    total = build.add(x, skip, bias)
    return [_layer_norm(build, total, gamma, None, centred=False), None, None, total]


def _embed_layer_norm(build: Builder) -> Outputs:
    op = build.op
    ids, segment_ids, words, places, segments, gamma, beta, mask, place_ids = build.inputs(9)
    total = build.add(
        op("Gather", words, ids),
        op("Gather", places, place_ids or build.positions(ids, 1)),
        segment_ids and op("Gather", segments, segment_ids),
    )
    # The mask index counts the ones in each row of the mask, and is zero without a mask.
    if mask is None:
        counted = op("Sub", ids, ids)
    else:
        counted = op("Cast", op("Equal", mask, np.array(1, np.int32)), to=ir.DataType.INT32)
    lengths = op("ReduceSum", counted, axes=[1], keepdims=0)
    return [_layer_norm(build, total, gamma, beta), lengths, total]


def _gelu(build: Builder) -> Outputs:
    op, x = build.op, build.add(*build.inputs(2))
    erf = op("Erf", op("Mul", x, math.sqrt(0.5)))
    return [op("Mul", op("Mul", x, 0.5), op("Add", erf, 1.0))]


def _fast_gelu(build: Builder) -> Outputs:
    op, x = build.op, build.add(*build.inputs(2))
    slope = math.sqrt(2 / math.pi)
    cubic = op("Mul", x, op("Add", op("Mul", op("Mul", x, x), 0.044715 * slope), slope))
    return [op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", cubic), 1.0))]


def _quick_gelu(build: Builder) -> Outputs:
    op, (x,) = build.op, build.inputs(1)
    return [op("Mul", x, op("Sigmoid", op("Mul", x, build.attribute("alpha", 1.702))))]


def _fused_matmul(build: Builder) -> Outputs:
    def arranged(value: ir.Value, side: str) -> ir.Value:
        swaps, rotates = build.attribute(f"trans{side}"), build.attribute(f"transBatch{side}")
        if not (swaps or rotates) or (rank := len(build.dims(value))) < 2:
            return value
        perm = [*range(1, rank - 1), 0, rank - 1] if rotates else list(range(rank))
        if swaps:
            perm[-2:] = perm[-1], perm[-2]
        return build.op("Transpose", value, perm=perm)

    product = build.op("MatMul", *map(arranged, build.inputs(2), "AB"))
    alpha = build.attribute("alpha", 1.0)
    return [product if alpha == 1 else build.op("Mul", product, alpha)]


def _without_activation(build: Builder, op_type: str) -> ir.Value:
    settings = {
        name: attribute
        for name, attribute in build.node.attributes.items()
        if not name.startswith("activation")
    }
    return build.op(op_type, *filter(None, build.inputs(3)), **settings)


def _fused_conv(build: Builder) -> Outputs:
    y = build.add(_without_activation(build, "Conv"), build.inputs(4)[3])
    if not (name := build.attribute("activation")):
        return [y]
    given = iter(build.attribute("activation_params", ()))
    return [Activation(name, alpha=given, beta=given, min=given, max=given)(build, y)]


def _fused_gemm(build: Builder) -> Outputs:
    y = _without_activation(build, "Gemm")
    if not (name := build.attribute("activation")):
        return [y]
    given = {
        key.removeprefix("activation_"): iter([attribute.value])
        for key, attribute in build.node.attributes.items()
        if key.startswith("activation_")
    }
    return [Activation(name, **given)(build, y)]
