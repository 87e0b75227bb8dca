"""Scalers, linear models and tree ensembles of `ai.onnx.ml`, in tensor operators."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import ModelProto

from pytest_tvm.models.rewrites.lowering import Builder, Form, NoFormError, Outputs, lower

#: Whether a branch is taken when the feature is below, at or above its threshold, or is NaN.
_TAKEN = {
    "BRANCH_LEQ": (True, True, False, False),
    "BRANCH_LT": (True, False, False, False),
    "BRANCH_GTE": (False, True, True, False),
    "BRANCH_GT": (False, False, True, False),
    "BRANCH_EQ": (False, True, False, False),
    "BRANCH_NEQ": (True, False, True, True),
}


def lower_classical(model: ModelProto) -> ModelProto:
    """ZipMap stays, and so does a classifier whose labels are strings and are used."""
    forms: dict[str, Form] = {
        "Scaler": _scaler,
        "Normalizer": _normalizer,
        "LinearRegressor": _linear_regressor,
        "LinearClassifier": _linear_classifier,
        "TreeEnsembleRegressor": _tree_regressor,
        "TreeEnsembleClassifier": _tree_classifier,
    }
    return lower(model, {("ai.onnx.ml", name): form for name, form in forms.items()})


def _floats(values: Any) -> NDArray[np.float32]:
    """These operators give float32, whatever they take."""
    return np.array(values, np.float32)


def _numbers(build: Builder, name: str) -> NDArray[Any]:
    tensor = build.attribute(f"{name}_as_tensor")
    return _floats(build.attribute(name, ())) if tensor is None else np.array(tensor.numpy())


def _features(build: Builder, element: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
    x: ir.Value = build.inputs(1)[0]
    return x if build.inferred(x).element == element else build.op("Cast", x, to=element)


def _rows(build: Builder, element: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
    """The input as [samples, features]. A vector is one sample."""
    x = _features(build, element)
    return build.op("Unsqueeze", x, axes=[0]) if len(build.dims(build.inputs(1)[0])) == 1 else x


def _scaler(build: Builder) -> Outputs:
    centred = build.op("Sub", _features(build), _floats(build.attribute("offset", 0)))
    return [build.op("Mul", centred, _floats(build.attribute("scale", 1)))]


def _normalizer(build: Builder) -> Outputs:
    op, x = build.op, _features(build)
    reduction = {"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}
    norm = op(reduction[build.attribute("norm", "MAX")], x, axes=[-1])
    return [op("Div", x, op("Where", op("Equal", norm, _floats(0)), _floats(1), norm))]


def _transformed(build: Builder, scores: ir.Value) -> ir.Value:
    match name := build.attribute("post_transform", "NONE"):
        case "NONE":
            return scores
        case "LOGISTIC":
            return build.op("Sigmoid", scores)
        case "SOFTMAX":
            return build.op("Softmax", scores, axis=1)
    raise NoFormError(f"the transform {name} has no plain form")


def _label(build: Builder, attribute: str, index: ir.Value) -> ir.Value | None:
    labels = build.attribute(attribute)
    return build.op("Gather", np.array(labels, np.int64), index) if labels else None


def _best(build: Builder, scores: ir.Value) -> ir.Value:
    return build.op("ArgMax", scores, axis=1, keepdims=0)


def _exceeds(build: Builder, score: ir.Value, limit: float) -> ir.Value:
    """1 or 0 for each row of a single column."""
    above = build.op("Greater", build.op("Squeeze", score, axes=[1]), _floats(limit))
    return build.op("Cast", above, to=ir.DataType.INT64)


def _linear(build: Builder, columns: int) -> ir.Value:
    weights = _numbers(build, "coefficients").reshape(columns, -1).T.copy()
    intercepts = _numbers(build, "intercepts")
    product = build.op("MatMul", _rows(build), weights)
    return build.add(product, intercepts if intercepts.size else None)


def _linear_regressor(build: Builder) -> Outputs:
    targets = build.attribute("targets", 1)
    return [_transformed(build, _linear(build, targets))]


def _linear_classifier(build: Builder) -> Outputs:
    classes = len(build.attribute("classlabels_ints") or build.attribute("classlabels_strings", ()))
    columns = len(build.attribute("intercepts", ())) or classes
    scores = _linear(build, columns)
    if columns > 1:
        return [
            _label(build, "classlabels_ints", _best(build, scores)),
            _transformed(build, scores),
        ]
    if classes != 2:
        raise NoFormError("it has one score, but not two classes")
    # One score decides between two classes.
    label = _label(build, "classlabels_ints", _exceeds(build, scores, 0))
    return [label, build.concat([build.op("Sub", _floats(1), scores), scores], 1)]


class _Forest:
    """The nodes of all trees in one table, through which all samples descend a level at a time."""

    def __init__(self, build: Builder) -> None:
        self.build = build
        trees = build.attribute("nodes_treeids")
        keys = zip(trees, build.attribute("nodes_nodeids"), strict=True)
        self.rows = {key: row for row, key in enumerate(keys)}
        self.roots = np.unique(trees, return_index=True)[1].astype(np.int64)
        self.features = np.zeros(len(trees), np.int64)
        #: The next node for each outcome in `_TAKEN`. A leaf leads to itself.
        self.successors = np.arange(len(trees), dtype=np.int64)[:, None].repeat(4, 1)
        columns = zip(
            trees,
            *(build.attribute(f"nodes_{n}") for n in ("modes", "truenodeids", "falsenodeids")),
            build.attribute("nodes_featureids"),
            build.attribute("nodes_missing_value_tracks_true") or [0] * len(trees),
            strict=True,
        )
        for row, (tree, mode, true, false, feature, takes_nan) in enumerate(columns):
            if mode == "LEAF":
                continue
            if mode not in _TAKEN:
                raise NoFormError(f"the mode {mode} has no plain form")
            taken = np.array(_TAKEN[mode]) | [False, False, False, bool(takes_nan)]
            self.successors[row] = np.where(taken, self.rows[tree, true], self.rows[tree, false])
            self.features[row] = feature

    def depth(self) -> int:
        level = self.roots
        for depth in range(1, len(self.rows) + 1):
            level = np.unique(self.successors[level])
            if (self.successors[level] == level[:, None]).all():
                return depth
        raise NoFormError("one of its trees has a cycle")

    def leaves(self) -> ir.Value:
        """The rows at which the samples end, as [samples, trees]."""
        build, op = self.build, self.build.op
        is_double = build.inferred(build.inputs(1)[0]).element == ir.DataType.DOUBLE
        element = ir.DataType.DOUBLE if is_double else ir.DataType.FLOAT
        x = _rows(build, element)
        thresholds = build.constant(_numbers(build, "nodes_values").astype(element.numpy()))
        features, successors = map(build.constant, (self.features, self.successors.ravel()))
        below, at, above, nan, width = (build.constant(np.array(i, np.int64)) for i in range(5))
        rows = build.constant(self.roots)
        for level in range(self.depth()):
            # All samples share the roots. Further down, each has its own nodes.
            value = op(
                "GatherElements" if level else "Gather", x, op("Gather", features, rows), axis=1
            )
            threshold = op("Gather", thresholds, rows)
            outcome = op("Where", op("Equal", value, threshold), at, nan)
            outcome = op("Where", op("Greater", value, threshold), above, outcome)
            outcome = op("Where", op("Less", value, threshold), below, outcome)
            rows = op("Gather", successors, op("Add", op("Mul", rows, width), outcome))
        return rows

    def votes(self, prefix: str, columns: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Each row's weight for each target or class, and whether it gives one."""
        trees, nodes, ids = (
            self.build.attribute(f"{prefix}_{name}") for name in ("treeids", "nodeids", "ids")
        )
        places = [self.rows[key] for key in zip(trees, nodes, strict=True)], list(ids)
        weights = np.zeros((len(self.rows), columns), np.float32)
        given = np.zeros(weights.shape, np.bool_)
        np.add.at(weights, places, _numbers(self.build, f"{prefix}_weights"))
        given[places] = True
        return weights, given


