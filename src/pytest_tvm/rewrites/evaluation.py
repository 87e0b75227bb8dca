"""Working out one node whose inputs are constants."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto
from onnx.reference import ReferenceEvaluator

from pytest_tvm.core.errors import RewriteError, foreign_errors
from pytest_tvm.models.graph import writes


def evaluated(node: NodeProto, feed: Mapping[str, Any], opset: int) -> list[NDArray[Any]]:
    """The outputs that the node names. Raises RewriteError, as for an index out of range."""
    # Given a node without a graph, the evaluator reads it as one of the newest opset.
    graph = GraphProto(node=[node])
    with foreign_errors(RewriteError), np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(writes(node), dict(feed))
    return list(map(np.asarray, results))
