"""The layers of neural networks: convolutions, pools, norms, attention, resampling and losses."""

import math
from dataclasses import replace

import numpy as np
from onnx import NodeProto, helper

from pytest_tvm.models.operators.elementwise import ABOVE_ONE, POSITIVE
from pytest_tvm.models.operators.indexing import index_into
from pytest_tvm.models.operators.operator import Landmark, NodeView, Operator, Role, Rounding, table
from pytest_tvm.models.operators.reductions import SUM, inputs_per_output, longest_axis
from pytest_tvm.models.operators.shaping import SIZES

#: Many layers in one node. It gets as much room as one long sum, about the usual tolerance.
NETWORK = Operator(Rounding.NONLINEAR, lambda view, output: max(512, longest_axis(view, output)))
SCALINGS = _LEADING, _FRACTIONAL = "scales the first two axes", "fractional scale"


def _filter_size(view: NodeView, output: list[int]) -> float:
    return math.prod(view.shape(1)) / max(output[1], 1) + 1


def _window_size(view: NodeView, output: list[int]) -> float:
    return float(math.prod(view.attributes["kernel_shape"]))


def _from_axis(axis: int) -> Operator:
    """A norm. It takes the root of its sum, which halves that sum's error."""

    def terms(view: NodeView, output: list[int]) -> float:
        return math.prod(view.shape(0)[view.attributes.get("axis", axis) :]) / 2

    return Operator(Rounding.NONLINEAR, terms)


def _cancelling_terms(view: NodeView, output: list[int]) -> float:
    """ONNX defines its variance as E[x²] - E[x]², which loses digits where the mean is large."""
    size, x = math.prod(view.shape(0)), view.value(0)
    if x is None or not x.size:
        return size
    x, axes = x.astype(float), tuple(view.attributes.get("axes", (0, 2, 3))) or None
    with np.errstate(all="ignore"):
        loss = np.nan_to_num(np.square(x).mean(axes) / x.var(axes), nan=1, posinf=1)
    return float(size * loss.max())


def _softmax_terms(view: NodeView, output: list[int]) -> float:
    if view.opset and view.opset < 13:  # it flattened every axis from `axis` on
        return math.prod(view.shape(0)[view.attributes.get("axis", 1) :])
    return view.size_along(view.attributes.get("axis", -1))


def with_explicit_pads(view: NodeView) -> NodeProto | None:
    """SAME padding makes each output size ceil(size / stride)."""
    attributes, sizes = dict(view.attributes), view.shape(0)[2:]
    mode = attributes.pop("auto_pad", b"")
    if not mode.startswith(b"SAME"):
        return None
    ones = [1] * len(sizes)
    kernel = attributes.get("kernel_shape") or view.shape(1)[2:]
    axes = zip(
        sizes, kernel, *(attributes.get(n, ones) for n in ("strides", "dilations")), strict=True
    )
    totals = [
        max((math.ceil(size / stride) - 1) * stride + (width - 1) * dilation + 1 - size, 0)
        for size, width, stride, dilation in axes
    ]
    lesser, greater = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
    attributes["pads"] = lesser + greater if mode == b"SAME_UPPER" else greater + lesser
    attributes.pop("ceil_mode", None)
    return helper.make_node(view.node.op_type, view.node.input, view.node.output, **attributes)


