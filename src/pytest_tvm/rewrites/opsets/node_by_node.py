"""Converting each node in a model of its own, so that one that fails holds up no other."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.models.graph import (
    STANDARD_DOMAINS,
    constants_of,
    copy_of,
    fresh_names,
    label_of,
    opset_of,
    small_array,
    subgraphs,
)
from pytest_tvm.models.inference import Inferred, infer
from pytest_tvm.models.opset import stamped
from pytest_tvm.rewrites.opsets.one_node import converted_alone, stays_as_it_is

#: Adapters read constants such as axes and pads, and no weights.
_LONGEST_SETTING = 16


class Refusal(NamedTuple):
    node: NodeProto
    #: Completes "it cannot be converted: …".
    reason: str


class NodeByNode:
    """One attempt at all the nodes of a model, those in bodies too."""

    def __init__(self, model: ModelProto, opset: int) -> None:
        #: The nodes that neither an adapter of ONNX's nor restating could convert.
        self.refusals: list[Refusal] = []
        #: The nodes that had no adapter, and whose attributes or inputs had to change.
        self.restated: list[NodeProto] = []
        self._model = copy_of(model)
        self._source, self._target = opset_of(model) or opset, opset
        self._types = infer(model, {}, with_declared=True)
        self._fresh_name = fresh_names(model.graph)
        self._convert(self._model.graph, {})

    def result(self) -> ModelProto:
        """The converted model, if nothing was refused."""
        return stamped(self._model, self._target)

    def _convert(self, graph: GraphProto, outer: Mapping[str, TensorProto]) -> None:
        hidden = {value.name for value in graph.input}
        constants = {n: each for n, each in outer.items() if n not in hidden}
        constants |= constants_of([graph])
        new = GraphProto()
        for node in graph.node:
            for body in subgraphs(node):
                self._convert(body, constants)
            if node.domain not in STANDARD_DOMAINS:
                new.node.append(node)
                continue
            try:
                new.MergeFrom(self._in_place_of(node, constants))
            except RewriteError as error:
                self.refusals.append(Refusal(node, str(error)))
        del graph.node[:]
        graph.MergeFrom(new)

    def _in_place_of(self, node: NodeProto, constants: Mapping[str, TensorProto]) -> GraphProto:
        if stays_as_it_is(node, self._source, self._target):
            return GraphProto(node=[node])
        alone = self._alone(node, constants)
        if isinstance(converted := _converted(alone.SerializeToString(), self._target), str):
            raise RewriteError(converted)
        graph, is_restated = converted
        if is_restated:
            self.restated.append(node)
        stand_in = alone.graph.node[0]
        pairs = zip((*stand_in.input, *stand_in.output), (*node.input, *node.output), strict=True)
        names = {"": "", **dict(pairs)}
        added = [each for each in graph.initializer if each.name not in names]
        part = GraphProto(node=graph.node, initializer=added)

        def renamed(name: str) -> str:
            if name not in names:
                names[name] = self._fresh_name(f"{label_of(node)}/opset{self._target}")
            return names[name]

        for tensor in part.initializer:
            tensor.name = renamed(tensor.name)
        for each in part.node:
            each.input[:] = list(map(renamed, each.input))
            each.output[:] = list(map(renamed, each.output))
            each.name = ""
        if heir := next((n for n in part.node if n.op_type == node.op_type), None):
            heir.name = node.name
        return part

    def _alone(self, node: NodeProto, constants: Mapping[str, TensorProto]) -> ModelProto:
        """A model of that node, which holds none of the names of the model that it comes from."""
        inputs = [name and f"input {index}" for index, name in enumerate(node.input)]
        outputs = [name and f"output {index}" for index, name in enumerate(node.output)]
        graph = GraphProto(name="alone")
        graph.node.add(op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute)
        for stand_in, name in filter(all, zip(inputs, node.input, strict=True)):
            known = constants.get(name)
            if known and len(known.dims) < 2 and small_array(known, _LONGEST_SETTING) is not None:
                graph.initializer.append(known)
                graph.initializer[-1].name = stand_in
                continue
            inferred = self._types.get(name, Inferred(0, None))
            element, dims = Inferred(known.data_type, [*known.dims]) if known else inferred
            shape = None if dims is None else [d if isinstance(d, int) else None for d in dims]
            graph.input.append(helper.make_tensor_value_info(stand_in, element, shape))
        graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
        imports = [helper.make_opsetid("", self._source)]
        return ModelProto(graph=graph, opset_import=imports, ir_version=onnx.IR_VERSION)


@functools.lru_cache(maxsize=1000)
def _converted(alone: bytes, opset: int) -> tuple[GraphProto, bool] | str:
    """Or why it cannot be. Layers repeat a few kinds of node, and each takes ONNX 40 ms."""
    try:
        return converted_alone(ModelProto.FromString(alone), opset)
    except RewriteError as error:
        return str(error)
