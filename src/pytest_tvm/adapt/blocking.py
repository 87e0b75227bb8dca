"""Which of the original's nodes a fault lies in, where it shows in a rewritten model or a part."""

from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Culprit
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

    def named_nodes(self, finding: Finding) -> set[int]:
        """Those that the finding itself points to. It may be none."""
        model, lacking = finding.model, set(finding.unsupported_ops)
        culprit = finding.seen_in
        failing = [node for node in model.graph.node if holds(node, culprit.op, culprit.node)]
        failing = (
            failing
            if len(failing) == 1 and not lacking
            else [
                node
                for node in model.graph.node
                if finding.output in writes(node)
                or (lacking and lacking & _operators_in(model, node))
            ]
        )
        return _in_original(failing, model, self._original)

    def nodes(self, finding: Finding) -> set[int]:
        """The named nodes. Failing those, the last node of the least model that still fails."""
        if (named := self.named_nodes(finding)) or not finding.is_reducible:
            return named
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
