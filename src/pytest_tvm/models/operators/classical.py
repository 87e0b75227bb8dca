"""Classical machine learning (the domain ai.onnx.ml), text and image files."""

from dataclasses import replace

from pytest_tvm.models.operators.layers import NETWORK
from pytest_tvm.models.operators.operator import Operator, table

_LOOKUP = Operator(has_fitted_attributes=True)
_FITTED = replace(NETWORK, has_fitted_attributes=True)

OPERATORS = table(
    ("ArrayFeatureExtractor CastMap FeatureVectorizer ImageDecoder", Operator()),
    ("RegexFullMatch StringConcat StringSplit", Operator()),
    ("Normalizer", NETWORK),
    ("CategoryMapper DictVectorizer Imputer LabelEncoder OneHotEncoder ZipMap", _LOOKUP),
    ("Binarizer StringNormalizer", _LOOKUP),
    ("LinearClassifier LinearRegressor SVMClassifier SVMRegressor Scaler TfIdfVectorizer", _FITTED),
    ("TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", _FITTED),
)
