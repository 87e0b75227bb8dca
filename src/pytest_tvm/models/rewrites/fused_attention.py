"""onnxruntime's Attention and MultiHeadAttention in standard operators."""

import numpy as np
import onnx_ir as ir

from pytest_tvm.models.rewrites.lowering import Builder, NoFormError, Outputs


def attention(build: Builder) -> Outputs:
    x, weights, bias, mask, past, score_bias = build.inputs(6)
    for feature in ("do_rotary", "past_present_share_buffer"):
        if build.attribute(feature):
            raise NoFormError(f"{feature} has no plain form")
    widths = build.attribute("qkv_hidden_sizes") or [build.size(weights, 1, "the width") // 3] * 3
    projected = build.add(build.op("MatMul", x, weights), bias)
    query, key, value = (
        _split_heads(build, _part(build, projected, widths, index), widths[index])
        for index in range(3)
    )
    past_key = None
    if past is not None:
        past_key, past_value = (build.op("Gather", past, indices=index) for index in (0, 1))
        key, value = build.concat([past_key, key], 2), build.concat([past_value, value], 2)
    output = _attend(build, query, key, value, widths, mask, score_bias, past_key)
    present = [build.op("Unsqueeze", each, axes=[0]) for each in (key, value)]
    return [output, build.concat(present, 0)]


def multi_head_attention(build: Builder) -> Outputs:
    *given, bias, mask, score_bias, past_key, past_value, past_length, beams = build.inputs(10)
    if past_length or beams:
        raise NoFormError("a cache that is updated in place has no plain form")
    if None in given:
        raise NoFormError("a packed query, key and value have no plain form")
    # In cross attention, key and value may come already split into heads and with their bias.
    is_split = [len(build.dims(each)) == 4 for each in given]
    widths = [
        build.size(each, -1, "the width") * (build.attribute("num_heads") if split else 1)
        for each, split in zip(given, is_split, strict=True)
    ]
    for index in range(3):
        if not is_split[index]:
            biased = build.add(given[index], bias and _part(build, bias, widths, index))
            given[index] = _split_heads(build, biased, widths[index])
    query, key, value = given
    if past_key is not None:
        key, value = build.concat([past_key, key], 2), build.concat([past_value, value], 2)
    return [_attend(build, query, key, value, widths, mask, score_bias, past_key), key, value]


def _part(build: Builder, packed: ir.Value, widths: list[int], index: int) -> ir.Value:
    return build.slice(packed, -1, sum(widths[:index]), sum(widths[: index + 1]))


def _split_heads(build: Builder, value: ir.Value, width: int) -> ir.Value:
    """From [batch, sequence, width] to [batch, heads, sequence, width of a head]."""
    heads = build.attribute("num_heads")
    value = build.op("Reshape", value, shape=[0, 0, heads, width // heads])
    return build.op("Transpose", value, perm=[0, 2, 1, 3])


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
    scale = build.attribute("scale") or (widths[0] // build.attribute("num_heads")) ** -0.5
    scores = op("MatMul", op("Mul", query, scale), op("Transpose", key, perm=[0, 1, 3, 2]))
    scores = build.add(scores, score_bias)
    if mask is not None:
        penalty = build.attribute("mask_filter_value", -10000.0)
        scores = build.add(scores, op("Where", _visible(build, mask, key), 0.0, penalty))
    if build.attribute("unidirectional"):
        now = build.positions(query, 2)
        if past_key is not None:
            now = build.add(now, op("ReduceSum", build.ones_along(past_key, 2)))
        is_future = op("Greater", build.positions(key, 2), op("Unsqueeze", now, axes=[1]))
        scores = op("Where", is_future, float(build.float_type.min), scores)
    mixed = op("MatMul", op("Softmax", scores, axis=3), value)
    return op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), shape=[0, 0, widths[2]])


def _visible(build: Builder, mask: ir.Value, key: ir.Value) -> ir.Value:
    """Which keys a query sees, to broadcast against [batch, heads, queries, keys]."""
    op, dims = build.op, build.dims(mask)
    if len(dims) in (2, 3):
        mask = op("Unsqueeze", mask, axes=[1, 2] if len(dims) == 2 else [1])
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
