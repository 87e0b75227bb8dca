"""Replace nodes by other nodes that compute the same, wherever in a model they are."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto
from onnx_ir.passes.common import InlinePass

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.core.text import quoted
from pytest_tvm.models.graph import STANDARD_DOMAINS, all_graphs, all_nodes, called_functions
from pytest_tvm.models.inference import Inferred, infer
from pytest_tvm.models.weights import put_weights_back, weights_as_inputs

#: For a model without standard operators, whose own opset therefore binds nothing.
_FREE_OPSET = 17
#: TVM nests one condition for each input, so a wide Concat takes long to compile.
_WIDEST_CONCAT = 16
_NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
#: Elementwise operators in which TVM turns a NaN into a number.
DROP_NAN = frozenset("Clip Elu HardSigmoid Max Min Relu Selu".split())

Operand = ir.Value | NDArray[Any] | float | None
#: One value for each output of a node, or None for an output that has no plain form.
Outputs = Sequence[ir.Value | None]


class NoFormError(RewriteError):
    """A node cannot be replaced. The message says why."""


class Builder:
    """One node to replace, what is known of its inputs, and the nodes that will take its place.

    It notes which attributes and inputs a form asks for. A node that has others is not replaced.
    """

    def __init__(self, node: ir.Node, opset: int, inferred: Mapping[str, Inferred]) -> None:
        self.node = node
        self.opset = opset
        self.nodes: list[ir.Node] = []
        self._inferred = inferred
        self._read_attributes: set[str] = set()
        self._read_inputs = 0
        #: After `widen`, the float32 value that stands for each input of 16 bits.
        self._widened: dict[ir.Value | None, ir.Value] = {}

    def inputs(self, count: int | None = None) -> list[Any]:
        """The node's first inputs, with None for each that it omits, or else all that it has."""
        count = len(self.node.inputs) if count is None else count
        self._read_inputs = max(self._read_inputs, count)
        return [self._widened.get(x, x) for x in [*self.node.inputs, *[None] * count][:count]]

    def attribute(self, name: str, default: Any = None) -> Any:
        self._read_attributes.add(name)
        return self.node.attributes[name].value if name in self.node.attributes else default

    def settings(self, *left_out: str) -> dict[str, Any]:
        """The node's attributes, for another node to take over. The form sees to `left_out`."""
        self._read_attributes.update(self.node.attributes)
        return {name: each for name, each in self.node.attributes.items() if name not in left_out}

    def ignore(self, *names: str) -> None:
        """Accept attributes that have no effect where the form does not ask for them."""
        self._read_attributes.update(names)

    def assume(self, **values: Any) -> None:
        """Accept attributes of onnxruntime's operators that are given at their default values."""
        for name, value in values.items():
            if self.attribute(name, value) != value:
                raise NoFormError(f"its attribute {quoted(name)} has no plain form")

    def refuse_unread(self) -> None:
        """Raise for an input that was not asked for, or such an attribute if it is no default."""
        node, defaults = self.node, {}
        if onnx.defs.has(node.op_type, node.domain):
            formal = onnx.defs.get_schema(node.op_type, node.domain).attributes.values()
            stated = (each.default_value for each in formal if each.default_value.name)
            defaults = {each.name: ir.serde.deserialize_attribute(each).value for each in stated}
        unread = (name for name in node.attributes if name not in self._read_attributes)
        self.assume(**{name: defaults.get(name) for name in unread})
        for index, value in enumerate(node.inputs):
            if value is not None and index >= self._read_inputs:
                raise NoFormError(f"its input {quoted(value.name or '')} has no plain form")

    def widen(self) -> ir.DataType | None:
        """From now on, give inputs of 16-bit floats as float32. Returns the type that they had."""
        narrow = None
        for value in dict.fromkeys(filter(None, self.node.inputs)):
            if (element := self.element(value)) in _NARROW:
                self._widened[value] = self.op("Cast", value, to=ir.DataType.FLOAT)
                narrow = narrow or element
        return narrow

    def uses(self, output: int) -> bool:
        return output < len(self.node.outputs) and _is_used(self.node.outputs[output])

    def known(self, value: ir.Value | None) -> NDArray[Any] | None:
        """The numbers in a constant. Weights that stay on disk do not count as one."""
        if value is None:
            return None
        tensor = value.const_value or ir.convenience.get_const_tensor(value)
        return None if tensor is None else tensor.numpy()

    def fixed(self, value: ir.Value, meaning: str) -> NDArray[Any]:
        if (array := self.known(value)) is None:
            raise NoFormError(f"{meaning} is not a constant")
        return array

    def element(self, value: ir.Value) -> ir.DataType:
        if not (element := self.inferred(value).element):
            raise NoFormError(f"the type of {quoted(value.name or '')} is not known")
        return ir.DataType(element)

    def inferred(self, value: ir.Value) -> Inferred:
        for given, wide in self._widened.items():
            if given and wide is value:
                return Inferred(ir.DataType.FLOAT, self.inferred(given).dims)
        if (tensor := value.const_value) is not None:
            return Inferred(tensor.dtype, list(tensor.shape.numpy()))
        return self._inferred.get(value.name or "", Inferred(0, None))

    def dims(self, value: ir.Value) -> list[int | str]:
        if (dims := self.inferred(value).dims) is None:
            raise NoFormError(f"the rank of {quoted(value.name or '')} is not known")
        return dims

    def size(self, value: ir.Value, axis: int, meaning: str) -> int:
        dims = self.inferred(value).dims
        if dims and isinstance(size := dims[axis], int):
            return size
        raise NoFormError(f"{meaning} is not fixed")

    @property
    def float_type(self) -> ir.DataType:
        """The floating-point type in which the node computes."""
        for value in filter(None, (*self.node.inputs, *self.node.outputs)):
            element = ir.DataType(self.inferred(value).element)
            if element.is_floating_point():
                return ir.DataType.FLOAT if self._widened and element in _NARROW else element
        raise NoFormError("the type of its inputs is not known")

    def constant(self, array: NDArray[Any] | float) -> ir.Value:
        """A plain number gets the node's floating-point type."""
        if not isinstance(array, np.ndarray):
            array = np.array(array, self.float_type.numpy())
        return self.op("Constant", value=ir.tensor(array))

    def op(self, op_type: str, *operands: Operand, **settings: Any) -> ir.Value:
        """Add a node. A setting such as `axes` is an attribute or an input, as the opset has it."""
        if not onnx.defs.has(op_type, self.opset):
            raise NoFormError(f"it needs {op_type}, which opset {self.opset} lacks")
        schema = onnx.defs.get_schema(op_type, self.opset)
        if len(operands) > schema.max_input:
            raise NoFormError(f"it needs a later {op_type} than that of opset {self.opset}")
        for formal in schema.inputs[len(operands) :]:
            if formal.name in settings:
                operands += (np.array(settings.pop(formal.name), np.int64),)
        inputs = [x if x is None or isinstance(x, ir.Value) else self.constant(x) for x in operands]
        self.nodes.append(ir.node(op_type, inputs, settings))
        return self.nodes[-1].outputs[0]

    def add(self, value: ir.Value, *optional: Operand) -> ir.Value:
        """The sum of those that are given."""
        for each in optional:
            value = value if each is None else self.op("Add", value, each)
        return value

    def cast(self, value: ir.Value, element: ir.DataType) -> ir.Value:
        is_already = self.inferred(value).element == element
        return value if is_already else self.op("Cast", value, to=element)

    def clip(self, value: ir.Value, low: float, high: float) -> ir.Value:
        if self.opset < 11:
            return self.op("Clip", value, min=float(low), max=float(high))
        return self.op("Clip", value, low, high)

    def keeping_nan(self, value: ir.Value, result: ir.Value) -> ir.Value:
        """`result`, but NaN wherever `value` is. See `DROP_NAN`."""
        return self.op("Where", self.op("IsNaN", value), value, result)

    def split(self, value: ir.Value, axis: int, sizes: Sequence[int]) -> Sequence[ir.Value]:
        if len(sizes) == 1:
            return [value]
        self.op("Split", value, split=list(sizes), axis=axis)
        self.nodes[-1].resize_outputs(len(sizes))
        return self.nodes[-1].outputs

    def slice(self, value: ir.Value, axis: int, start: int, end: int) -> ir.Value:
        return self.op("Slice", value, starts=[start], ends=[end], axes=[axis])

    def concat(self, values: Sequence[ir.Value], axis: int) -> ir.Value:
        while len(values) > _WIDEST_CONCAT:
            starts = range(0, len(values), _WIDEST_CONCAT)
            values = [self.concat(values[start : start + _WIDEST_CONCAT], axis) for start in starts]
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def ones_along(self, value: ir.Value, axis: int) -> ir.Value:
        """A vector of int32 ones, as long as that axis."""
        length = self.slice(self.op("Shape", value), 0, axis, axis + 1)
        return self.op("ConstantOfShape", length, value=ir.tensor(np.ones(1, np.int32)))

    def length(self, value: ir.Value, axis: int) -> ir.Value:
        """That axis's length as data: one int32."""
        # TVM leaves the sum of nothing unwritten, so a zero stands in front of the ones.
        terms = self.op("Concat", np.zeros(1, np.int32), self.ones_along(value, axis), axis=0)
        return self.op("ReduceSum", terms)

    def positions(self, value: ir.Value, axis: int) -> ir.Value:
        """0, 1, 2, ... along that axis. After a Range, TVM no longer knows a symbolic length."""
        return self.op("CumSum", self.ones_along(value, axis), axis=0, exclusive=1)


