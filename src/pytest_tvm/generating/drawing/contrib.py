"""Drawing onnxruntime's own operators that TVM converts. ONNX has no schemas for them."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from pytest_tvm.generating.drawing.draft import (
    CONTRIB,
    RUNS,
    Shape,
    Value,
    in_run,
    tensor_types,
)
from pytest_tvm.generating.drawing.inputs import Inputs
from pytest_tvm.models.operators.operator import Role

_FLOAT, _INT32 = TensorProto.FLOAT, TensorProto.INT32


def _add(
    source: Inputs,
    op: str,
    inputs: list[Value | None],
    *outputs: tuple[int, Shape],
    **attributes: Any,
) -> list[Value]:
    while inputs[-1] is None:
        inputs.pop()
    node = helper.make_node(op, [], [], domain=CONTRIB, **attributes)
    return source.draft.add_node(node, inputs, [tensor_types(*each) for each in outputs])


def _floats(source: Inputs, *shape: int, percent: int = 100) -> Value | None:
    return source.new(_FLOAT, shape) if source.dice.chance(percent) else None


def _tokens(source: Inputs) -> list[int]:
    """A batch, a length and a width."""
    return [source.any_size(1), source.any_size(2), source.dice.pick((4, 2, 6))]


def _mask(source: Inputs, *shape: int) -> Value:
    """Ones, with the last token of each row masked out."""
    masks = [np.ones(in_run(run, shape), np.int32) for run in RUNS]
    for mask in masks:
        mask[..., -1] = 0
    return source.draft.fed(masks)


def _gelu(source: Inputs, op: str) -> list[Value]:
    shape = _tokens(source)
    bias = _floats(source, shape[-1], percent=100 if op == "BiasGelu" else 50)
    return _add(source, op, [_floats(source, *shape), bias], (_FLOAT, shape))


def _skip_layer_norm(source: Inputs, op: str) -> list[Value]:
    shape = _tokens(source)
    inputs = [_floats(source, *shape), _floats(source, *shape)]
    inputs += [_floats(source, shape[-1], percent=percent) for percent in (100, 85, 85)]
    return _add(source, op, inputs, (_FLOAT, shape), epsilon=source.dice.pick((None, 1e-5, 0.5)))


def _embed_layer_norm(source: Inputs, op: str) -> list[Value]:
    dice, (*ids, width) = source.dice, _tokens(source)

    def places(count: int) -> Value:
        return source.new(_INT32, ids, Role(low=0, high=count))

    segments = _floats(source, 2, width, percent=60)
    inputs = [
        places(5),
        segments and places(2),
        _floats(source, 5, width),
        _floats(source, 8, width),
    ]
    inputs += [segments, _floats(source, width), _floats(source, width)]
    inputs += [
        _mask(source, *ids) if dice.chance(60) else None,
        places(8) if dice.chance(30) else None,
    ]
    outputs = (_FLOAT, [*ids, width]), (_INT32, ids[:1])
    return _add(source, op, inputs, *outputs, epsilon=dice.pick((None, 0.5)))


def _attention(source: Inputs, op: str) -> list[Value]:
    dice, (batch, length, width) = source.dice, _tokens(source)
    heads, sizes = dice.number(1, 2), dice.pick((None, [4, 4, 2]))
    total = sum(sizes) if sizes else 3 * width
    # Small weights, or the softmax would pick one token and hide the others.
    weights = source.new(_FLOAT, [width, total], Role(low=-0.4, high=0.4))
    mask = _mask(source, batch, *[length] * dice.number(1, 2)) if dice.chance(65) else None
    inputs = [_floats(source, batch, length, width), weights, _floats(source, total), mask, None]
    inputs.append(_floats(source, batch, heads, length, length, percent=50))
    output = _FLOAT, [batch, length, sizes[2] if sizes else width]
    settings = {"qkv_hidden_sizes": sizes, "mask_filter_value": dice.pick((None, -1000.0))}
    return _add(source, op, inputs, output, num_heads=heads, **settings)


def _matmul_integer(source: Inputs, op: str) -> list[Value]:
    rows, inner, columns = (source.any_size(1) for _ in range(3))
    inputs = [source.new(TensorProto.INT16, shape) for shape in ([rows, inner], [inner, columns])]
    return _add(source, op, [*inputs], (_INT32, [rows, columns]))


DRAWERS = {
    "FastGelu": _gelu,
    "BiasGelu": _gelu,
    "SkipLayerNormalization": _skip_layer_norm,
    "EmbedLayerNormalization": _embed_layer_norm,
    "Attention": _attention,
    "MatMulInteger16": _matmul_integer,
}
