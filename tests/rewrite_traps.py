"""The models of zoos/rewritten, each with its rewrite and the inputs that its first line names."""

import numpy as np
import onnx.parser
from harness_kit import ZOOS

from pytest_tvm.rewrites.classical import lower_classical
from pytest_tvm.rewrites.equivalents import apply_equivalents
from pytest_tvm.rewrites.fold.folding import fold
from pytest_tvm.rewrites.fused import unfuse_contrib

FOLDER = ZOOS / "rewritten"


def trap(name):
    return onnx.parser.parse_model((FOLDER / f"{name}.onnxtxt").read_text("utf-8"))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def _attention(*shape, dtype=np.float32):
    return dict(zip("qkv", normal(3, *shape, dtype=dtype), strict=True))


def _cache(slots):
    return dict(zip(["past_key", "past_value"], normal(2, 1, 1, slots, 16), strict=True))


_NAN_QUERY = _attention(1, 1, 2, 4) | {"m": np.ones((2, 2), bool)}
_NAN_QUERY["q"][0, 0, 1, 0] = np.nan

#: A rewrite of None stands for a model that none restates.
TRAPS = {
    "attention_nan_query": (apply_equivalents, [_NAN_QUERY]),
    "causal_mask_empty_past": (
        fold,
        [{"x": np.ones(3, "f"), "cache": normal(n)} for n in (5, 0, 0)],
    ),
    "convinteger_wide": (
        apply_equivalents,
        [dict.fromkeys("xw", np.full((1, 512, 3, 3), 255, np.uint8))],
    ),
    "empty_cache_last": (fold, [{"past": normal(1, n), "x": normal(1, 3)} for n in (4, 0, 1)]),
    "forest_double_tie": (lower_classical, [{"x": np.array([[55.0], [5.0], [np.nan]])}]),
    "gqa_shared_buffer": (
        unfuse_contrib,
        [
            _attention(1, 1, 16) | _cache(n) | {"attention_mask": np.ones((1, 3), np.int64)}
            for n in (8, 2)
        ],
    ),
    "gqa_window_cache": (None, [_attention(1, 1, 16) | _cache(16) | {"seqlens_k": np.int32([19])}]),
    "imputed_then_normalized": (
        lower_classical,
        [{"x": np.float32([[np.nan] * 3, [np.nan, -2, -1], [np.inf, 1, 0], [1e30, 1e-30, 0]])}],
    ),
    "labelencoder_default_tensor": (lower_classical, [{"x": np.int64([500, -20, 20])}]),
    "loop_break": (None, [{"x": np.float32([100, 100])}]),
    "mask_wrong_length": (
        fold,
        [{"past": normal(1, 2), "x": normal(1, 3), "mask": normal(1, n)} for n in (5, 1)],
    ),
    "mha_f16_empty_row": (
        unfuse_contrib,
        [_attention(2, 4, 4, dtype="e") | {"attention_mask": np.int32([[0] * 4, [1] * 4])}],
    ),
    "mha_f16_large": (
        unfuse_contrib,
        [{name: np.full((1, 2, 16), 1 if name == "v" else 70, "e") for name in "qkv"}],
    ),
    "onehotencoder_nan": (lower_classical, [{"x": np.float32([np.nan, 1, np.inf, -np.inf, 0.5])}]),
    "relu_hides_nan": (
        lambda model: apply_equivalents(model, ["Relu"]),
        [{"x": np.float32([np.nan, 1, -1, 0])}],
    ),
    "rms_fp16": (None, [{"x": normal(2, 8, dtype="e"), "w": normal(2, 8, dtype="e")}]),
    "scaler_double": (lower_classical, [{"x": 1700000000 + np.array([[10.0], [50.0]])}]),
    "slice_above_table": (fold, [{"x": normal(1, n)} for n in (40, 33, 32, 31, 1)]),
}


def feeds_of(name):
    return {str(index): feed for index, feed in enumerate(TRAPS[name][1])}
