"""What each input is for, read from how the graph uses it."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import onnx
from onnx import ModelProto, NodeProto, TensorProto

from pytest_tvm.core.case import Shapes
from pytest_tvm.models.graph import (
    all_graphs,
    all_nodes,
    attributes_of,
    constants_of,
    frozen,
    small_array,
)
from pytest_tvm.models.signature import Signature, signature_of
from pytest_tvm.models.weights import weights_as_inputs

#: Operators that hand on the values of their first input, whatever they do to its shape.
_CARRIERS = frozenset(
    "Cast CastLike Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Expand Tile "
    "Gather GatherElements GatherND".split()
)
_LOGIC = frozenset(["Not", "And", "Or", "Xor"])
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_INDEXERS = ("Gather", "GatherElements", "ScatterElements", "Scatter", "GatherND", "ScatterND")
#: (operator, input position): the floats for which the result is finite.
_FLOAT_DOMAINS = {
    **dict.fromkeys([("Sqrt", 0), ("Log", 0), ("BatchNormalization", 4)], (0.1, 3.0)),
    **dict.fromkeys([("QuantizeLinear", 1), ("DequantizeLinear", 1)], (0.02, 0.1)),
    **dict.fromkeys([("Asin", 0), ("Acos", 0), ("Atanh", 0)], (-0.95, 0.95)),
    **dict.fromkeys([("Resize", 2), ("Upsample", 1), ("Acosh", 0)], (1.1, 3.0)),
    ("Dropout", 1): (0.1, 0.9),
}
_SIZES = {("Expand", 1), ("ConstantOfShape", 0), ("Tile", 1), ("Resize", 3), ("Pad", 1)}
_SIZES |= {("Range", 1), ("Loop", 0), ("OneHot", 1)}
#: An empty slice would test nothing.
_SLICE_BOUNDS = {("Slice", 1): (0, 2), ("Slice", 2): (2, 10)}
_DIVISORS = {("Div", 1), ("Mod", 1), ("Reciprocal", 0), ("Range", 2), ("Slice", 4)}


@dataclass(frozen=True)
class Role:
    kind: Literal["free", "mask", "switch", "off", "reshape", "boxes"] = "free"
    #: Half-open bounds.
    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    #: Scattering twice to one place has no defined result.
    distinct: bool = False
    #: For "reshape": how many elements the shape must hold.
    elements: int = 1


class _Use(NamedTuple):
    node: NodeProto
    position: int
    #: What was added to the input on the way here.
    offset: float


class Usage:
    def __init__(self, model: ModelProto) -> None:
        self.signature: Signature = signature_of(model)
        self._model = model
        self._constants = constants_of(all_graphs(model.graph))
        self._consumers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        for node in all_nodes(model.graph):
            for position, name in enumerate(node.input):
                self._consumers[name].append((node, position))
        self._uses = {name: list(self._follow(name)) for name in self.signature.inputs}
        self._inferred: tuple[Shapes, dict[str, list[int]]] | None = None

    @property
    def convolutions(self) -> int:
        return sum(node.op_type == "Conv" for node in all_nodes(self._model.graph))

    def role(self, name: str, shapes: Shapes) -> Role:
        uses = self._uses[name]
        places = {(use.node.op_type, use.position) for use in uses}
        if ("Dropout", 2) in places:
            return Role("off")
        if ("If", 0) in places:
            return Role("switch")
        if self.is_mask(name):
            return Role("mask")
        for node, position, _ in uses:
            if (node.op_type, position) == ("Reshape", 1) and node.input[1] == name:
                return Role("reshape", elements=math.prod(self._shape(node.input[0], shapes) or ()))
            if (node.op_type, position) == ("RoiAlign", 1):
                side = min((self._shape(node.input[0], shapes) or [2])[-2:])
                scale: Any = attributes_of(node).get("spatial_scale") or 1
                return Role("boxes", low=0, high=side / scale)
        bounds = [
            (bound[0] - use.offset, bound[1] - use.offset)
            for use in uses
            if (bound := self._bounds(name, use, shapes))
        ] or self._length_by_name(name, shapes)
        low = max((low for low, _ in bounds), default=-math.inf)
        high = min((high for _, high in bounds), default=math.inf)
        scatters = any(op.startswith("Scatter") and position == 1 for op, position in places)
        if low >= high:
            return Role()
        return Role(low=low, high=high, nonzero=bool(places & _DIVISORS), distinct=scatters)

    def is_mask(self, name: str) -> bool:
        declared = self.signature.inputs[name]
        if declared.dtype is None or declared.dims == ():
            return False
        places = {(use.node.op_type, use.position) for use in self._uses[name]}
        if any(op in _INDEXERS and position == 1 for op, position in places):
            return False
        # Floats called mask_logits or masked_image are data.
        pattern = r"masks?[\W\d_]*$" if declared.dtype.kind == "f" else r"mask(?!ed)"
        if re.search(pattern, name.lower()):
            return True
        return any(self._masks(use, declared.dtype.kind) for use in self._uses[name])

    def deciding_values(self, name: str, shapes: Shapes) -> list[float]:
        """Values for an input that should, between them, take both branches of an If."""
        values: list[float] = []
        for node, position, offset in self._uses[name]:
            if (node.op_type, position) == ("If", 0) or (
                node.op_type in _LOGIC and self._decides(node)
            ):
                values += [1, 0]
            elif node.op_type in _COMPARISONS and self._decides(node):
                limit = self._scalar(node.input[1 - position])
                values += [] if limit is None else [limit - offset + step for step in (0, 1, -1)]
        role = self.role(name, shapes)
        allowed = (v for v in values if role.low <= v < role.high and (v or not role.nonzero))
        return list(dict.fromkeys(allowed))

    def required_sizes(self) -> dict[str, int]:
        """Dims that the weights decide, such as the channels of an image."""
        sizes = {}
        for name, declared in self.signature.inputs.items():
            for node, position in self._consumers[name] if declared.dims else ():
                weight = self._constants.get(node.input[1]) if len(node.input) > 1 else None
                if position or weight is None or len(weight.dims) < 2 or not declared.dims:
                    continue
                attributes: dict[str, Any] = attributes_of(node)
                if node.op_type == "Conv" and len(declared.dims) > 1:
                    sizes[declared.dims[1]] = weight.dims[1] * attributes.get("group", 1)
                elif node.op_type in ("MatMul", "Gemm") and not attributes.get("transA"):
                    sizes[declared.dims[-1]] = weight.dims[-1 if attributes.get("transB") else -2]
        return {dim: size for dim, size in sizes.items() if isinstance(dim, str)}

    def sizes_in_constants(self) -> list[int]:
        """Numbers that a hidden shape requirement is likely to be made of."""
        sizes: dict[int, None] = {}
        for tensor in self._constants.values():
            values = small_array(tensor, 8) if tensor.data_type == TensorProto.INT64 else None
            numbers: list[int] = [] if values is None else values.ravel().tolist()
            product = math.prod(number for number in numbers if number > 0)
            sizes.update(dict.fromkeys([*numbers, *tensor.dims, product]))
        return [size for size in sizes if 1 < size <= 4096][:24]

    def inputs_behind(self, message: str) -> list[str]:
        """The inputs that feed the node named in an onnxruntime error."""
        named = re.search(r"running (\w+) node\. Name:'(.*?)'", message)
        nodes = list(all_nodes(self._model.graph))
        wanted = [n for n in nodes if named and (n.op_type, n.name) == named.groups()]
        producers = {name: node for node in nodes for name in node.output}
        queue, seen = [name for node in wanted for name in node.input], set()
        while queue:
            if (name := queue.pop()) not in seen:
                seen.add(name)
                queue += producers[name].input if name in producers else []
        return [name for name in self.signature.inputs if name in seen] or [*self.signature.inputs]

    def _follow(self, name: str) -> Iterator[_Use]:
        queue, seen = [(name, 0.0)], {name}
        while queue:
            value, offset = queue.pop()
            for node, position in self._consumers[value]:
                yield _Use(node, position, offset)
                step = self._step(node, position)
                fresh = [] if step is None else [o for o in node.output if o and o not in seen]
                seen.update(fresh)
                queue += [(output, offset + (step or 0)) for output in fresh]

    def _decides(self, node: NodeProto) -> bool:
        """Whether the node's result reaches the condition of an If by logic alone."""
        return any(
            each.op_type == "If" or (each.op_type in _LOGIC | _CARRIERS and self._decides(each))
            for each, _ in self._consumers[node.output[0]]
        )

    def _step(self, node: NodeProto, position: int) -> float | None:
        """What the node adds to the values that pass through it, or None if it does more."""
        if node.op_type == "Concat" or (node.op_type in _CARRIERS and position == 0):
            return 0
        if node.op_type == "Add" or (node.op_type, position) == ("Sub", 0):
            other = self._scalar(node.input[1 - position])
            return other if other is None or node.op_type == "Add" else -other
        return None

    def _scalar(self, name: str) -> float | None:
        value = small_array(self._constants.get(name), 1)
        is_number = value is not None and value.size == 1 and value.dtype.kind in "iuf"
        return float(value.item()) if value is not None and is_number else None

    def _masks(self, use: _Use, kind: str) -> bool:
        node = use.node
        if node.op_type == "Cast" and attributes_of(node).get("to") == TensorProto.BOOL:
            return kind in "iu"
        if (node.op_type, use.position) != ("Sub", 1) or self._scalar(node.input[0]) != 1:
            return False
        after = [each for each, _ in self._consumers[node.output[0]]]
        return kind in "iu" or any((self._scalar(n) or 0) <= -1e3 for a in after for n in a.input)

    def _bounds(self, name: str, use: _Use, shapes: Shapes) -> tuple[float, float] | None:
        node, place = use.node, (use.node.op_type, use.position)
        dtype = self.signature.inputs[name].dtype
        is_integer = dtype is not None and dtype.kind in "iu"
        if place in _FLOAT_DOMAINS:
            return (1, math.inf) if is_integer else _FLOAT_DOMAINS[place]
        if place == ("Pow", 0) and (self._scalar(node.input[1]) or 0.5) % 1 and not is_integer:
            return 0.1, 3.0
        if place in _SIZES or (is_integer and place in (("Pow", 1), ("BitShift", 1))):
            return 1, 4
        if place in _SLICE_BOUNDS:
            return _SLICE_BOUNDS[place]
        if place == ("OneHot", 0):
            return 0, self._scalar(node.input[1]) or 2
        is_index = (node.op_type in _INDEXERS and use.position == 1) or place == ("RoiAlign", 2)
        is_length = place in (("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1))
        is_label = node.op_type.endswith("Loss") and use.position == 1
        if not (is_index or is_length or is_label or place == ("TopK", 1)):
            return None
        table = self._shape(node.input[0], shapes) or [2]
        attributes: dict[str, Any] = attributes_of(node)
        if node.op_type.endswith("ND"):
            width = (self._shape(node.input[1], shapes) or [len(table)])[-1]
            return 0, min(table[attributes.get("batch_dims", 0) :][:width], default=1)
        axis = attributes.get("axis", 1 if is_label else -1 if node.op_type == "TopK" else 0)
        axis = attributes.get("time_axis", attributes.get("layout", axis))
        size = table[axis] if -len(table) <= axis < len(table) else 2
        return (0, size) if is_index or is_label else (1, size + 1)

    def _length_by_name(self, name: str, shapes: Shapes) -> list[tuple[float, float]]:
        """An integer vector called "…length" counts the steps of another input."""
        dtype = self.signature.inputs[name].dtype
        is_count = dtype is not None and dtype.kind in "iu" and len(shapes[name]) <= 1
        if not is_count or not re.search(r"length|lens?(\b|_)", name.lower()):
            return []
        steps = min((shape[1] for shape in shapes.values() if len(shape) > 1), default=0)
        return [((steps + 1) // 2, steps + 1)] if steps else []

    def _shape(self, name: str, shapes: Shapes) -> list[int] | None:
        if name in self._constants:
            return list(self._constants[name].dims)
        if name in shapes:
            return shapes[name]
        if self._inferred is None or self._inferred[0] != shapes:
            self._inferred = shapes, self._infer(shapes)
        return self._inferred[1].get(name)

    def _infer(self, shapes: Shapes) -> dict[str, list[int]]:
        model = weights_as_inputs(frozen(self._model, shapes))
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        # Two is a guess for a size that inference cannot tell.
        return {
            value.name: [dim.dim_value or 2 for dim in value.type.tensor_type.shape.dim]
            for graph in all_graphs(model.graph)
            for value in (*graph.value_info, *graph.output)
        }
