"""Putting one branch of an If in its place."""

from collections.abc import Callable, Mapping

from onnx import GraphProto, NodeProto, helper

from pytest_tvm.models.graph import captures, subgraphs, writes

THEN, ELSE = "then_branch", "else_branch"


def inlined(node: NodeProto, side: str, fresh_name: Callable[[str], str]) -> list[NodeProto]:
    """Copies of its nodes under new names, since the graph around may use theirs later on."""
    branch = next(each.g for each in node.attribute if each.name == side)
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in branch.initializer]
    nodes += GraphProto(node=branch.node).node
    names: dict[str, str] = {}
    for each in nodes:
        _rename_reads(each, names)
        each.name = fresh_name(each.op_type)
        names |= (own := {old: fresh_name("branch") for old in writes(each)})
        each.output[:] = [own.get(old, old) for old in each.output]
    ends = [names.get(end.name, end.name) for end in branch.output]
    pairs = zip(ends, node.output, strict=True)
    return [*nodes, *(helper.make_node("Identity", [a], [b]) for a, b in pairs if b)]


def _rename_reads(node: NodeProto, names: Mapping[str, str]) -> None:
    """Also in its bodies, but not where an input or a constant of theirs hides the name."""
    node.input[:] = [names.get(name, name) for name in node.input]
    for body in subgraphs(node):
        seen = {name: names[name] for name in captures(body) if name in names}
        for each in body.node:
            _rename_reads(each, seen)
        for value in body.output:
            value.name = seen.get(value.name, value.name)
