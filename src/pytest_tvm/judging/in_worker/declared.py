"""Finding a result that is right, while TVM believes that it has another shape."""

import numpy as np
from onnx import NodeProto, helper

from pytest_tvm.backends.builds import compiled
from pytest_tvm.core.finding import Finding
from pytest_tvm.judging.in_worker.nodes import Rulings, values_in_tvm
from pytest_tvm.models.cutting import ancestors, data_dependent
from pytest_tvm.models.graph import copy_of, reads, writes


def first_misdeclared(finding: Finding, victim: NodeProto, judged: Rulings) -> NodeProto | None:
    """The first node before `victim` of whose result a Shape in TVM gives the wrong sizes."""
    graph = finding.model.graph
    variable = data_dependent(graph, through_shapes=False)
    makers = {
        name: graph.node[index]
        for index in ancestors(graph, reads(victim))
        for name in writes(graph.node[index])
        if name in variable and _has_the_right_shape(name, judged)
    }
    if not makers or finding.trial.toolchain.is_slow_to_repeat:
        return None
    model, shapes = copy_of(finding.model), {f"shape of {name}": name for name in makers}
    model.graph.node.extend(helper.make_node("Shape", [v], [s]) for s, v in shapes.items())
    said = values_in_tvm(finding.trial, model, finding.sample, list(shapes), compiled)
    for shape, name in shapes.items() if said else ():
        if not np.array_equal(said[shape], judged.expected[name].shape):
            return makers[name]
    return None


def _has_the_right_shape(name: str, judged: Rulings) -> bool:
    expected, actual = judged.expected.get(name), judged.values.get(name)
    return isinstance(expected, np.ndarray) and getattr(actual, "shape", None) == expected.shape
