"""Which ONNX nodes each kernel computes. TVM keeps no names, so their values tell."""

from collections import defaultdict

from onnx import ModelProto

from pytest_tvm.backends.devices.watching import Sighted
from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.core.latency import Node
from pytest_tvm.core.trial import Sample
from pytest_tvm.judging.in_worker.sighting import Watchlist
from pytest_tvm.models.cutting import data_dependent
from pytest_tvm.models.graph import label_of, reads, writes
from pytest_tvm.models.sketches import places_of

#: More nodes than this between two values that were recognised are rounding's work, not fusion's.
_MOST_FUSED = 12


def nodes_by_kernel(model: ModelProto, sample: Sample, sighted: Sighted) -> dict[str, list[Node]]:
    """A kernel belongs to the node whose value it gives, or else to that of the next that does.

    So a Conv has both `conv2d` and the `add` of its bias. The nodes before it whose values no
    kernel gave have been fused into it.
    """
    graph = model.graph
    try:
        wanted = Watchlist(model, [each.name for each in graph.output], sample).sketches(sample)
    except RefusalError:
        return {}
    makers = {name: at for at, node in enumerate(graph.node) for name in writes(node)}
    places = places_of(wanted, sighted.results)
    unseen = data_dependent(graph, through_shapes=False) & makers.keys() - places.keys()
    values: dict[int, list[str]] = defaultdict(list)
    for name in sorted(places.keys() & makers.keys(), key=makers.__getitem__):
        for place in places[name]:
            values[place].append(name)

    found: dict[str, set[int]] = defaultdict(set)
    waiting, taken = set[str](), set[str]()
    for place, kernel in enumerate(sighted.kernels):
        waiting.add(kernel)
        if alike := values.get(place):  # a Reshape's value is like its input's
            name = next((each for each in alike if each not in taken), alike[-1])
            taken.add(name)
            group = [makers[name]]
            for at in group:
                fused = {makers[each] for each in reads(graph.node[at]) if each in unseen}
                group += fused.difference(group)
            for each in waiting:
                found[each].update(group if len(group) <= _MOST_FUSED else ())
            waiting.clear()
    return {
        kernel: [Node(graph.node[at].op_type, label_of(graph.node[at])) for at in sorted(group)]
        for kernel, group in found.items()
    }