#: Gives None for a node that is better left as it is.
Form = Callable[[Builder], Outputs | None]


def in_float32(form: Form, integer_outputs: Collection[int] = ()) -> Form:
    """The same form, but computing in float32 what comes in 16 bits, as onnxruntime does."""

    def widened(build: Builder) -> Outputs | None:
        narrow, results = build.widen(), form(build)
        if narrow is None or results is None:
            return results
        narrowed = []
        for index, (result, old) in enumerate(zip(results, build.node.outputs, strict=False)):
            # ONNX infers no types for onnxruntime's own operators.
            element = build.inferred(old).element or narrow
            is_narrow = element in _NARROW and index not in integer_outputs
            narrowed.append(
                build.op("Cast", result, to=element) if result and is_narrow else result
            )
        return narrowed

    return widened


def lower(
    model: ModelProto, forms: Mapping[tuple[str, str], Form], *, partly: bool = False
) -> ModelProto:
    """Replace each node by the form listed under its domain and operator.

    Returns `model` itself if nothing applies. Raises NoFormError if a node cannot be replaced;
    with `partly`, only if no other was.
    """

    def form_of(node: NodeProto | ir.Node) -> Form | None:
        return forms.get(("" if node.domain in STANDARD_DOMAINS else node.domain, node.op_type))

    bodies = [GraphProto(node=each.node) for each in called_functions(model, model.graph)]
    in_functions = any(form_of(node) for body in bodies for node in all_nodes(body))
    if not in_functions and not any(map(form_of, all_nodes(model.graph))):
        return model
    if model.graph.sparse_initializer:
        raise NoFormError("A model with sparse initializers cannot be rewritten.")
    editable = ir.serde.deserialize_model(_readable(model))
    if in_functions:
        InlinePass()(editable)  # types and shapes are known only where a function is called
    opset = _settle_opset(editable)

    # Shape inference stops at an operator that ONNX does not know. So a node that lacked a shape
    # gets another chance once those before it are replaced, and so do the nodes that forms add.
    is_changed, goes_on = False, True
    while goes_on:
        _fix_names(editable)
        waiting = [(n, form) for n in editable.graph.all_nodes() if (form := form_of(n))]
        inferred = infer(ir.to_proto(editable), {}, with_declared=True) if waiting else {}
        refusals, goes_on = [], False
        for node, form in waiting:
            if node.graph is None:  # it fed only a node that is gone
                continue
            try:
                goes_on |= _replace(Builder(node, opset, inferred), form)
            except NoFormError as error:
                label = quoted(node.name or node.outputs[0].name or "")
                refusals.append(f"{node.op_type} {label} cannot be rewritten: {error}.")
        is_changed |= goes_on
    if refusals and not (partly and is_changed):
        raise NoFormError(refusals[0])
    if not is_changed:
        return model

    for domain in {domain for domain, _ in forms} - _domains_of(editable) - {""}:
        editable.opset_imports.pop(domain, None)
    lowered = ir.serde.serialize_model(editable)
    put_weights_back(lowered, model)
    for field in ("input", "output"):  # as they were declared, maps too
        for new, old in zip(*(getattr(m.graph, field) for m in (lowered, model)), strict=True):
            new.type.CopyFrom(old.type)
    return lowered


