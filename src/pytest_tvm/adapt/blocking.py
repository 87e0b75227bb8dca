"""Which of the original's nodes a fault lies in, where it shows in a rewritten model or a part."""

from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.symptom import Symptom
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import all_nodes, called_functions, holds, label_of, reads, writes
from pytest_tvm.reduce.cuts import isolate
from pytest_tvm.reduce.reducer import Budget, Reducer

#: For a fault that names no node. It pays for about ten compiles of 100 nodes.
_CUTTING = Budget(work=25_000)


class Blame:
    """Finds nodes of one model, by their index at its top level."""

    def __init__(self, judge: Judge, original: ModelProto, scratch: Path) -> None:
        self._judge = judge
        self._original = original
        self._scratch = scratch
        self._isolated: dict[tuple[Path, Symptom], set[int]] = {}

    def named_groups(self, finding: Finding) -> list[set[int]]:
        """The nodes that the finding itself points to, apart for each operator that TVM lacks."""
        model, culprit, nodes = finding.model, finding.seen_in, finding.model.graph.node
        if finding.unsupported_ops:
            used = [(node, _operators_in(model, node)) for node in nodes]
            groups = [[n for n, ops in used if op in ops] for op in finding.unsupported_ops]
        elif len(holders := [n for n in nodes if holds(n, culprit.op, culprit.node)]) == 1:
            groups = [holders]
        else:  # nodes need not have names of their own
            groups = [[node for node in nodes if finding.output in writes(node)]]
        return list(filter(None, (_in_original(each, model, self._original) for each in groups)))

    def nodes(self, finding: Finding) -> set[int]:
        """The named nodes. Failing those, the last node of the least model that still fails."""
        is_affordable = finding.is_reducible and finding.status is not Status.TIMEOUT
        if (named := self.named_groups(finding)) or not is_affordable:
            return set[int]().union(*named)
        key = finding.trial.model.path, finding.symptom
        if key not in self._isolated:
            reducer = Reducer(self._judge, finding, self._scratch / "blocking")
            with reducer.within(_CUTTING):
                isolate(reducer)
            last = list(reducer.model.graph.node[-1:])
            self._isolated[key] = _in_original(last, finding.model, self._original)
        return self._isolated[key]

    def culprit(self, finding: Finding) -> Culprit | None:
        """The first of the nodes."""
        nodes = (self._original.graph.node[index] for index in sorted(self.nodes(finding)))
        return next((Culprit(op=node.op_type, node=label_of(node)) for node in nodes), None)


def _operators_in(model: ModelProto, node: NodeProto) -> set[str]:
    graph = GraphProto(node=[node])
    bodies = (GraphProto(node=each.node) for each in called_functions(model, graph))
    return {each.op_type for body in (graph, *bodies) for each in all_nodes(body)}


def _in_original(nodes: list[NodeProto], model: ModelProto, original: ModelProto) -> set[int]:
    """A rewrite keeps the names of a node's results, so each is followed to the first such name."""
    owners = {
        name: index
        for index, top in enumerate(original.graph.node)
        for node in (all_nodes(GraphProto(node=[top])) if top.op_type != "Constant" else ())
        for name in writes(node)
    }
    links = [(reads(node), writes(node)) for node in model.graph.node]

    def owner(node: NodeProto) -> int | None:
        reached = dict.fromkeys(writes(node))
        for read, written in links:
            if not reached.keys().isdisjoint(read):
                reached |= dict.fromkeys(written)
        return next((owners[name] for name in reached if name in owners), None)

    return {index for index in map(owner, nodes) if index is not None}
