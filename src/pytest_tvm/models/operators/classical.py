"""Classical machine learning (the domain ai.onnx.ml), text and image files."""

from dataclasses import replace

import numpy as np

from pytest_tvm.models.operators.layers import NETWORK
from pytest_tvm.models.operators.operator import Landmark, NodeView, Operator, in_attributes, table

_KEYS = "cats_int64s keys_floats keys_int64s keys_tensor replaced_value_float replaced_value_int64"
_LOOKUP = Operator(has_fitted_attributes=True, landmarks=in_attributes(*_KEYS.split()))
_FITTED = replace(NETWORK, has_fitted_attributes=True)


def _splits(view: NodeView, position: int) -> list[Landmark]:
    names = "nodes_values", "nodes_values_as_tensor", "nodes_splits"
    values = [number for name in names for number in view.numbers(name)]
    modes = view.attributes.get("nodes_modes")
    leaves = (
        {i for i, mode in enumerate(modes) if mode == b"LEAF"} if isinstance(modes, list) else ()
    )
    pairs = enumerate(zip(values, view.numbers("nodes_featureids"), strict=False))
    splits = [Landmark(value, int(feature)) for i, (value, feature) in pairs if i not in leaves]
    return splits + in_attributes("membership_values")(view, position)


def _threshold(view: NodeView, position: int) -> list[Landmark]:
    return [Landmark(view.attributes.get("threshold", 0.0))]


def _ranks_nan(view: NodeView) -> str | None:
    features = view.value(0)
    is_finite = features is None or np.isfinite(features).all()
    return None if is_finite else "a class is chosen by scores that may be NaN"


OPERATORS = table(
    ("ArrayFeatureExtractor CastMap FeatureVectorizer ImageDecoder", Operator()),
    ("RegexFullMatch StringConcat StringSplit", Operator()),
    ("Normalizer", NETWORK),
    ("CategoryMapper DictVectorizer Imputer LabelEncoder OneHotEncoder ZipMap", _LOOKUP),
    ("Binarizer", replace(_LOOKUP, landmarks=_threshold)),
    ("StringNormalizer", _LOOKUP),
    ("LinearClassifier SVMClassifier", replace(_FITTED, undefined=_ranks_nan)),
    ("LinearRegressor SVMRegressor Scaler TfIdfVectorizer", _FITTED),
    (
        "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
        replace(_FITTED, landmarks=_splits),
    ),
)
