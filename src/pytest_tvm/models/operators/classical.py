"""Classical machine learning (the domain ai.onnx.ml), text and image files."""

from dataclasses import replace

from pytest_tvm.models.operators.layers import NETWORK
from pytest_tvm.models.operators.operator import Operator, table

_LOOKUP = Operator(has_fitted_attributes=True)
_FITTED = replace(NETWORK, has_fitted_attributes=True)

OPERATORS = table(
    ("ArrayFeatureExtractor Binarizer CastMap FeatureVectorizer ImageDecoder", Operator()),
    ("RegexFullMatch StringConcat StringNormalizer StringSplit", Operator()),
    ("Normalizer", NETWORK),
    ("CategoryMapper DictVectorizer Imputer LabelEncoder OneHotEncoder ZipMap", _LOOKUP),
    ("LinearClassifier LinearRegressor SVMClassifier SVMRegressor Scaler TfIdfVectorizer", _FITTED),
    ("TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", _FITTED),
)
