"""The other nodes of a model that fail as the culprit does."""

from pathlib import Path

from onnx import ModelProto

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status
from pytest_tvm.diagnosis.location import Location
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import holds, small_array, writes
from pytest_tvm.models.surroundings import Surroundings
from pytest_tvm.reduce.cuts import cut_after_the_error, needed_without, parts_with
from pytest_tvm.reduce.reducer import Reducer


def nodes_at_fault(judge: Judge, location: Location, scratch: Path) -> list[int]:
    """The culprit's index among the top-level nodes, and those of its kind that fail alike."""
    whole, culprit = location.seen, location.diagnosis.culprit
    nodes = whole.model.graph.node
    found = [index for index, node in enumerate(nodes) if holds(node, culprit.op, culprit.node)][:1]
    others = [i for i, n in enumerate(nodes) if n.op_type == culprit.op and i not in found]
    # Each may stand otherwise with the other build, but a converter is there for all or for none.
    if judge.rival and whole.status is not Status.UNSUPPORTED:
        return found
    # A fault that takes the whole time limit is found again in its turn.
    if not (found and others and whole.is_reducible) or whole.status is Status.TIMEOUT:
        return found
    needed, raiser = len(location.smallest.model.graph.node), whole.symptom.op
    reducer = Reducer(judge, whole, scratch / "alike")
    seen: dict[object, bool] = {}

    def shows_in(indices: list[int]) -> bool | None:
        """None if those nodes cannot be cut out."""
        shows = None
        for model, feed in parts_with(reducer, indices):
            if (key := _without_names(model)) not in seen:
                seen[key] = reducer.shows_in(model, feed)
            if shows := seen[key]:
                break
        return shows

    if raiser == culprit.op or needed == 1:
        found += [index for index in others if shows_in([index])]
    if whole.status is Status.IMPORT_ERROR and raiser:
        around = Surroundings(whole.model.graph)
        for index in [each for each in others if each not in found]:
            if (way := around.way_to(raiser, index, needed)) and shows_in(around.with_sizes(way)):
                is_needed = way == [index] or shows_in(around.with_sizes(way[1:], index)) is False
                found += [index] * is_needed
    return found


def nodes_behind_error(judge: Judge, error: Finding, op: str, scratch: Path) -> list[int]:
    """The nodes of that operator that bring about an import error. Empty if none does.

    Unless one of them raises it, the error must go with values in place of them all. Each is then
    put back alone.
    """
    if error.status is not Status.IMPORT_ERROR or not error.output or not error.is_reducible:
        return []
    if error.seen_in.op == op:
        return _writing(error, {error.output})
    reducer = Reducer(judge, error, scratch / "again")
    cut_after_the_error(reducer)
    graph = reducer.model.graph
    suspects = {index for index, node in enumerate(graph.node[:-1]) if node.op_type == op}
    if not suspects or error.output not in graph.node[-1].output:
        return []

    def shows_without(gone: set[int]) -> list[bool]:
        return [reducer.shows_in(*p) for p in parts_with(reducer, needed_without(graph, gone))]

    if set(shows_without(suspects)) != {False}:
        return []
    faulty = [each for each in suspects if any(shows_without(suspects - {each}))]
    return _writing(error, {name for index in faulty for name in writes(graph.node[index])})


def _writing(finding: Finding, names: set[str]) -> list[int]:
    nodes = finding.model.graph.node
    return [index for index, node in enumerate(nodes) if not names.isdisjoint(node.output)]


def _without_names(part: ModelProto) -> object:
    """Equal for the same nodes in each layer of a network."""
    graph = part.graph
    kinds: dict[str, object] = {value.name: value.type.SerializeToString() for value in graph.input}
    for tensor in graph.initializer:
        kinds[tensor.name] = repr((tensor.data_type, list(tensor.dims), small_array(tensor)))
    nodes = []
    for place, node in enumerate(graph.node):
        attributes = (each.SerializeToString() for each in node.attribute)
        nodes.append((node.op_type, *map(kinds.get, node.input), *attributes))
        kinds |= {name: (place, position) for position, name in enumerate(node.output)}
    return *nodes, len(graph.output)
