"""The steps of attention, and ONNX's own Attention and RotaryEmbedding in those steps.

ONNX's function bodies for the two compute with shapes in ways that TVM cannot import.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from pytest_tvm.rewrites.lowering import Builder, Outputs


def standard_attention(build: Builder) -> Outputs:
    op, (query, key, value, mask, past_key, past_value) = build.op, build.inputs(6)
    # The first two only repeat what four dims say. The last is for an output that is refused.
    build.ignore("q_num_heads", "kv_num_heads", "softmax_precision", "qk_matmul_output_mode")
    size, value_size = (build.size(each, -1, "the width") for each in (key, value))
    if is_merged := len(build.dims(query)) == 3:
        heads, shared = build.attribute("q_num_heads"), build.attribute("kv_num_heads")
        size, value_size = size // shared, value_size // shared
        query, key = split_heads(build, query, heads, size), split_heads(build, key, shared, size)
        value = split_heads(build, value, shared, value_size)
    else:
        heads, shared = (build.size(each, 1, "the number of heads") for each in (query, key))
    if past_key is not None:
        key, value = build.concat([past_key, key], 2), build.concat([past_value, value], 2)
    scores = capped(build, scores_of(build, query, repeat_heads(build, key, shared, heads), size))
    bias = mask
    if mask is not None:
        bias = by_key(build, mask, key) if past_key else mask
        if build.element(mask) == ir.DataType.BOOL:
            bias = hide(build, op("Not", bias), None)
    if build.attribute("is_causal"):
        bias = hide(build, future(build, query, key, past_key), bias)
    weights = op("Softmax", build.add(scores, bias), axis=3)
    if mask is not None:  # a query that sees no key gives zeros
        seen = op("Where", op("LessOrEqual", bias, float(build.float_type.min)), 0.0, 1.0)
        weights = op("Where", op("Greater", op("ReduceMax", seen, axes=[-1]), 0.0), weights, 0.0)
    y = op("MatMul", weights, repeat_heads(build, value, shared, heads))
    return [merge_heads(build, y, heads * value_size) if is_merged else y, key, value]


def standard_rotary_embedding(build: Builder) -> Outputs:
    op, (x, *angles, places) = build.op, build.inputs(4)
    size = width = build.size(x, -1, "the width")
    build.ignore("num_heads")
    if is_merged := len(build.dims(x)) == 3:
        size //= build.attribute("num_heads")
        x = split_heads(build, x, width // size, size)
    angles = [op("Unsqueeze", op("Gather", a, places) if places else a, axes=[1]) for a in angles]
    turned = build.attribute("rotary_embedding_dim") or size
    y = rotate(build, x, angles, size, turned, build.attribute("interleaved"))
    return [merge_heads(build, y, width) if is_merged else y]


def rotate(
    build: Builder,
    x: ir.Value,
    angles: Sequence[ir.Value],
    size: int,
    turned: int,
    is_interleaved: bool,
) -> ir.Value:
    """Turn the first `turned` numbers of each head in pairs, by the cosines and sines given."""
    op, (cos, sin) = build.op, angles
    x, *rest = build.split(x, 3, [turned, size - turned] if turned < size else [size])
    order = np.r_[0:turned:2, 1:turned:2].astype(np.int64)
    if is_interleaved:
        x = op("Gather", x, order, axis=3)
    a, b = build.split(x, 3, [turned // 2] * 2)
    first = op("Sub", op("Mul", a, cos), op("Mul", b, sin))
    x = build.concat([first, op("Add", op("Mul", a, sin), op("Mul", b, cos))], 3)
    if is_interleaved:
        x = op("Gather", x, np.argsort(order).astype(np.int64), axis=3)
    return build.concat([x, *rest], 3)


def split_heads(build: Builder, value: ir.Value, heads: int, size: int) -> ir.Value:
    """From [batch, sequence, width] to [batch, heads, sequence, size]."""
    value = build.op("Reshape", value, shape=[0, 0, heads, size])
    return build.op("Transpose", value, perm=[0, 2, 1, 3])


def merge_heads(build: Builder, value: ir.Value, width: int) -> ir.Value:
    return build.op("Reshape", build.op("Transpose", value, perm=[0, 2, 1, 3]), shape=[0, 0, width])


def scores_of(build: Builder, query: ir.Value, key: ir.Value, size: int) -> ir.Value:
    scaled = build.op("Mul", query, build.attribute("scale") or size**-0.5)
    return build.op("MatMul", scaled, build.op("Transpose", key, perm=[0, 1, 3, 2]))


def mix(build: Builder, scores: ir.Value, value: ir.Value, width: int) -> ir.Value:
    weights = build.op("Softmax", scores, axis=3)
    return merge_heads(build, build.op("MatMul", weights, value), width)


def repeat_heads(build: Builder, x: ir.Value, shared: int, heads: int) -> ir.Value:
    """Each head of a key or a value, once for each of the query's heads that share it."""
    owners = np.arange(heads, dtype=np.int64) * shared // heads
    return x if shared == heads else build.op("Gather", x, owners, axis=1)


def capped(build: Builder, scores: ir.Value) -> ir.Value:
    op, cap = build.op, build.attribute("softcap")
    return op("Mul", op("Tanh", op("Div", scores, cap)), cap) if cap else scores


def hide(build: Builder, is_hidden: ir.Value, scores: ir.Value | None) -> ir.Value:
    """The lowest number where a key is hidden, and else the scores or 0."""
    return build.op("Where", is_hidden, float(build.float_type.min), scores or 0.0)


def future(build: Builder, query: ir.Value, key: ir.Value, past_key: ir.Value | None) -> ir.Value:
    """Which keys come after each query."""
    op, now = build.op, build.positions(query, 2)
    now = build.add(now, past_key and build.length(past_key, 2))
    return op("Greater", build.positions(key, 2), op("Unsqueeze", now, axes=[1]))


def by_key(build: Builder, mask: ir.Value, key: ir.Value) -> ir.Value:
    """The same mask. TVM would not know that its last dim is the cache's plus the sequence's."""
    return build.op("Gather", mask, build.positions(key, 2), axis=len(build.dims(mask)) - 1)
