"""The layers of neural networks: convolutions, pools, norms, attention, resampling and losses."""

import math
from dataclasses import replace

import numpy as np
from onnx import NodeProto, helper

from pytest_tvm.models.operators import formulas
from pytest_tvm.models.operators.elementwise import ABOVE_ONE, POSITIVE
from pytest_tvm.models.operators.indexing import index_into
from pytest_tvm.models.operators.nearest import nearest_with_ties
from pytest_tvm.models.operators.operator import Landmark, NodeView, Operator, Role, Rounding, table
from pytest_tvm.models.operators.reductions import SUM, inputs_per_output, longest_axis
from pytest_tvm.models.operators.shaping import SIZES

#: Many layers in one node. It gets as much room as one long sum, about the usual tolerance.
NETWORK = Operator(
    Rounding.NONLINEAR, terms=lambda view, output: max(512, longest_axis(view, output))
)
SCALINGS = _LEADING, _FRACTIONAL = "scales the first two axes", "fractional scale"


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
    return Role(low=1, high=view.size_along(view.attributes.get("layout", 0)) + 1, is_length=True)


# A coordinate's last digit grows with the size of the image, and moves the interpolation.
_RESAMPLING = Operator(
    Rounding.NONLINEAR, terms=lambda view, output: 4 * longest_axis(view, output)
)
# Its other outputs are its statistics.
_STASHING = Operator(Rounding.NONLINEAR, terms=inputs_per_output, has_float32_parts=True)
_POOL = Operator(spelled_out=with_explicit_pads, specified_shape=_pooled_shape)


def _end_of_the_cache(view: NodeView, position: int) -> list[Landmark]:
    """Only a cache that slides takes more tokens than it has slots."""
    slots = view.shape(3)[2:3] if view.attributes.get("sliding_window_cache") else []
    lengths = (length for each in slots for length in (each, each + 1, 2 * each))
    return [Landmark(length, is_sentinel=True) for length in lengths if position == 5]


#: Those of onnxruntime's own that are more to us than a `NETWORK`.
CONTRIB = table(("GroupQueryAttention", replace(NETWORK, landmarks=_end_of_the_cache)))
OPERATORS = table(
    ("Conv", replace(SUM, formula=formulas.conv, spelled_out=with_explicit_pads)),
    ("ConvInteger", replace(SUM, spelled_out=with_explicit_pads)),
    ("ConvTranspose", Operator(Rounding.LINEAR, formulas.conv_transpose)),
    ("Col2Im", Operator(Rounding.LINEAR, terms=longest_axis)),
    ("AveragePool", replace(_POOL, rounding=Rounding.LINEAR, formula=formulas.average_pool)),
    ("LpPool", replace(_POOL, rounding=Rounding.NONLINEAR, formula=formulas.lp_pool)),
    ("MaxPool", _POOL),
    ("GlobalMaxPool MaxRoiPool MaxUnpool NonMaxSuppression", Operator()),
    ("GlobalAveragePool", Operator(Rounding.LINEAR, formulas.global_pool(formulas.mean))),
    ("GlobalLpPool", Operator(Rounding.NONLINEAR, formulas.global_pool(formulas.p_norm))),
    ("Softmax", Operator(Rounding.NONLINEAR, formulas.softmax, is_scale_free=True)),
    (
        "LogSoftmax",
        Operator(
            Rounding.NONLINEAR, formulas.log_softmax, ends_in_logarithm=True, is_scale_free=True
        ),
    ),
    ("BatchNormalization", Operator(Rounding.NONLINEAR, roles={4: POSITIVE})),
    ("LayerNormalization", replace(_STASHING, formula=formulas.layer_norm)),
    ("RMSNormalization", replace(_STASHING, formula=formulas.rms_norm)),
    ("GroupNormalization", replace(_STASHING, formula=formulas.group_norm)),
    ("LpNormalization", Operator(Rounding.NONLINEAR, formulas.lp_norm)),
    ("InstanceNormalization", Operator(Rounding.NONLINEAR, formulas.group_norm)),
    ("MeanVarianceNormalization", Operator(Rounding.NONLINEAR, formulas.mean_variance_norm)),
    ("LRN RotaryEmbedding", Operator(Rounding.NONLINEAR)),
    ("Attention", replace(NETWORK, landmarks=_nan_in_a_query)),
    ("FlexAttention LinearAttention CausalConvWithState DeformConv", NETWORK),
    ("LSTM GRU RNN", replace(NETWORK, roles={4: _sequence_lengths})),
    ("AffineGrid GridSample", _RESAMPLING),
    (
        "Resize",
        replace(
            _RESAMPLING,
            roles={2: ABOVE_ONE, 3: SIZES},
            traits=_scale_traits,
            with_ties=nearest_with_ties,
        ),
    ),
    ("Upsample", replace(_RESAMPLING, roles={1: ABOVE_ONE}, traits=_scale_traits)),
    ("RoiAlign", replace(_RESAMPLING, roles={1: _boxes, 2: index_into(0)})),
    (
        "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
        Operator(
            Rounding.NONLINEAR,
            terms=inputs_per_output,
            roles={1: index_into(1)},
            landmarks=_ignored_label,
        ),
    ),
    ("Adagrad Adam Gradient Momentum", NETWORK),
)
