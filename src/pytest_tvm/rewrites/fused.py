"""The fused operators that onnxruntime's optimisers write, in standard operators."""

import math
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import ModelProto

from pytest_tvm.models.graph import opset_of
from pytest_tvm.rewrites.activations import Activation
from pytest_tvm.rewrites.fused_attention import (
    attention,
    group_query_attention,
    multi_head_attention,
    quantized_attention,
    rotary_embedding,
)
from pytest_tvm.rewrites.lowering import Builder, Form, Outputs, in_float32, lower
from pytest_tvm.rewrites.normalization import layer_norm, normalize
from pytest_tvm.rewrites.quantized import (
    dynamic_quantize_matmul,
    matmul_integer_to_float,
    matmul_nbits,
)

#: onnxruntime's default in the normalizations that it fuses with a sum.
_FUSED_EPSILON = 1e-12


def unfuse_contrib(model: ModelProto) -> ModelProto:
    """Operators of onnxruntime that are not listed here stay."""
    forms: dict[str, Form] = {
        "QAttention": quantized_attention,
        "GroupQueryAttention": group_query_attention,
        "RotaryEmbedding": rotary_embedding,
        "DynamicQuantizeMatMul": dynamic_quantize_matmul,
        "MatMulIntegerToFloat": matmul_integer_to_float,
        "MatMulNBits": matmul_nbits,
        "Attention": attention,
        "MultiHeadAttention": multi_head_attention,
        "EmbedLayerNormalization": _embed_layer_norm,
        "QEmbedLayerNormalization": _quantized_embed_layer_norm,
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
    table = {
        ("com.microsoft", name): in_float32(form, integer_outputs=[1] * ("Embed" in name))
        for name, form in forms.items()
    }
    table |= {("", name): form for name, form in in_standard_domain(model).items()}
    return lower(model, table)


def in_standard_domain(model: ModelProto) -> dict[str, Form]:
    """The operators that onnxruntime takes there, although ONNX has them no longer or not yet."""
    forms: dict[str, Form] = {
        "ImageScaler": _image_scaler,
        "SimplifiedLayerNormalization": partial(layer_norm, centred=False),
    }
    return forms | ({"LayerNormalization": layer_norm} if (opset_of(model) or 0) < 17 else {})


def _image_scaler(build: Builder) -> Outputs:
    scaled = build.op("Mul", *build.inputs(1), build.attribute("scale", 1.0))
    bias = np.array(build.attribute("bias", [0]), build.float_type.numpy())
    return [build.op("Add", scaled, bias.reshape(-1, 1, 1))]


def _layer_norm(
    build: Builder, x: ir.Value, gamma: ir.Value, beta: ir.Value | None, *, centred: bool = True
) -> ir.Value:
    x, _, _ = normalize(build, x, [-1], build.attribute("epsilon", _FUSED_EPSILON), centred=centred)
    return build.add(build.op("Mul", x, gamma), beta)


def _skip_layer_norm(build: Builder) -> Outputs:
    x, skip, gamma, beta, bias = build.inputs(5)
    total = build.add(x, skip, bias)
    return [_layer_norm(build, total, gamma, beta), None, None, total]


def _skip_simplified_layer_norm(build: Builder) -> Outputs:
    x, skip, gamma, bias = build.inputs(4)
    total = build.add(x, skip, bias)
    return [_layer_norm(build, total, gamma, None, centred=False), None, None, total]


def _embed_layer_norm(build: Builder) -> Outputs:
    return _embed(build, *build.inputs(9))


def _quantized_embed_layer_norm(build: Builder) -> Outputs:
    ids, segment_ids, *given = build.inputs(18)
    tables = [
        table and build.op("DequantizeLinear", table, scale, zero)
        for table, scale, zero in zip(given[:5], given[6:11], given[11:], strict=True)
    ]
    return _embed(build, ids, segment_ids, *tables, given[5], None)


def _embed(build: Builder, *operands: Any) -> Outputs:
    op = build.op
    build.ignore("mask_index_type")  # onnxruntime counts in any case
    ids, segment_ids, words, places, segments, gamma, beta, mask, place_ids = operands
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


def _without_activation(build: Builder, op_type: str, *parameters: str) -> ir.Value:
    settings = build.settings("activation", *(f"activation_{each}" for each in parameters))
    if unknown := settings.keys() - onnx.defs.get_schema(op_type).attributes.keys():
        build.assume(**dict.fromkeys(sorted(unknown)))
    return build.op(op_type, *filter(None, build.inputs(3)), **settings)


def _fused_conv(build: Builder) -> Outputs:
    y = build.add(_without_activation(build, "Conv", "params"), build.inputs(4)[3])
    if not (name := build.attribute("activation")):
        return [y]
    given = iter(build.attribute("activation_params", ()))
    return [Activation(name, alpha=given, beta=given, min=given, max=given)(build, y)]


def _fused_gemm(build: Builder) -> Outputs:
    y = _without_activation(build, "Gemm", "alpha", "beta", "gamma")
    if not (name := build.attribute("activation")):
        return [y]
    given = {
        key.removeprefix("activation_"): iter([attribute.value])
        for key, attribute in build.node.attributes.items()
        if key.startswith("activation_")
    }
    return [Activation(name, **given)(build, y)]