def _pooled_shape(view: NodeView) -> list[int] | None:
    """The formula rounds down. C++ rounds towards zero, and so fits a window that is too large."""
    attributes, shape = view.attributes, view.shape(0)
    if attributes.get("ceil_mode") or attributes.get("auto_pad", b"").startswith(b"SAME"):
        return None
    rank = len(shape) - 2
    pads = attributes.get("pads", [0] * 2 * rank)
    for axis, width in enumerate(attributes["kernel_shape"]):
        stride, dilation = (attributes.get(n, [1] * rank)[axis] for n in ("strides", "dilations"))
        room = shape[2 + axis] + pads[axis] + pads[rank + axis] - (width - 1) * dilation - 1
        shape = [*shape[: 2 + axis], max(room // stride + 1, 0), *shape[3 + axis :]]
    return shape


def _scale_traits(view: NodeView) -> list[str]:
    scales, sizes = view.value(min(2, len(view.node.input) - 1)), view.value(3)
    if len(view.node.input) == 1:  # Upsample before opset 9
        scales = np.array(view.attributes.get("scales", []))
    if sizes is not None and len(view.shape(0)) == sizes.size > 2:
        pairs = zip(view.shape(0)[:2], sizes.tolist(), strict=False)
        return [_LEADING] if any(0 < old != new for old, new in pairs) else []
    if scales is None or scales.size < 3:
        return []
    if np.any(scales[:2] != 1):
        return [_LEADING]
    return [_FRACTIONAL] if np.any(scales.astype(float) % 1) else []


def _boxes(view: NodeView) -> Role:
    side = min(view.size_along(-2), view.size_along(-1))
    return Role("boxes", low=0, high=side / (view.attributes.get("spatial_scale") or 1))


def _ignored_label(view: NodeView, position: int) -> list[Landmark]:
    labels = view.numbers("ignore_index") if position == 1 else []
    return [Landmark(each, is_sentinel=True) for each in labels]


def _nan_in_a_query(view: NodeView, position: int) -> list[Landmark]:
    """A row that is all masked gives zeros. Code that tells it by its NaN also wipes a real one."""
    return [Landmark(math.nan)] if position == 0 and any(view.node.input[3:4]) else []


def _sequence_lengths(view: NodeView) -> Role:
    return Role(low=1, high=view.size_along(view.attributes.get("layout", 0)) + 1)


# A coordinate's last digit grows with the size of the image, and moves the interpolation.
_RESAMPLING = Operator(Rounding.NONLINEAR, lambda view, output: 4 * longest_axis(view, output))
_POOL = Operator(terms=_window_size, spelled_out=with_explicit_pads, specified_shape=_pooled_shape)


def _end_of_the_cache(view: NodeView, position: int) -> list[Landmark]:
    """Only a cache that slides takes more tokens than it has slots."""
    slots = view.shape(3)[2:3] if view.attributes.get("sliding_window_cache") else []
    lengths = (length for each in slots for length in (each, each + 1, 2 * each))
    return [Landmark(length, is_sentinel=True) for length in lengths if position == 5]


#: Those of onnxruntime's own that are more to us than a `NETWORK`.
CONTRIB = table(("GroupQueryAttention", replace(NETWORK, landmarks=_end_of_the_cache)))
OPERATORS = table(
    ("Conv ConvInteger", replace(SUM, terms=_filter_size, spelled_out=with_explicit_pads)),
    ("ConvTranspose", Operator(Rounding.LINEAR, _filter_size)),
    ("Col2Im", Operator(Rounding.LINEAR, longest_axis)),
    ("AveragePool", replace(_POOL, rounding=Rounding.LINEAR)),
    ("LpPool", replace(_POOL, rounding=Rounding.NONLINEAR)),
    ("MaxPool", _POOL),
    ("GlobalMaxPool MaxRoiPool MaxUnpool NonMaxSuppression", Operator()),
    ("GlobalAveragePool", Operator(Rounding.LINEAR, inputs_per_output)),
    ("GlobalLpPool", Operator(Rounding.NONLINEAR, inputs_per_output)),
    ("Softmax", Operator(Rounding.NONLINEAR, _softmax_terms, is_scale_free=True)),
    (
        "LogSoftmax",
        Operator(Rounding.NONLINEAR, _softmax_terms, ends_in_logarithm=True, is_scale_free=True),
    ),
    ("BatchNormalization", Operator(Rounding.NONLINEAR, roles={4: POSITIVE})),
    ("LayerNormalization RMSNormalization", replace(_from_axis(-1), has_float32_parts=True)),
    ("LpNormalization", _from_axis(-1)),
    ("InstanceNormalization", _from_axis(2)),
    ("GroupNormalization", replace(_from_axis(1), has_float32_parts=True)),
    ("MeanVarianceNormalization", Operator(Rounding.NONLINEAR, _cancelling_terms)),
    ("LRN RotaryEmbedding", Operator(Rounding.NONLINEAR)),
    ("Attention", replace(NETWORK, landmarks=_nan_in_a_query)),
    ("FlexAttention LinearAttention CausalConvWithState DeformConv", NETWORK),
    ("LSTM GRU RNN", replace(NETWORK, roles={4: _sequence_lengths})),
    ("AffineGrid GridSample", _RESAMPLING),
    ("Resize", replace(_RESAMPLING, roles={2: ABOVE_ONE, 3: SIZES}, traits=_scale_traits)),
    ("Upsample", replace(_RESAMPLING, roles={1: ABOVE_ONE}, traits=_scale_traits)),
    ("RoiAlign", replace(_RESAMPLING, roles={1: _boxes, 2: index_into(0)})),
    (
        "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
        Operator(
            Rounding.NONLINEAR,
            inputs_per_output,
            roles={1: index_into(1)},
            landmarks=_ignored_label,
        ),
    ),
    ("Adagrad Adam Gradient Momentum", NETWORK),
)
