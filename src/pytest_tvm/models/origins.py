"""Which values of a model and its inputs are the user's own, and so stay out of a bug report.

A value is public if the plugin drew it, if an operator reads it as a setting, or if it was computed
from nothing but such values and shapes. All else is private, whatever its dtype or size.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)

from pytest_tvm.core.trial import Origins, Sample
from pytest_tvm.models.graph import (
    STANDARD_DOMAINS,
    all_graphs,
    all_nodes,
    captures,
    fed_inputs,
    function_of,
    reads,
    subgraphs,
    writes,
)
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators import settings as table

#: A place in a model that holds values.
Holder = TensorProto | SparseTensorProto | AttributeProto
_Scope = GraphProto | FunctionProto

_READ_ONLY_THE_SHAPE = ("Shape", "Size")
#: What these read holds more than what they give.
_LOOKUPS, _PARTS = ("Gather", "GatherElements", "GatherND"), ("Slice", "Split")
_ARITHMETIC_ON_SIZES = ("Where", "Min", "Max", "Mod", "Neg")
_TENSORS = (AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.SPARSE_TENSOR)
_LISTS = (AttributeProto.FLOATS, AttributeProto.STRINGS)


def private_holders(model: ModelProto, origins: Origins) -> list[Holder]:
    """The initializers and attributes with the user's values, in bodies and functions too."""
    found = list(_private_in(model, model.graph, origins))
    for function in model.functions:
        found += _private_in(model, function, Origins())
        found += [
            default
            for default in function.attribute_proto
            if _is_passed_to_private(model, function.node, default.name)
        ]
    return found


def private_inputs(model: ModelProto, sample: Sample) -> list[str]:
    public = {*sample.origins.public, *_settings_in(model, model.graph).always}
    return [name for name in sample.feed if name not in public]


def inherited(whole: ModelProto, origins: Origins, part: ModelProto) -> Origins:
    """The origins of the inputs and constants of `part`, which has them from `whole`, by name."""
    graph = whole.graph
    settings = _settings_in(whole, graph)
    public = {*origins.public, *settings.always}
    public.update(n for n, holder in _constants(graph) if settings.covers(n, holder, origins))
    computed = set(origins.computed)
    for node in graph.node:
        if node.op_type == "Constant":
            continue
        has_own_values = function_of(whole, node) or any(
            each.HasField("g") or _is_private(whole, node, each) for each in node.attribute
        )
        is_public = not has_own_values and public.issuperset(reads(node))
        (public if is_public or node.op_type in _READ_ONLY_THE_SHAPE else computed).update(
            writes(node)
        )
    # A constant that was lifted out of a body may have the name of another value.
    public -= {name for body in list(all_graphs(graph))[1:] for name, _ in _constants(body)}
    names = [value.name for value in fed_inputs(part.graph)]
    names += [name for name, _ in _constants(part.graph)]
    return Origins(
        public=tuple(name for name in names if name in public),
        computed=tuple(name for name in names if name in computed),
    )


@dataclass
class _Settings:
    """The values of one graph that an operator reads as a setting."""

    always: set[str] = field(default_factory=set)
    if_fixed: set[str] = field(default_factory=set)

    def covers(self, name: str, constant: Holder, origins: Origins) -> bool:
        is_fixed = _count(constant) == 1 and name not in origins.computed
        return name in self.always or (is_fixed and name in self.if_fixed)

    def adopt(self, inner: "_Settings", pairs: Iterable[tuple[str, str]]) -> None:
        """Each pair is a value's name in `inner`, and its name here."""
        for theirs, ours in pairs:
            self.always.update([ours] if theirs in inner.always else [])
            self.if_fixed.update([ours] if theirs in inner.if_fixed else [])


def _settings_in(model: ModelProto, graph: _Scope, outer: Collection[str] = ()) -> _Settings:
    """`outer` are the values around a body that follow from constants and shapes alone."""
    known, sizes = _known_in_advance(graph, outer)
    found = _Settings()
    for node in reversed(graph.node):
        for body in subgraphs(node):
            found.adopt(_settings_in(model, body, known), ((n, n) for n in captures(body)))
        if function := function_of(model, node):
            inner = _settings_in(model, function)
            found.adopt(inner, zip(function.input, node.input, strict=False))
            continue
        found.always.update(_inputs_at(node, table.INPUTS))
        found.if_fixed.update(_inputs_at(node, table.INPUTS_IF_FIXED))
        if node.op_type == "Gather" and node.input[0] in sizes and node.input[1] in known:
            found.always.add(node.input[1])  # it names an axis
        if not found.always.isdisjoint(writes(node)):
            found.always.update(_parts_of_result(node, is_known=known.issuperset(node.input)))
        if not found.if_fixed.isdisjoint(writes(node)):  # a number that is computed is not stated
            found.if_fixed.update(_parts_of_result(node, is_known=False))
    return found


