"""Tree ensembles as look-ups in tables."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pytest_tvm.rewrites.classical_scores import (
    best,
    both_classes,
    exceeds,
    floats,
    label,
    numbers,
    precision,
    regressed,
    samples,
    transformed,
)
from pytest_tvm.rewrites.lowering import Builder, NoFormError, Outputs

#: Whether a branch is taken when the feature is below, at or above its threshold, or is NaN.
_TAKEN = {
    "BRANCH_LEQ": (True, True, False, False),
    "BRANCH_LT": (True, False, False, False),
    "BRANCH_GTE": (False, True, True, False),
    "BRANCH_GT": (False, False, True, False),
    "BRANCH_EQ": (False, True, False, False),
    "BRANCH_NEQ": (True, False, True, True),
}


class _Forest:
    """The nodes of all trees in one table, through which all samples descend a level at a time."""

    def __init__(self, build: Builder) -> None:
        self.build = build
        self.dtype = precision(build).numpy()
        build.ignore("nodes_hitrates", "nodes_hitrates_as_tensor")  # hints for speed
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
        x = samples(build, precision(build))
        thresholds = build.constant(numbers(build, "nodes_values").astype(self.dtype))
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

    def votes(self, prefix: str, columns: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Each row's weight for each target or class, and whether it gives one."""
        trees, nodes, ids = (
            self.build.attribute(f"{prefix}_{name}") for name in ("treeids", "nodeids", "ids")
        )
        places = [self.rows[key] for key in zip(trees, nodes, strict=True)], list(ids)
        weights = np.zeros((len(self.rows), columns), self.dtype)
        given = np.zeros(weights.shape, np.bool_)
        np.add.at(weights, places, numbers(self.build, f"{prefix}_weights"))
        given[places] = True
        return weights, given


def _over_trees(build: Builder, reduction: str, table: NDArray[Any], leaves: ir.Value) -> ir.Value:
    return build.op(reduction, build.op("Gather", table, leaves), axes=[1], keepdims=0)


def _base(build: Builder) -> NDArray[Any] | None:
    base = numbers(build, "base_values")
    return base.astype(precision(build).numpy()) if base.size else None


def _as_floats(build: Builder, scores: ir.Value) -> ir.Value:
    return build.op("Cast", scores, to=ir.DataType.FLOAT)


def tree_regressor(build: Builder) -> Outputs:
    op, forest = build.op, _Forest(build)
    weights, given = forest.votes("target", build.attribute("n_targets"))
    function = build.attribute("aggregate_function", "SUM")
    if function in ("SUM", "AVERAGE"):
        reduction = "ReduceSum" if function == "SUM" else "ReduceMean"
        scores = _over_trees(build, reduction, weights, forest.leaves())
    else:  # a leaf without a weight does not compete, and a target without any gets zero
        absent = np.array(np.finfo(np.float32).max * (1 if function == "MIN" else -1), forest.dtype)
        table = np.where(given, weights, absent)
        scores = _over_trees(build, f"Reduce{function.title()}", table, forest.leaves())
        scores = op("Where", op("Equal", scores, absent), np.zeros_like(absent), scores)
    scores = _as_floats(build, build.add(scores, _base(build)))
    return [regressed(build, scores, weights.shape[1])]


def tree_classifier(build: Builder) -> Outputs:
    op, forest, base = build.op, _Forest(build), _base(build)
    classes = len(build.attribute("classlabels_int64s") or build.attribute("classlabels_strings"))
    weights, given = forest.votes("class", classes)
    leaves = forest.leaves()
    if classes > 2:
        scores = ranked = build.add(_over_trees(build, "ReduceSum", weights, leaves), base)
        if base is None:  # a class for which no leaf voted cannot win
            voted = op("Greater", _over_trees(build, "ReduceSum", floats(given), leaves), floats(0))
            ranked = op("Where", voted, scores, np.array(-np.inf, forest.dtype))
        chosen = label(build, best(build, ranked, forest.dtype))
        return [chosen, transformed(build, _as_floats(build, scores))]

    # ONNX leaves two classes open. Converters write one score, which onnxruntime reads as the
    # second class's probability if no weight is negative, and as its margin otherwise.
    voted_for = np.flatnonzero(given.any(0))
    if classes != 2 or list(voted_for) != [0] or (base is not None and base.size != 1):
        raise NoFormError("with two classes, only one score with at most one base value is defined")
    score = build.add(_over_trees(build, "ReduceSum", weights[:, :1].copy(), leaves), base)
    is_probability = bool((numbers(build, "class_weights") >= 0).all())
    chosen = label(build, exceeds(build, score, np.array(0.5 * is_probability, forest.dtype)))
    return [chosen, both_classes(build, _as_floats(build, score), is_probability)]
