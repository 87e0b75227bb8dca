"""What the models of `ai.onnx.ml` share: samples go in, scores and labels come out."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pytest_tvm.rewrites.lowering import Builder, NoFormError


def floats(values: Any) -> NDArray[np.float32]:
    """These operators give float32, whatever they take."""
    return np.array(values, np.float32)


def numbers(build: Builder, name: str) -> NDArray[Any]:
    tensor = build.attribute(f"{name}_as_tensor")
    return floats(build.attribute(name, ())) if tensor is None else np.array(tensor.numpy())


def precision(build: Builder) -> ir.DataType:
    """What trees and Scaler compute in. The other operators take doubles as float32."""
    is_double = build.element(build.inputs(1)[0]) == ir.DataType.DOUBLE
    return ir.DataType.DOUBLE if is_double else ir.DataType.FLOAT


def samples(build: Builder, element: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
    """The input as [samples, features]. A vector is one sample."""
    x = build.cast(build.inputs(1)[0], element)
    return build.op("Unsqueeze", x, axes=[0]) if len(build.dims(build.inputs(1)[0])) == 1 else x


def transformed(build: Builder, scores: ir.Value) -> ir.Value:
    match name := build.attribute("post_transform", "NONE"):
        case "NONE":
            return scores
        case "LOGISTIC":
            return build.op("Sigmoid", scores)
        case "SOFTMAX":
            return build.op("Softmax", scores, axis=1)
    raise NoFormError(f"the transform {name} has no plain form")


def regressed(build: Builder, scores: ir.Value, targets: int) -> ir.Value:
    """A regressor's result. onnxruntime gives a single target no transform but PROBIT."""
    if targets == 1 and build.attribute("post_transform") != "PROBIT":
        return scores
    return transformed(build, scores)


def both_classes(build: Builder, score: ir.Value, total: float) -> ir.Value:
    """Two columns that add up to `total` from one score. onnxruntime heeds only LOGISTIC here."""
    is_logistic = build.attribute("post_transform") == "LOGISTIC"
    scores = build.concat([build.op("Sub", floats(0 if is_logistic else total), score), score], 1)
    return build.op("Sigmoid", scores) if is_logistic else scores


def label(build: Builder, index: ir.Value) -> ir.Value | None:
    labels = build.attribute("classlabels_ints") or build.attribute("classlabels_int64s")
    build.ignore("classlabels_strings")
    if not labels and build.uses(0):
        raise NoFormError("its labels are strings, which TVM lacks. Train it on numbered classes")
    return build.op("Gather", np.array(labels, np.int64), index) if labels else None


def best(build: Builder, scores: ir.Value, dtype: Any = np.float32) -> ir.Value:
    """The first column with the highest score. TVM's ArgMax finds none among NaN or the lowest."""
    floor = np.array(np.finfo(dtype).min / 2, dtype)
    scores = build.op("Where", build.op("Greater", scores, floor), scores, floor)
    return build.op("ArgMax", scores, axis=1, keepdims=0)


def exceeds(build: Builder, score: ir.Value, limit: NDArray[Any]) -> ir.Value:
    """1 or 0 for each row of a single column."""
    above = build.op("Greater", build.op("Squeeze", score, axes=[1]), limit)
    return build.op("Cast", above, to=ir.DataType.INT64)
