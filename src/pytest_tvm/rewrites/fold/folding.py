"""One pass over the main graph, which follows sizes through it and writes it anew."""

import contextlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.models.cutting import ancestors
from pytest_tvm.models.graph import (
    STANDARD_DOMAINS,
    all_graphs,
    attributes_of,
    captures,
    copy_of,
    fed_inputs,
    opset_of,
    reads,
    subgraphs,
    writes,
)
from pytest_tvm.models.opset import convert
from pytest_tvm.models.signature import signature_of
from pytest_tvm.rewrites.fold import broadcasting, resizing, shaping
from pytest_tvm.rewrites.fold.algebra import Algebra, NotKnownError, is_fixed
from pytest_tvm.rewrites.fold.contents import contents_of
from pytest_tvm.rewrites.fold.step import Step
from pytest_tvm.rewrites.fold.tensors import Inference, Tensor, constant_tensor
from pytest_tvm.rewrites.fold.writer import Writer

#: From here on, axes and bounds are inputs. TVM's converters expect that too.
_OLDEST_OPSET = 13
_SLIDING = ("AveragePool", "Conv", "ConvInteger", "ConvTranspose", "LpPool", "MaxPool")
_FORMS: dict[str, Callable[[Step], None]] = {
    **dict.fromkeys(broadcasting.ELEMENTWISE, broadcasting.elementwise),
    **dict.fromkeys(_SLIDING, shaping.sliding),
    "Concat": broadcasting.concat,
    "ConstantOfShape": shaping.constant_of_shape,
    "Expand": broadcasting.expand,
    "Flatten": shaping.flatten,
    "MatMul": broadcasting.matmul,
    "Pad": shaping.pad,
    "Range": shaping.counting,
    "Reshape": shaping.reshape,
    "Resize": resizing.resize,
    "Slice": shaping.slicing,
    "Split": shaping.split,
    "Tile": shaping.tile,
}


def fold(model: ModelProto) -> ModelProto:
    """Gives `model` itself if there is nothing to fold or to restate."""
    opset = opset_of(model)
    if opset is None:
        return model
    before = convert(model, _OLDEST_OPSET) if opset < _OLDEST_OPSET else model
    if opset < shaping.OPSET_WITH_ZEROS and not before.functions:  # which would be dropped
        with contextlib.suppress(RewriteError):
            before = convert(before, shaping.OPSET_WITH_ZEROS)
    folded = copy_of(before)
    _name_dims(folded)
    _Folder(folded).run()
    if _outline(folded.graph) == _outline(before.graph):
        return model
    folded.ir_version = max(folded.ir_version, 4)
    return folded


def _outline(graph: GraphProto) -> object:
    return list(graph.input), [graph.node[i] for i in ancestors(graph, _output_names(graph))]


def _output_names(graph: GraphProto) -> list[str]:
    return [value.name for value in graph.output]


def _name_dims(model: ModelProto) -> None:
    """TVM takes all unnamed dims for one, and reads a name such as "batch-size" as arithmetic."""
    signature = signature_of(model)
    names = {dim: dim for dim in signature.dims if re.fullmatch(r"(?!\d+$)\w+", dim)}
    for dim in signature.dims:
        name = re.sub(r"\W+", "_", f"dim_{dim}" if dim[0].isdigit() else dim).strip("_") or "dim"
        while dim not in names and name in names.values():
            name += "_"
        names.setdefault(dim, name)
    for value in fed_inputs(model.graph):
        declared = signature.inputs[value.name].dims or ()
        for axis, read in zip(value.type.tensor_type.shape.dim, declared, strict=False):
            if isinstance(read, str):
                axis.dim_param = names[read]
    for value in model.graph.output:
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in names:
                axis.dim_param = names[axis.dim_param]