def _inputs_at(node: NodeProto, positions: Mapping[str, tuple[int, ...]]) -> list[str]:
    listed = positions.get(node.op_type, ()) if node.domain in STANDARD_DOMAINS else ()
    return [name for position, name in enumerate(node.input) if position in listed]


def _parts_of_result(node: NodeProto, *, is_known: bool) -> list[str]:
    """The inputs that are settings if the result is one, as the pieces of a shape are."""
    operator, inputs = operator_of(node), list(node.input)
    if node.op_type in _LOOKUPS:
        return inputs[1:] if is_known else []
    if operator.family == "Binary" or node.op_type in (*_PARTS, *_ARITHMETIC_ON_SIZES):
        return inputs if is_known else []
    return {"none": [], "first": inputs[:1], "all": inputs}[operator.hands_on]


def _known_in_advance(graph: _Scope, outer: Collection[str]) -> tuple[set[str], set[str]]:
    """The values that no input's content changes, and those of them that follow from a shape."""
    known, sizes = {"", *outer, *(name for name, _ in _constants(graph))}, set[str]()
    for node in graph.node:
        is_shape = node.op_type in _READ_ONLY_THE_SHAPE
        if is_shape or known.issuperset(reads(node)):
            known.update(writes(node))
            is_size = is_shape or (operator_of(node).is_plumbing and sizes & {*node.input[:1]})
            sizes.update(writes(node) if is_size else ())
    return known, sizes


def _private_in(
    model: ModelProto, graph: _Scope, origins: Origins, outer: Collection[str] = ()
) -> Iterator[Holder]:
    settings = _settings_in(model, graph, outer)
    for name, holder in _constants(graph):
        is_public = name in origins.public or settings.covers(name, holder, origins)
        if _count(holder) and not is_public:
            yield holder
    known, _ = _known_in_advance(graph, outer)
    for node in graph.node:
        if node.op_type != "Constant":
            yield from (a for a in node.attribute if _count(a) and _is_private(model, node, a))
        for body in subgraphs(node):
            yield from _private_in(model, body, Origins(), known)


def _constants(graph: _Scope) -> Iterator[tuple[str, Holder]]:
    if isinstance(graph, GraphProto):
        yield from ((tensor.name, tensor) for tensor in graph.initializer)
        yield from ((sparse.values.name, sparse) for sparse in graph.sparse_initializer)
    for node in graph.node:
        if node.op_type == "Constant":
            yield from ((node.output[0], attribute) for attribute in node.attribute)


def _is_private(model: ModelProto, node: NodeProto, attribute: AttributeProto) -> bool:
    if function := function_of(model, node):
        return _is_passed_to_private(model, function.node, attribute.name)
    operator = operator_of(node)
    if node.op_type == "Constant" or operator.has_fitted_attributes:
        return attribute.name not in table.UNFITTED_ATTRIBUTES
    # Those that ONNX defines are settings. Another vendor's operator may keep weights in them.
    return attribute.type in (*_TENSORS, *_LISTS) and node.domain not in STANDARD_DOMAINS


def _is_passed_to_private(model: ModelProto, body: Iterable[NodeProto], name: str) -> bool:
    """Whether a function's attribute is anything but a setting of the nodes that refer to it."""
    uses = [
        _is_private(model, node, attribute)
        for node in all_nodes(GraphProto(node=body))
        for attribute in node.attribute
        if attribute.ref_attr_name == name
    ]
    return any(uses) or not uses


def _count(holder: Holder) -> int:
    if isinstance(holder, SparseTensorProto):
        return _count(holder.values)
    if isinstance(holder, TensorProto):
        return math.prod(holder.dims)
    if holder.ref_attr_name:
        return 0
    if holder.HasField("t"):
        return _count(holder.t)
    return len(holder.floats) + len(holder.ints) + len(holder.strings) or 1
