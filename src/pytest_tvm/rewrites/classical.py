"""The operators of `ai.onnx.ml`, which converters of scikit-learn write, in tensor operators."""

import contextlib
import itertools
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.models.graph import all_nodes, copy_of, opset_of
from pytest_tvm.models.inference import Inferred, infer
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
from pytest_tvm.rewrites.classical_trees import tree_classifier, tree_regressor
from pytest_tvm.rewrites.lowering import Builder, Form, NoFormError, Outputs, lower
from pytest_tvm.rewrites.opsets.conversion import to_opset

#: For GatherElements, and Equal on floats.
_LEAST_OPSET = 11


def lower_classical(model: ModelProto) -> ModelProto:
    """An output that ZipMap made a list of dicts becomes a table: see `without_zipmap`."""
    forms: dict[str, Form] = {
        "ArrayFeatureExtractor": _feature_extractor,
        "Binarizer": _binarizer,
        "FeatureVectorizer": _feature_vectorizer,
        "Imputer": _imputer,
        "LabelEncoder": _label_encoder,
        "OneHotEncoder": _one_hot_encoder,
        "Scaler": _scaler,
        "Normalizer": _normalizer,
        "LinearRegressor": _linear_regressor,
        "LinearClassifier": _linear_classifier,
        "SVMRegressor": _svm_regressor,
        "SVMClassifier": _svm_classifier,
        "TreeEnsembleRegressor": tree_regressor,
        "TreeEnsembleClassifier": tree_classifier,
    }
    table = {("ai.onnx.ml", name): form for name, form in forms.items()}
    model = without_zipmap(model)
    # Converters state the oldest opset that their own nodes need.
    is_old = (opset_of(model) or _LEAST_OPSET) < _LEAST_OPSET
    if is_old and any((node.domain, node.op_type) in table for node in all_nodes(model.graph)):
        with contextlib.suppress(RewriteError):  # then a form that needs more says so
            model = to_opset(model, _LEAST_OPSET).model
    return lower(model, table)


def without_zipmap(model: ModelProto) -> ModelProto:
    """Give each ZipMap's scores as they are: a row for each sample, a column for each class.

    TVM has no maps, so no model that it runs can keep such an output's type. The name stays.
    """
    if not any(node.op_type == "ZipMap" for node in model.graph.node):
        return model
    model, inferred = copy_of(model), infer(model, {}, with_declared=True)
    tables = {}
    for node in model.graph.node:
        if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            dims = inferred.get(node.input[0], Inferred(0, None)).dims or ["", ""]
            classes = max(len(each.ints) + len(each.strings) for each in node.attribute)
            shape = [*(dim or None for dim in dims[:-1]), classes]
            tables[node.output[0]] = helper.make_tensor_type_proto(TensorProto.FLOAT, shape)
            node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
        elif node.op_type == "Identity" and node.input[0] in tables:
            tables[node.output[0]] = tables[node.input[0]]
    for value in (*model.graph.output, *model.graph.value_info):
        if value.name in tables:
            value.type.CopyFrom(tables[value.name])
    if opset_of(model) is None:
        model.opset_import.append(helper.make_opsetid("", _LEAST_OPSET))
    return model


def _numeric_input(build: Builder) -> tuple[ir.Value, np.dtype[Any]]:
    (x,) = build.inputs(1)
    if (element := build.element(x)) == ir.DataType.STRING:
        raise NoFormError("it takes strings, which TVM lacks")
    return x, element.numpy()


def _feature_extractor(build: Builder) -> Outputs:
    (x, _), indices = _numeric_input(build), build.inputs(2)[1]
    if (rank := len(build.dims(x))) == 1:
        x, rank = build.op("Unsqueeze", x, axes=[0]), 2
    return [build.op("Gather", x, build.op("Reshape", indices, shape=[-1]), axis=rank - 1)]


def _binarizer(build: Builder) -> Outputs:
    x, dtype = _numeric_input(build)
    above = build.op("Greater", x, np.array(build.attribute("threshold", 0), dtype))
    return [build.op("Cast", above, to=build.element(x))]


def _feature_vectorizer(build: Builder) -> Outputs:
    columns = []
    for x, width in zip(build.inputs(), build.attribute("inputdimensions"), strict=True):
        if x is None or build.dims(x)[1:] != [width]:
            raise NoFormError("its inputs are not tables of the widths that it states")
        columns.append(build.cast(x, ir.DataType.FLOAT))
    return [build.concat(columns, 1)]