class _Folder:
    """Edits a model in place."""

    def __init__(self, model: ModelProto) -> None:
        self._graph = model.graph
        self._opset = opset_of(model) or _OLDEST_OPSET
        self._algebra = Algebra()
        self._inference = Inference(model, self._algebra)
        self._write = Writer(self._algebra, _names_in(model.graph))
        self._known: dict[str, Tensor] = {}
        for stored in model.graph.initializer:
            self._learn(constant_tensor(stored.name, stored))
        for sparse in model.graph.sparse_initializer:
            self._learn(Tensor(sparse.values.name))
        inputs = signature_of(model).inputs
        for value in fed_inputs(model.graph):
            element, dims = value.type.tensor_type.elem_type, inputs[value.name].dims
            sizes = dims and tuple(d if is_fixed(d) else self._algebra.symbol(d) for d in dims)
            self._learn(Tensor(value.name, element, sizes if element else None))

    def run(self) -> None:
        graph = self._graph
        self._fold_all(graph.node)
        new = GraphProto(node=self._write.nodes)
        del graph.node[:]
        graph.node.extend(new.node[index] for index in ancestors(new, _output_names(graph)))
        used = {name for node in graph.node for name in reads(node)}
        used.update(value.name for value in (*graph.input, *graph.output))
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in used:
                del graph.initializer[index]
        # ONNX cannot infer these again, and a later rewrite may need them.
        foreign = {n for node in graph.node if node.domain for n in writes(node)}
        declared = [value for value in graph.value_info if value.name in foreign]
        del graph.value_info[:]
        graph.value_info.extend(declared)

    def _learn(self, tensor: Tensor) -> None:
        self._known[tensor.name] = tensor
        for axis, size in enumerate(tensor.dims or ()):
            if not is_fixed(size):
                self._algebra.places.setdefault(size, (tensor.name, axis))

    def _fold_all(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            is_standard = node.domain in STANDARD_DOMAINS
            if is_standard and node.op_type == "Constant" and (stored := _value_of(node)):
                self._write.nodes.append(_constant(node, node.output[0], stored))
                self._learn(constant_tensor(node.output[0], stored))
            elif is_standard and node.op_type == "If" and self._known[node.input[0]].is_constant:
                self._fold_all(self._taken_branch(node))
            else:
                outputs = self._inference.outputs(node, self._known)
                if not (is_standard and self._evaluate(node, outputs)):
                    self._restate(node, outputs, _FORMS.get(node.op_type) if is_standard else None)

    def _evaluate(self, node: NodeProto, outputs: list[Tensor]) -> bool:
        inputs, write = [self._known[name] for name in node.input if name], self._write
        try:
            contents = contents_of(node, inputs, outputs, self._opset, self._algebra)
            if contents is None:
                return False
            tensors = [
                replace(each, element=each.element or TensorProto.INT64, dims=c.shape, content=c)
                for each, c in zip(outputs, contents, strict=True)
            ]
            # Whatever reads sizes as a shape gets them anew. This is for what reads them as data.
            if any(each.dtype.kind == "f" and not each.is_constant for each in tensors):
                write.nodes.append(node)
            else:
                write.nodes += [self._as_data(node, each) for each in tensors]
        except NotKnownError:
            return False
        for each in tensors:
            self._learn(each)
        return True

    def _as_data(self, node: NodeProto, tensor: Tensor) -> NodeProto:
        if tensor.is_constant:
            stored = numpy_helper.from_array(np.asarray(tensor.content))
            return _constant(node, tensor.name, stored)
        write = self._write
        numbers = [write.number(size) for size in tensor.items or ()]
        name = numbers[0]
        if tensor.shape:
            name = write.op("Concat", *(write.op("Unsqueeze", n, [0]) for n in numbers), axis=0)
        if len(tensor.shape) > 1:
            name = write.op("Reshape", name, tensor.shape)
        return helper.make_node("Cast", [name], [tensor.name], _label(node), to=tensor.element)

    def _restate(
        self, node: NodeProto, outputs: list[Tensor], form: Callable[[Step], None] | None
    ) -> None:
        if form:
            edited = NodeProto.FromString(node.SerializeToString())
            step = Step(edited, self._known, [*outputs], self._opset, self._algebra, self._write)
            with contextlib.suppress(NotKnownError):
                form(step)
                node, outputs = step.node, step.outputs
        self._write.nodes.append(node)
        for each in outputs:
            self._learn(each)

    def _taken_branch(self, node: NodeProto) -> list[NodeProto]:
        """Its nodes under new names, since the main graph may use theirs later on."""
        side = "then_branch" if np.all(self._known[node.input[0]].items) else "else_branch"
        branch = next(each.g for each in node.attribute if each.name == side)
        nodes = [_constant(NodeProto(), stored.name, stored) for stored in branch.initializer]
        nodes += branch.node
        names: dict[str, str] = {}
        for each in nodes:
            _rename_reads(each, names)
            each.name = self._write.fresh_name(each.op_type)
            names |= (own := {old: self._write.fresh_name("branch") for old in writes(each)})
            each.output[:] = [own.get(old, old) for old in each.output]
        ends = [names.get(end, end) for end in _output_names(branch)]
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


def _value_of(node: NodeProto) -> TensorProto | None:
    """TVM reads only `value`, not `value_ints` and the like."""
    ((kind, value),) = attributes_of(node).items()
    if isinstance(value, TensorProto):
        return value
    dtype = {"value_int": np.int64, "value_float": np.float32}.get(kind.removesuffix("s"))
    return dtype and numpy_helper.from_array(np.array(value, dtype))


def _constant(node: NodeProto, name: str, value: TensorProto) -> NodeProto:
    return helper.make_node("Constant", [], [name], _label(node), value=value)


def _label(node: NodeProto) -> str:
    """onnxruntime refuses two nodes of one name."""
    return node.name if len(node.output) == 1 else ""


def _names_in(graph: GraphProto) -> set[str]:
    names = set()
    for each in all_graphs(graph):
        names |= {value.name for value in each.input} | {stored.name for stored in each.initializer}
        names |= {name for node in each.node for name in (node.name, *node.output)}
    return names
