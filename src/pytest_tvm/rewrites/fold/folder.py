"""One pass over a graph and its bodies, which follows sizes through them and writes them anew."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from pytest_tvm.models.cutting import ancestors
from pytest_tvm.models.graph import (
    STANDARD_DOMAINS,
    attributes_of,
    fed_inputs,
    fresh_names,
    opset_of,
    own_values,
    reads,
    subgraphs,
    writes,
)
from pytest_tvm.models.signature import signature_of
from pytest_tvm.rewrites.fold import broadcasting, resizing, shaping
from pytest_tvm.rewrites.fold.algebra import Algebra, NotKnownError, Size, is_fixed
from pytest_tvm.rewrites.fold.branches import ELSE, THEN, inlined
from pytest_tvm.rewrites.fold.contents import contents_of
from pytest_tvm.rewrites.fold.step import Step
from pytest_tvm.rewrites.fold.tensors import Inference, MisfitError, Tensor, constant_tensor
from pytest_tvm.rewrites.fold.writer import Writer

#: From here on, axes and bounds are inputs. Before it, only constants are worked out.
OPSET_OF_THE_FORMS = 13
#: Each costs two passes over the rest of its graph.
_MOST_LOOKS_AHEAD = 8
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
    "ScatterND": broadcasting.scatter,
    "Slice": shaping.slicing,
    "Split": shaping.split,
    "Tile": shaping.tile,
}


class Folder:
    """Edits a model in place."""

    def __init__(self, model: ModelProto) -> None:
        self._graph = model.graph
        self._opset = opset_of(model) or OPSET_OF_THE_FORMS
        self._algebra = Algebra()
        self._inference = Inference(model, self._algebra)
        self._write = Writer(self._algebra, fresh_names(model.graph))
        self._known: dict[str, Tensor] = {}
        self._looks_left, self._is_looking_ahead = _MOST_LOOKS_AHEAD, False
        self._learn_stored(model.graph)
        inputs = signature_of(model).inputs
        for value in fed_inputs(model.graph):
            element, dims = value.type.tensor_type.elem_type, inputs[value.name].dims
            sizes = dims and tuple(d if is_fixed(d) else self._algebra.symbol(d) for d in dims)
            self._learn(Tensor(value.name, element, sizes if element else None))

    def run(self) -> None:
        self._fold_all(self._graph.node)
        _refill(self._graph, self._write.nodes)

    def broadcast_against(self, vector: str) -> Iterator[int | tuple[str, int]]:
        """After `run`, the sizes that met its length: each a number, or a tensor and its axis."""
        (length,) = self._known[vector].shape
        for pair in (each for each in self._algebra.meetings if length in each):
            other = pair[pair[0] == length]
            if place := other if is_fixed(other) else self._algebra.places.get(other):
                yield place

    def _learn_stored(self, graph: GraphProto) -> None:
        for stored in graph.initializer:
            self._learn(constant_tensor(stored.name, stored))
        for sparse in graph.sparse_initializer:
            self._learn(Tensor(sparse.values.name))

    def _learn(self, tensor: Tensor) -> None:
        self._known[tensor.name] = tensor
        for axis, size in enumerate(tensor.dims or ()):
            if not is_fixed(size):
                self._algebra.place(size, tensor.name, axis)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        """What is written and learned in the block is not there after it."""
        known, self._known = self._known, dict(self._known)
        with self._algebra.scope(), self._write.scope():
            yield
        self._known = known

    def _fold_all(self, nodes: Iterable[NodeProto], *, until_misfit: bool = False) -> bool:
        """Gives whether ONNX's rules let each node take the inputs that it gets."""
        waiting, all_fit = deque(nodes), True
        while waiting and (all_fit or not until_misfit):
            node = waiting.popleft()
            op = node.op_type if node.domain in STANDARD_DOMAINS else ""
            if op == "Constant" and (stored := _value_of(node)):
                self._write.nodes.append(_constant(node, node.output[0], stored))
                self._learn(constant_tensor(node.output[0], stored))
            elif op == "If":
                if side := self._fold_if(node, waiting):
                    waiting.extendleft(reversed(inlined(node, side, self._write.fresh_name)))
            else:
                all_fit &= self._fold_node(node, op)
        return all_fit

    def _fold_node(self, node: NodeProto, op: str) -> bool:
        try:
            outputs = self._inference.outputs(node, self._known)
        except MisfitError:
            self._restate(node, self._inference.declared(node), None)
            return False
        if any(subgraphs(node)):
            self._restate(self._with_folded_bodies(node)[0], outputs, None)
        elif not (op and self._evaluate(node, outputs)):
            self._restate(node, outputs, _FORMS.get(op) if self._has_forms else None)
        return True

    @property
    def _has_forms(self) -> bool:
        return self._opset >= OPSET_OF_THE_FORMS

    def _fold_if(self, node: NodeProto, rest: Iterable[NodeProto]) -> str | None:
        """Gives the branch that is always taken, or else writes the If with both folded."""
        if (condition := self._known[node.input[0]]).is_constant:
            return THEN if np.all(condition.items) else ELSE
        folded, results = self._with_folded_bodies(node)
        pairs = list(zip(*results, strict=True))
        ranks = ({len(each.dims) for each in pair if each.dims is not None} for pair in pairs)
        if any(len(each) > 1 for each in ranks) and (side := self._only_valid_side(node, rest)):
            return side
        outputs = [self._either(n, *pair) for n, pair in zip(node.output, pairs, strict=True)]
        self._restate(folded, outputs, None)
        return None

    def _only_valid_side(self, node: NodeProto, rest: Iterable[NodeProto]) -> str | None:
        """The branch that every valid input takes, if the other leads to a node that must fail.

        PyTorch writes `x.squeeze(-1)` as an If on that dim, and an LSTM takes only one rank.
        """
        if self._is_looking_ahead or not self._looks_left:
            return None
        self._looks_left, self._is_looking_ahead = self._looks_left - 1, True
        valid = []
        for side in (THEN, ELSE):
            with self._scope():
                nodes = [*inlined(node, side, self._write.fresh_name), *rest]
                valid += [side] * self._fold_all(nodes, until_misfit=True)
        self._is_looking_ahead = False
        return valid[0] if len(valid) == 1 else None

    def _with_folded_bodies(self, node: NodeProto) -> tuple[NodeProto, list[list[Tensor]]]:
        """A copy, and what is known of the outputs of each of its bodies."""
        folded = NodeProto.FromString(node.SerializeToString())
        return folded, [self._fold_body(body) for body in subgraphs(folded)]

    def _fold_body(self, body: GraphProto) -> list[Tensor]:
        if own_values(body) & self._known.keys():  # it hides a tensor that a size is read from
            return [Tensor(each.name, each.type.tensor_type.elem_type) for each in body.output]
        with self._scope():
            for value in body.input:  # whose shape may change from one round to the next
                self._learn(Tensor(value.name, value.type.tensor_type.elem_type))
            self._learn_stored(body)
            self._fold_all(body.node)
            if self._write.nodes != list(body.node):
                _refill(body, self._write.nodes)
            return [self._known[value.name] for value in body.output]

    def _either(self, name: str, one: Tensor, other: Tensor) -> Tensor:
        """What holds for an If's output, whichever branch gives it."""
        dims: tuple[Size, ...] | None = None
        if one.dims is not None and other.dims is not None and len(one.dims) == len(other.dims):
            pairs = zip(one.dims, other.dims, strict=True)
            dims = tuple(a if a == b else self._algebra.unknown() for a, b in pairs)
        return Tensor(name, one.element or other.element, dims)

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
            sizes = [each for each in tensors if not each.is_constant]
            if any(each.dtype.kind == "f" or not self._has_forms for each in sizes):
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


def _refill(graph: GraphProto, nodes: list[NodeProto]) -> None:
    """Puts those of the nodes that the outputs need in place of the graph's own."""
    new = GraphProto(node=nodes)
    del graph.node[:]
    needed = ancestors(new, [value.name for value in graph.output])
    graph.node.extend(new.node[index] for index in needed)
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