def _matches(build: Builder, x: ir.Value, keys: NDArray[Any]) -> ir.Value:
    """Like Equal, but NaN matches NaN."""
    equal = build.op("Equal", x, keys)
    if not np.isnan(keys).any():
        return equal
    return build.op("Or", equal, build.op("And", build.op("IsNaN", x), np.asarray(np.isnan(keys))))


def _imputer(build: Builder) -> Outputs:
    x, dtype = _numeric_input(build)
    kind = "float" if dtype.kind == "f" else "int64"
    build.ignore("replaced_value_float", "replaced_value_int64")
    missing = np.array(build.attribute(f"replaced_value_{kind}", 0), dtype)
    filling = np.array(build.attribute(f"imputed_value_{kind}s"), dtype)
    return [build.op("Where", _matches(build, x, missing), filling, x)]


def _one_hot(build: Builder, x: ir.Value, keys: NDArray[Any], element: ir.DataType) -> ir.Value:
    column = build.op("Unsqueeze", x, axes=[len(build.dims(build.inputs(1)[0]))])
    return build.op("Cast", _matches(build, column, keys), to=element)


def _one_hot_encoder(build: Builder) -> Outputs:
    x, dtype = _numeric_input(build)
    build.ignore("zeros")  # without it, an unknown category is an error
    keys = np.array(build.attribute("cats_int64s"), np.int64)
    if dtype.kind == "f":  # TVM casts NaN and infinity to 0, which may be a category
        x, limit = build.cast(x, ir.DataType.DOUBLE), np.array(2.0**63)
        is_small = build.op("Less", build.op("Abs", x), limit)
        x = build.op("Where", is_small, x, np.array(-limit))
    return [_one_hot(build, build.cast(x, ir.DataType.INT64), keys, ir.DataType.FLOAT)]


def _listed(build: Builder, name: str) -> NDArray[Any]:
    """A LabelEncoder's keys or values."""
    if (tensor := build.attribute(f"{name}_tensor")) and tensor.dtype != ir.DataType.STRING:
        return np.array(tensor.numpy())
    for kind, dtype in ("int64s", np.int64), ("floats", np.float32):
        if listed := build.attribute(f"{name}_{kind}"):
            return np.array(listed, dtype)
    raise NoFormError("its keys and values are not lists of numbers")


def _label_encoder(build: Builder) -> Outputs:
    x, dtype = _numeric_input(build)
    keys, values = _listed(build, "keys"), _listed(build, "values")
    if len(np.unique(keys)) < len(keys):
        raise NoFormError("ONNX and onnxruntime disagree on a key that is listed twice")
    build.ignore("default_float", "default_int64", "default_string")
    default = build.attribute(
        *(("default_float", -0.0) if values.dtype.kind == "f" else ("default_int64", -1))
    )
    if tensor := build.attribute("default_tensor"):
        default = tensor.numpy().item()
    table = np.insert(values, 0, default)
    hits = _one_hot(build, x, np.array(keys, dtype), ir.DataType.INT64)
    places = build.op("Mul", hits, np.arange(1, len(table), dtype=np.int64))
    return [build.op("Gather", table, build.op("ReduceMax", places, axes=[-1], keepdims=0))]


def _scaler(build: Builder) -> Outputs:
    op, element = build.op, precision(build)
    offset, scale = (numbers(build, name).astype(element.numpy()) for name in ("offset", "scale"))
    y = op("Mul", op("Sub", build.cast(build.inputs(1)[0], element), offset), scale)
    return [op("Cast", y, to=ir.DataType.FLOAT)]


def _normalizer(build: Builder) -> Outputs:
    op, x = build.op, build.cast(build.inputs(1)[0], ir.DataType.FLOAT)
    if (kind := build.attribute("norm", "MAX")) == "MAX":  # which passes over a NaN
        lowest = floats(np.finfo(np.float32).min)
        norm = op("ReduceMax", op("Where", op("Greater", x, lowest), x, lowest), axes=[-1])
    elif kind == "L2":  # in onnxruntime's order, which gives NaN where a square overflows
        squares = op("Mul", x, x)
        total = op("ReduceSum", squares, axes=[-1])
        size = op("Sqrt", op("Div", squares, total))
        signed = op("Where", op("Less", x, floats(0)), op("Neg", size), size)
        return [op("Where", op("Equal", total, floats(0)), x, signed)]
    else:
        norm = op(f"Reduce{kind}", x, axes=[-1])
    return [op("Div", x, op("Where", op("Equal", norm, floats(0)), floats(1), norm))]