def _over_trees(build: Builder, reduction: str, table: NDArray[Any], leaves: ir.Value) -> ir.Value:
    return build.op(reduction, build.op("Gather", table, leaves), axes=[1], keepdims=0)


def _base(build: Builder) -> NDArray[np.float32] | None:
    base = _numbers(build, "base_values")
    return _floats(base) if base.size else None


def _tree_regressor(build: Builder) -> Outputs:
    forest = _Forest(build)
    weights, given = forest.votes("target", build.attribute("n_targets"))
    function = build.attribute("aggregate_function", "SUM")
    if function in ("SUM", "AVERAGE"):
        reduction = "ReduceSum" if function == "SUM" else "ReduceMean"
        scores = _over_trees(build, reduction, weights, forest.leaves())
    else:  # a leaf without a weight does not compete, and a target without any gets zero
        absent = np.finfo(np.float32).max * (1 if function == "MIN" else -1)
        table = _floats(np.where(given, weights, absent))
        scores = _over_trees(build, f"Reduce{function.title()}", table, forest.leaves())
        scores = build.op("Where", build.op("Equal", scores, _floats(absent)), _floats(0), scores)
    return [_transformed(build, build.add(scores, _base(build)))]


def _tree_classifier(build: Builder) -> Outputs:
    op, forest, base = build.op, _Forest(build), _base(build)
    classes = len(build.attribute("classlabels_int64s") or build.attribute("classlabels_strings"))
    weights, given = forest.votes("class", classes)
    leaves = forest.leaves()
    if classes > 2:
        scores = ranked = build.add(_over_trees(build, "ReduceSum", weights, leaves), base)
        if base is None:  # a class for which no leaf voted cannot win
            voted = op(
                "Greater", _over_trees(build, "ReduceSum", _floats(given), leaves), _floats(0)
            )
            ranked = op("Where", voted, scores, _floats(np.finfo(np.float32).min))
        return [
            _label(build, "classlabels_int64s", _best(build, ranked)),
            _transformed(build, scores),
        ]

    # ONNX leaves two classes open. Converters write one score, which onnxruntime reads as the
    # second class's probability if no weight is negative, and as its margin otherwise.
    voted_for = np.flatnonzero(given.any(0))
    if classes != 2 or list(voted_for) != [0] or (base is not None and base.size != 1):
        raise NoFormError("with two classes, only one score with at most one base value is defined")
    score = build.add(_over_trees(build, "ReduceSum", weights[:, :1].copy(), leaves), base)
    is_probability = bool((_numbers(build, "class_weights") >= 0).all())
    label = _label(build, "classlabels_int64s", _exceeds(build, score, 0.5 * is_probability))
    scores = build.concat([op("Sub", _floats(is_probability), score), score], 1)
    is_logistic = build.attribute("post_transform") == "LOGISTIC" and not is_probability
    return [label, op("Sigmoid", scores) if is_logistic else scores]
