"""The few nodes round one node that decide how a frontend sees it."""

from collections import defaultdict

from onnx import GraphProto

from pytest_tvm.models.cutting import data_dependent
from pytest_tvm.models.graph import reads, writes


class Surroundings:
    """Answers for many top-level nodes of one graph, each in the time of its own neighbours."""

    def __init__(self, graph: GraphProto) -> None:
        self._nodes = graph.node
        variable = data_dependent(graph, through_shapes=False)
        makers = {name: index for index, node in enumerate(graph.node) for name in writes(node)}
        self._readers = defaultdict[int, list[int]](list)
        #: The nodes whose results a node reads, and which follow from shapes and constants alone.
        self._sizers = defaultdict[int, list[int]](list)
        for index, node in enumerate(graph.node):
            for name in filter(makers.__contains__, reads(node)):
                self._readers[makers[name]].append(index)
                self._sizers[index] += [makers[name]] * (name not in variable)

    def way_to(self, op: str, start: int, most: int) -> list[int]:
        """From `start` to the nearest node of that operator. Empty if that takes more nodes."""
        ways, met = [[start]], {start}
        for way in ways:
            if self._nodes[way[-1]].op_type == op:
                return way
            for reader in self._readers[way[-1]] if len(way) < most else ():
                if reader not in met:
                    met.add(reader)
                    ways.append([*way, reader])
        return []

    def with_sizes(self, indices: list[int], left_out: int | None = None) -> list[int]:
        """Those nodes, and all that works out their sizes and settings. In graph order."""
        waiting, found = list(indices), set(indices)
        for index in waiting:
            fresh = set(self._sizers[index]) - found - {left_out}
            found |= fresh
            waiting += fresh
        return sorted(found)