def _linear(build: Builder, columns: int) -> ir.Value:
    weights = numbers(build, "coefficients").reshape(columns, -1).T.copy()
    intercepts = numbers(build, "intercepts")
    product = build.op("MatMul", samples(build), weights)
    return build.add(product, intercepts if intercepts.size else None)


def _linear_regressor(build: Builder) -> Outputs:
    targets = build.attribute("targets", 1)
    return [regressed(build, _linear(build, targets), targets)]


def _linear_classifier(build: Builder) -> Outputs:
    classes = len(build.attribute("classlabels_ints") or build.attribute("classlabels_strings", ()))
    columns = len(build.attribute("intercepts", ())) or classes
    scores = _linear(build, columns)
    build.ignore("multi_class")  # it tells how the model was trained
    if columns > 1:
        # onnxruntime starts with the first class, and no score is greater than a NaN there.
        is_stuck = build.op("IsNaN", build.op("Gather", scores, np.array(0, np.int64), axis=1))
        index = build.op("Where", is_stuck, np.array(0, np.int64), best(build, scores))
        return [label(build, index), transformed(build, scores)]
    if classes != 2:
        raise NoFormError("it has one score, but not two classes")
    # One score decides between two classes.
    chosen = label(build, exceeds(build, scores, floats(0)))
    return [chosen, both_classes(build, scores, 1)]


def _kernels(build: Builder, count: int) -> ir.Value:
    """Each sample against each support vector."""
    op, x = build.op, samples(build)
    if not count:
        raise NoFormError("it has no support vectors")
    vectors = numbers(build, "support_vectors").reshape(count, -1)
    gamma, offset, degree = map(floats, build.attribute("kernel_params", (0, 0, 0)))
    if (kind := build.attribute("kernel_type", "LINEAR")) == "RBF":
        gaps = op("Sub", op("Unsqueeze", x, axes=[1]), vectors)
        return op(
            "Exp", op("Mul", op("ReduceSumSquare", gaps, axes=[2], keepdims=0), floats(-gamma))
        )
    products = op("MatMul", x, vectors.T.copy())
    if kind == "LINEAR":
        return products
    products = op("Add", op("Mul", products, gamma), offset)
    return op("Pow", products, degree) if kind == "POLY" else op("Tanh", products)


def _svm_regressor(build: Builder) -> Outputs:
    op, count = build.op, build.attribute("n_supports", 0)
    build.ignore("kernel_params", "kernel_type")  # without support vectors it is linear
    weights = numbers(build, "coefficients")[:, None]
    score = op("MatMul", _kernels(build, count) if count else samples(build), weights)
    score = op("Add", score, numbers(build, "rho"))
    if build.attribute("one_class"):
        return [op("Where", op("Greater", score, floats(0)), floats(1), floats(-1))]
    return [score]


def _svm_classifier(build: Builder) -> Outputs:
    """Each pair of classes has a score, and the class that wins most pairs is the label."""
    op, counts = build.op, build.attribute("vectors_per_class", ())
    if build.attribute("prob_a"):
        raise NoFormError("its probabilities come from an iteration, which has no plain form")
    kernels = _kernels(build, sum(counts))
    owners = np.repeat(range(len(counts)), counts)
    given = numbers(build, "coefficients").reshape(len(counts) - 1, -1)
    pairs = list(itertools.combinations(range(len(counts)), 2))
    weights = floats([np.where(owners == i, given[j - 1], given[i]) for i, j in pairs])
    # Another class's vectors are left out and not weighted by 0, since a kernel may be infinite.
    takes_part = np.array([np.isin(owners, pair) for pair in pairs])
    terms = op("Where", takes_part, op("Unsqueeze", kernels, axes=[1]), floats(0))
    scores = op("ReduceSum", op("Mul", terms, weights), axes=[2], keepdims=0)
    scores = op("Add", scores, numbers(build, "rho"))
    wins = op("Cast", op("Greater", scores, floats(0)), to=ir.DataType.FLOAT)
    first, second = np.eye(len(counts), dtype=np.float32)[np.transpose(pairs)]
    votes = op("Add", op("MatMul", wins, first - second), second.sum(0))
    if len(counts) == 2:
        scores = build.concat([op("Neg", scores), scores], 1)
    return [label(build, best(build, votes)), transformed(build, scores)]
