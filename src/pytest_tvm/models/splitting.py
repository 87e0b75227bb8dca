"""Choosing the costliest stretch of a graph that holds none of the nodes that TVM fails on."""

from collections.abc import Collection, Iterable, Sequence

from onnx import GraphProto, NodeProto

from pytest_tvm.core.chain import Split
from pytest_tvm.models.cutting import ancestors
from pytest_tvm.models.graph import all_nodes, fed_inputs, reads, writes
from pytest_tvm.models.operators import operator_of


def draws_random_numbers(node: NodeProto) -> bool:
    """Also in a body. A Dropout does only where it can be told that it is training."""
    return any(
        operator_of(each).is_random and (each.op_type != "Dropout" or any(each.input[2:]))
        for each in all_nodes(GraphProto(node=[node]))
    )


class Splitter:
    """Splits one graph, again and again as more of its nodes turn out to block TVM."""

    def __init__(self, graph: GraphProto, work: Sequence[int]) -> None:
        self._work = work
        makers = {name: index for index, node in enumerate(graph.node) for name in writes(node)}
        outputs, inputs = [o.name for o in graph.output], {i.name for i in fed_inputs(graph)}
        #: The nodes that some output needs, each with those that it reads from.
        self._sources = {
            index: [makers[name] for name in reads(graph.node[index]) if name in makers]
            for index in ancestors(graph, outputs)
        }
        self._ends = {makers[name] for name in outputs if name in makers}
        self._reading_inputs = {
            i for i in self._sources if inputs.intersection(reads(graph.node[i]))
        }
        self._measuring = {i for i in self._sources if graph.node[i].op_type in ("Shape", "Size")}

    def split(self, blocked: Collection[int]) -> Split | None:
        """None if no work is left for TVM.

        A blocked node goes before TVM's part with all that it needs, or after it with all that
        needs it. They are ranked by the work that they need, and each place to part them is tried.
        """
        live = [index for index in self._sources if index in blocked]
        ranked = sorted(live, key=lambda index: self._work_in(self._needed_by([index])))
        places = self._places(ranked)
        data = self._on_data(blocked)
        splits = (self._at(cut, places, data, live) for cut in range(len(ranked) + 1))
        best = max(splits, key=lambda each: (each.share, -bool(each.before) - bool(each.after)))
        return best if best.share else None

    def _places(self, ranked: list[int]) -> dict[int, tuple[int, int]]:
        """For each node, the rank of the last blocked node that it needs, and of the first that
        needs it. A blocked node needs itself."""
        ranks = {index: rank for rank, index in enumerate(ranked)}
        last: dict[int, int] = {}
        for index, sources in self._sources.items():
            last[index] = max([ranks.get(index, -1), *(last[each] for each in sources)])
        first = {index: ranks.get(index, len(ranked)) for index in self._sources}
        for index, sources in reversed(self._sources.items()):
            first.update({each: min(first[each], first[index]) for each in sources})
        return {index: (last[index], first[index]) for index in self._sources}

    def _on_data(self, blocked: Collection[int]) -> set[int]:
        """The nodes that run in one part only. The others give constants and sizes.

        Each part works those out for itself, since TVM cannot follow a size that it gets as data.
        """
        data: set[int] = set()
        for index, sources in self._sources.items():
            is_fed = index in self._reading_inputs or not data.isdisjoint(sources)
            if index in blocked or (is_fed and index not in self._measuring):
                data.add(index)
        return data

    def _at(
        self, cut: int, places: dict[int, tuple[int, int]], data: set[int], blocked: list[int]
    ) -> Split:
        """The split in which so many of the blocked nodes come before TVM's part."""
        before = {index for index in data if places[index][1] < cut}
        after = {index for index in data | self._ends if places[index][0] >= cut}
        tvm = data - before - after
        (after or tvm).update(self._ends - data)
        parts = (self._needed_by(each, stop_at=data) for each in (before, tvm, after))
        first, second, third = (tuple(sorted(each)) for each in parts)
        share = self._work_in(second) / (self._work_in(places) or 1)
        return Split(first, second, third, share, tuple(blocked))

    def _needed_by(self, nodes: Iterable[int], stop_at: Collection[int] = ()) -> set[int]:
        found = set(nodes)
        waiting = list(found)
        while waiting:
            fresh = [n for n in self._sources[waiting.pop()] if n not in found and n not in stop_at]
            found.update(fresh)
            waiting += fresh
        return found

    def _work_in(self, nodes: Iterable[int]) -> int:
        return sum(self._work[index] for index in nodes)
