"""onnxruntime's kinds of attention, and its rotary embedding, in standard operators."""

import numpy as np
import onnx_ir as ir

from pytest_tvm.rewrites.attention import (
    by_key,
    capped,
    future,
    hide,
    merge_heads,
    mix,
    repeat_heads,
    rotate,
    scores_of,
    split_heads,
)
from pytest_tvm.rewrites.lowering import Builder, NoFormError, Outputs
from pytest_tvm.rewrites.quantized import scaled_product


def attention(build: Builder) -> Outputs:
    x, weights, bias, mask, past, score_bias = build.inputs(6)
    projected = build.add(build.op("MatMul", x, weights), bias)
    return _self_attention(build, projected, mask, past, score_bias)


def quantized_attention(build: Builder) -> Outputs:
    x, weights, bias, x_scale, scale, mask, x_zero, zero, past = build.inputs(9)
    product = scaled_product(build, x, weights, x_scale, scale, x_zero, zero)
    return _self_attention(build, build.add(product, bias), mask, past, None)


def _self_attention(
    build: Builder,
    projected: ir.Value,
    mask: ir.Value | None,
    past: ir.Value | None,
    score_bias: ir.Value | None,
) -> Outputs:
    build.assume(do_rotary=0, past_present_share_buffer=0)
    build.ignore("rotary_embedding_dim")
    weights, heads = build.inputs(2)[1], build.attribute("num_heads")
    widths = build.attribute("qkv_hidden_sizes") or [build.size(weights, 1, "the width") // 3] * 3
    query, key, value = (
        split_heads(build, part, heads, width // heads)
        for part, width in zip(build.split(projected, 2, widths), widths, strict=True)
    )
    past_key = None
    if past is not None:
        past_key, past_value = (build.op("Gather", past, indices=index) for index in (0, 1))
        key, value = build.concat([past_key, key], 2), build.concat([past_value, value], 2)
    output = _attend(build, query, key, value, widths, mask, score_bias, past_key)
    present = [build.op("Unsqueeze", each, axes=[0]) for each in (key, value)]
    return [output, build.concat(present, 0)]


def multi_head_attention(build: Builder) -> Outputs:
    *given, bias, mask, score_bias, past_key, past_value = build.inputs(8)
    if None in given:
        raise NoFormError("a packed query, key and value have no plain form")
    # In cross attention, key and value may come already split into heads and with their bias.
    is_split = [len(build.dims(each)) == 4 for each in given]
    heads = build.attribute("num_heads")
    widths = [
        build.size(each, -1, "the width") * (heads if split else 1)
        for each, split in zip(given, is_split, strict=True)
    ]
    biases = build.split(bias, 0, widths) if bias else [None] * 3
    for index in range(3):
        if not is_split[index]:
            biased = build.add(given[index], biases[index])
            given[index] = split_heads(build, biased, heads, widths[index] // heads)
    query, key, value = given
    if past_key is not None:
        key, value = build.concat([past_key, key], 2), build.concat([past_value, value], 2)
    return [_attend(build, query, key, value, widths, mask, score_bias, past_key), key, value]


def group_query_attention(build: Builder) -> Outputs:
    """The cache may grow with each call, or have room to spare."""
    op, heads, shared = build.op, build.attribute("num_heads"), build.attribute("kv_num_heads")
    *given, past_key, past_value, last, total, cos, sin, places, score_bias = build.inputs(11)
    build.assume(causal=1, sliding_window_cache=0, qk_output=0, kv_cache_bit_width=0)
    build.assume(k_quant_type="NONE", v_quant_type="NONE")
    build.ignore("rotary_interleaved", "q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon")
    if build.attribute("smooth_softmax", 0) > 0:
        raise NoFormError("its smooth softmax has no plain form")
    counts, is_packed = (heads, shared, shared), given[1] is None
    size = build.size(given[0], -1, "the width") // (sum(counts) if is_packed else heads)
    if is_packed:
        given = list(build.split(given[0], 2, [count * size for count in counts]))
    query, key, value = (split_heads(build, *p, size) for p in zip(given, counts, strict=True))

    # Each sequence has its own number of cached tokens. A padded first prompt has none.
    new = build.length(query, 2)
    last = op("Unsqueeze", last, axes=list(range(len(build.dims(last)), 4)))
    cached = op("Sub", op("Add", last, np.array(1, np.int32)), new)
    cached = op("Where", op("Equal", total, new), np.array(0, np.int32), cached)
    now = op("Add", cached, op("Unsqueeze", build.positions(query, 2), axes=[1]))
    if build.attribute("do_rotary"):
        places = op("Unsqueeze", places, axes=[1]) if places else op("Squeeze", now, axes=[3])
        turned = 2 * build.size(cos, 1, "the width of the cosine cache")
        angles = [op("Gather", each, places) for each in (cos, sin)]
        is_interleaved = build.attribute("rotary_interleaved")
        query, key = (rotate(build, x, angles, size, turned, is_interleaved) for x in (query, key))
    if past_key is not None:
        key, value = (
            _append(build, past_key, key, cached),
            _append(build, past_value, value, cached),
        )

    scores = capped(build, scores_of(build, query, repeat_heads(build, key, shared, heads), size))
    scores = build.add(scores, score_bias and by_key(build, score_bias, key))
    keys = build.positions(key, 2)
    is_hidden = op("Or", op("Greater", keys, now), op("Greater", keys, last))
    if (window := build.attribute("local_window_size", -1)) >= 0:
        oldest = op("Sub", now, np.array(window - 1, np.int32))
        is_hidden = op("Or", is_hidden, op("Less", keys, oldest))
    values = repeat_heads(build, value, shared, heads)
    y = mix(build, hide(build, is_hidden, scores), values, heads * size)
    if past_key is None:
        return [y, key, value]
    # The cache grows only where the tokens do not fit into it.
    room = build.length(past_key, 2)
    growth = op("Where", op("Less", room, total), op("Sub", total, room), np.array(0, np.int32))
    end = op("Cast", op("Add", room, growth), to=ir.DataType.INT64)
    start, axis = np.array([0], np.int64), np.array([2], np.int64)
    return [y, *(op("Slice", each, start, end, axis) for each in (key, value))]


def _append(build: Builder, past: ir.Value, new: ir.Value, cached: ir.Value) -> ir.Value:
    """Each sequence's cached tokens, then its new ones, then zeros."""
    op, both = build.op, build.concat([past, new], 2)
    slots = op("Unsqueeze", build.positions(both, 2), axes=[1])
    among_new = op("Sub", slots, cached)
    is_new = op("Not", op("Less", slots, cached))
    is_filled = op("Less", among_new, build.length(new, 2))
    sources = op(
        "Where", op("And", is_new, is_filled), op("Add", among_new, build.length(past, 2)), slots
    )
    sources = op("Cast", op("Squeeze", sources, axes=[1]), to=ir.DataType.INT64)
    moved = op("GatherND", op("Transpose", both, perm=[0, 2, 1, 3]), sources, batch_dims=1)
    return op("Where", is_filled, op("Transpose", moved, perm=[0, 2, 1, 3]), 0.0)


def rotary_embedding(build: Builder) -> Outputs:
    op, (x, places, cos, sin) = build.op, build.inputs(4)
    build.assume(is_packed_batching=0, scale=1.0)
    build.ignore("num_heads")
    turned = build.attribute("rotary_embedding_dim") or 2 * build.size(cos, 1, "the cache's width")
    size = width = build.size(x, -1, "the width")
    if is_merged := len(build.dims(x)) == 3:
        heads = build.attribute("num_heads") or width // turned
        size = width // heads
        x = split_heads(build, x, heads, size)
    if len(build.dims(places)) == 2:
        places = op("Unsqueeze", places, axes=[1])
    else:  # only the first token's position is given
        places = op("Add", places, op("Cast", build.positions(x, 2), to=ir.DataType.INT64))
        places = op("Unsqueeze", places, axes=[0, 1])
    angles = [op("Gather", each, places) for each in (cos, sin)]
    if turned < 2 * build.size(cos, 1, "the cache's width"):
        angles = [build.slice(each, 3, 0, turned // 2) for each in angles]
    y = rotate(build, x, angles, size, turned, build.attribute("interleaved"))
    return [merge_heads(build, y, width) if is_merged else y]


def _attend(
    build: Builder,
    query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    widths: list[int],
    mask: ir.Value | None,
    score_bias: ir.Value | None,
    past_key: ir.Value | None,
) -> ir.Value:
    op = build.op
    scores = scores_of(build, query, key, widths[0] // build.attribute("num_heads"))
    scores = build.add(scores, score_bias and by_key(build, score_bias, key))
    penalty = build.attribute("mask_filter_value", -10000.0)
    bias = mask and op("Where", _visible(build, mask, key), 0.0, penalty)
    if build.attribute("unidirectional"):  # for onnxruntime, the last query sees every key
        following = op("Add", build.positions(query, 2), np.array(1, np.int32))
        is_early = op("Less", op("Unsqueeze", following, axes=[1]), build.length(query, 2))
        bias = hide(build, op("And", future(build, query, key, past_key), is_early), bias)
    return mix(build, build.add(scores, bias), value, widths[2])


def _visible(build: Builder, mask: ir.Value, key: ir.Value) -> ir.Value:
    """Which keys a query sees, to broadcast against [batch, heads, queries, keys]."""
    op, dims = build.op, build.dims(mask)
    if len(dims) in (2, 3):
        mask = op("Unsqueeze", by_key(build, mask, key), axes=[1, 2] if len(dims) == 2 else [1])
        return op("Greater", mask, np.array(0, np.int32))
    if len(dims) != 1:
        raise NoFormError(f"a mask of rank {len(dims)} has no plain form")

    # A vector holds where each sequence ends, and may go on with where each starts.
    batch = build.dims(build.inputs(1)[0])[0]
    bounds, positions = op("Unsqueeze", mask, axes=[1, 2, 3]), build.positions(key, 2)
    producer = mask.producer()
    if dims[0] == batch != "" or (producer and producer.op_type == "ReduceSum"):
        return op("Less", positions, bounds)
    if isinstance(batch, int) and dims[0] == 2 * batch:
        ends, starts = build.slice(bounds, 0, 0, batch), build.slice(bounds, 0, batch, 2 * batch)
        return op("And", op("Less", positions, ends), op("Not", op("Less", positions, starts)))
    raise NoFormError("its mask is not known to hold one or two numbers for each sequence")
