"""Nodes that TVM gets wrong whatever is tried. Each build that still holds one is time lost."""

from collections.abc import Hashable, Iterator
from pathlib import Path

from onnx import ModelProto, NodeProto

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Trial
from pytest_tvm.models.graph import constants_of, label_of, opset_of, small_array
from pytest_tvm.models.inference import infer


class StubbornNodes:
    """Knows a node again by all that TVM's converter sees of it, since names do not last."""

    def __init__(self) -> None:
        #: By the samples on which they are wrong, and by operator.
        self._known: dict[Path, dict[str, set[Hashable]]] = {}

    def add(self, finding: Finding) -> None:
        """Takes note of the finding's wrong node, if it has one at the top level."""
        model, culprit = finding.whole.model.value, finding.seen_in
        nodes = [
            n for n in model.graph.node if (n.op_type, label_of(n)) == (culprit.op, culprit.node)
        ]
        if finding.status is Status.MISMATCH and len(nodes) == 1:
            known = self._known.setdefault(finding.whole.data.path, {})
            known.setdefault(nodes[0].op_type, set()).update(_as_converted(model, nodes))

    def are_in(self, trial: Trial) -> bool:
        model, known = trial.model.value, self._known.get(trial.data.path, {})
        nodes = [node for node in model.graph.node if node.op_type in known]
        seen = zip(nodes, _as_converted(model, nodes), strict=False)
        return any(form in known[node.op_type] for node, form in seen)


def _as_converted(model: ModelProto, nodes: list[NodeProto]) -> Iterator[Hashable]:
    """Each node's opset and attributes, its small constants, and its other inputs' types."""
    types, constants = infer(model, {}), constants_of([model.graph])

    def operand(name: str) -> Hashable:
        if (tensor := constants.get(name)) is not None:
            small = small_array(tensor)
            return tensor.data_type, tuple(tensor.dims), None if small is None else small.tobytes()
        return (types[name].element, str(types[name].dims)) if name in types else bool(name)

    for node in nodes:
        attributes = frozenset(each.SerializeToString() for each in node.attribute)
        yield opset_of(model), attributes, tuple(map(operand, node.input))
