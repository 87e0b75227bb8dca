"""Whether the samples take both branches of each If. A branch that never ran is not tested."""

import numpy as np
from onnx import ModelProto

from pytest_tvm.core.text import quoted
from pytest_tvm.core.trial import Sample
from pytest_tvm.models.cutting import data_dependent, exposing
from pytest_tvm.models.graph import label_of
from pytest_tvm.worker.backends.reference import Reference, RefusalError


def one_sided_ifs(model: ModelProto, samples: list[Sample]) -> list[str]:
    """A note on the If nodes that the inputs' values decide, and always decided one way."""
    ifs = [node for node in model.graph.node if node.op_type == "If"]
    variable = data_dependent(model.graph, through_shapes=False) if ifs else set()
    ifs = [node for node in ifs if node.input[0] in variable]
    if not ifs:
        return []
    try:
        reference = Reference(exposing(model, {node.input[0] for node in ifs}))
        runs = [reference.run(sample.feed) for sample in samples]
    except RefusalError:
        return []
    one_sided = [n for n in ifs if len({bool(np.all(run[n.input[0]])) for run in runs}) == 1]
    names = ", ".join(quoted(label_of(node)) for node in one_sided[:3])
    return [f"the inputs take only one branch of If {names}"] if one_sided else []