def _readable(model: ModelProto) -> ModelProto:
    """A copy without what onnx-ir cannot read: weights on disk, and the types of maps."""
    hollow = weights_as_inputs(model)
    for graph in all_graphs(hollow.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if any(
                t.HasField("map_type") for t in (value.type, value.type.sequence_type.elem_type)
            ):
                value.ClearField("type")
    return hollow


def _is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def _replace(build: Builder, form: Form) -> bool:
    node, graph = build.node, build.node.graph
    assert graph is not None
    old = list(filter(_is_used, node.outputs))
    new: list[ir.Value] = []
    try:
        if (outputs := form(build)) is None:
            _needed(build.nodes, [])
            return False
        build.refuse_unread()
        results = dict(zip(node.outputs, outputs, strict=False))
        for value in old:
            if (result := results.get(value)) is None:
                raise NoFormError(f"its output {quoted(value.name or '')} has no plain form")
            # The result takes the output's name, so it cannot be something else as well.
            is_own = result.producer() in build.nodes and result not in new
            new.append(result if is_own else build.op("Identity", result))
    except NoFormError:
        _needed(build.nodes, [])
        raise
    nodes = _needed(build.nodes, new)
    sources = list(filter(None, node.inputs))
    for index, each in enumerate(nodes):
        each.name = f"{node.name or node.outputs[0].name}/{each.op_type}_{index}"
        for position, output in enumerate(each.outputs):
            output.name = f"{each.name}_output_{position}"
    ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, old, new)
    _drop_unused(sources)
    return True


def _drop_unused(values: list[ir.Value]) -> None:
    """Remove the nodes that fed only a replaced one: TVM would import them, and might fail."""
    while values:
        node = values.pop().producer()
        if node and node.graph is not None and not any(map(_is_used, node.outputs)):
            values += filter(None, node.inputs)
            node.graph.remove(node, safe=True)


def _needed(nodes: Sequence[ir.Node], results: Sequence[ir.Value]) -> list[ir.Node]:
    """The nodes that lead to `results`. The others are cut from their inputs."""
    needed = []
    for node in reversed(nodes):
        if any(output.uses() or output in results for output in node.outputs):
            needed.append(node)
        else:
            node.resize_inputs(0)
    return needed[::-1]


def _fix_names(model: ir.Model) -> None:
    """Shapes are looked up by name, so even the two branches of an If must not share one."""
    values = []
    for graph in model.graphs():
        values += [*graph.inputs, *graph.initializers.values(), *graph.outputs]
        values += [value for node in graph for value in node.outputs]
    taken, seen = {value.name for value in values}, {""}
    for value in dict.fromkeys(values):
        if value.name and value.name in seen:
            others = (f"{value.name}_{number}" for number in itertools.count(1))
            value.name = next(name for name in others if name not in taken)
            taken.add(value.name)
        seen.add(value.name or "")


def _domains_of(model: ir.Model) -> set[str]:
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    return {node.domain for graph in graphs for node in graph.all_nodes()}


def _settle_opset(model: ir.Model) -> int:
    imports = model.opset_imports
    opset = max(imports.pop(domain, 0) for domain in STANDARD_DOMAINS)
    imports[""] = opset if "" in _domains_of(model) or opset >= 11 else _FREE_OPSET
    return imports[""]
