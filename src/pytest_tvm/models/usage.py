"""What each input is for, read from how the graph uses it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from onnx import ModelProto, NodeProto, TensorProto

from pytest_tvm.core.case import Shapes
from pytest_tvm.models.graph import (
    all_graphs,
    all_nodes,
    attributes_of,
    constants_of,
    reads,
    small_array,
)
from pytest_tvm.models.inference import Inferred, infer
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.elementwise import COMPARISONS, LOGIC
from pytest_tvm.models.operators.operator import NodeView, Role
from pytest_tvm.models.operators.shaping import SIZES
from pytest_tvm.models.signature import Signature, signature_of

#: Roles that the input has only if it reaches the operator directly, in the shape it was given.
_WHOLE_VECTORS = ("reshape", "split")
#: Two numbers for each of eight axes, as in Pad.
_LONGEST_SETTING = 16
_LENGTH_NAME = re.compile(r"length|lens?(\b|_)", re.IGNORECASE)


class _Use(NamedTuple):
    """A place at which an input's values arrive."""

    node: NodeProto
    position: int
    #: What was added to the input on the way here.
    offset: float


class Usage:
    """Follows each input through the graph, to the operators that give it a role."""

    def __init__(self, model: ModelProto) -> None:
        self.signature: Signature = signature_of(model)
        self.model = model
        self._constants = constants_of(all_graphs(model.graph))
        self._consumers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        for node in all_nodes(model.graph):
            for position, name in enumerate(node.input):
                self._consumers[name].append((node, position))
        self._uses = {name: list(self._follow(name)) for name in self.signature.inputs}
        self._inferred: tuple[Shapes, dict[str, Inferred]] | None = None

    @property
    def convolutions(self) -> int:
        return sum(node.op_type == "Conv" for node in all_nodes(self.model.graph))

    def role(self, name: str, shapes: Shapes) -> Role:
        """The values that suit every use of the input."""
        roles = self._roles(name, shapes)
        kinds = {role.kind: role for role in roles}
        if self.is_mask(name):
            kinds["mask"] = Role("mask")
        for kind in ("off", "switch", "mask", "reshape", "split", "boxes"):
            if kind in kinds:
                return kinds[kind]
        bounds = [(each.low, each.high) for each in roles if math.isfinite(each.low)]
        steps = self._steps_counted_by(name, shapes)
        if steps is not None and not bounds:
            bounds = [((steps + 1) // 2, steps + 1)]
        is_length = steps is not None or any(each.is_length for each in roles)
        low = max((low for low, _ in bounds), default=-math.inf)
        high = min((high for _, high in bounds), default=math.inf)
        if low >= high:
            return Role()
        base = next((each for each in roles if each.is_distinct), Role())
        bounded = [each for each in roles if math.isfinite(each.low)]
        return replace(
            base,
            low=low,
            high=high,
            nonzero=any(each.nonzero for each in roles),
            is_length=is_length and bool(shapes[name]),
            counts_from_end=bool(bounded) and all(each.counts_from_end for each in bounded),
        )

    def consumers(self, value: str) -> list[tuple[NodeProto, int]]:
        """The nodes that read a value, each with the position at which it does."""
        return self._consumers.get(value, []) if value else []

    def is_constant(self, value: str) -> bool:
        return value in self._constants

    def is_setting(self, name: str, shapes: Shapes) -> bool:
        """Whether the input says how an operator works, as axes, sizes and scales do."""
        if len(shapes[name]) > 1 or math.prod(shapes[name]) > _LONGEST_SETTING:
            return False
        if any(role.is_index for role in self._roles(name, None)):
            return False
        return not shapes[name] or any(
            (
                position
                and operator_of(node).family != "Binary"
                and self._step(node, position) is None
            )
            or operator_of(node).roles.get(position) == SIZES
            for node, position, _ in self._uses[name]
        )

    def is_mask(self, name: str) -> bool:
        declared = self.signature.inputs[name]
        if declared.dtype is None or declared.dims == ():
            return False
        if any(role.is_index for role in self._roles(name, None)):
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
                node.op_type in LOGIC and self._decides(node)
            ):
                values += [1, 0]
            elif node.op_type in COMPARISONS and self._decides(node):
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
        """The inputs that feed the first node named in an onnxruntime error."""
        named = re.search(r"running (\w+) node\. Name:'(.*?)'", message)
        nodes = list(all_nodes(self.model.graph))
        wanted = [n for n in nodes if named and (n.op_type, n.name) == named.groups()]
        producers = {name: node for node in nodes for name in node.output}
        queue, seen = [name for node in wanted for name in reads(node)], set()
        while queue:
            if (name := queue.pop()) not in seen:
                seen.add(name)
                queue += reads(producers[name]) if name in producers else []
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
            each.op_type == "If" or (_hands_on_truth(each) and self._decides(each))
            for each, _ in self._consumers[node.output[0]]
        )

    def _step(self, node: NodeProto, position: int) -> float | None:
        """What the node adds to the values that pass through it, or None if it does more."""
        hands_on = operator_of(node).hands_on
        if hands_on == "all" or (hands_on, position) == ("first", 0):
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

    def _roles(self, name: str, shapes: Shapes | None) -> list[Role]:
        """What each use asks of the input itself. Without `shapes`, sizes are guessed."""
        dtype = self.signature.inputs[name].dtype
        roles = []
        for node, position, offset in self._uses[name]:
            rule = operator_of(node).roles.get(position, Role())
            role = rule if isinstance(rule, Role) else rule(self.view(node, shapes))
            is_integer = dtype is not None and dtype.kind in "iu"
            low, high = role.integers if role.integers and is_integer else (role.low, role.high)
            if role.kind not in _WHOLE_VECTORS or node.input[position] == name:
                roles.append(replace(role, low=low - offset, high=high - offset))
        return roles

    def view(self, node: NodeProto, shapes: Shapes | None) -> NodeView:
        return NodeView(
            node,
            lambda name: None if shapes is None else self._shape(name, shapes),
            lambda name: small_array(self._constants.get(name)),
        )

    def _steps_counted_by(self, name: str, shapes: Shapes) -> int | None:
        """For an integer vector of lengths, known by its name or use: the size that it pads to."""
        dtype = self.signature.inputs[name].dtype
        if dtype is None or dtype.kind not in "iu" or len(shapes[name]) > 1:
            return None
        if not _LENGTH_NAME.search(name):
            is_batch = any(shape[1:] and shape[:1] == shapes[name] for shape in shapes.values())
            if not is_batch or not any(map(self._meets_range, self._uses[name])):
                return None
        return _padded_size(self.signature, name, shapes)

    def _meets_range(self, use: _Use) -> bool:
        """As in the mask `arange(steps) < lengths[:, None]`."""
        return use.node.op_type in COMPARISONS and use.node.input[1 - use.position] in self._ranges

    @cached_property
    def _ranges(self) -> set[str]:
        """The values that hold a Range's numbers."""
        made = [node.output[0] for node in all_nodes(self.model.graph) if node.op_type == "Range"]
        return {use.node.input[use.position] for name in made for use in self._follow(name)}

    def _shape(self, name: str, shapes: Shapes) -> list[int] | None:
        if name in self._constants:
            return list(self._constants[name].dims)
        if name in shapes:
            return shapes[name]
        if self._inferred is None or self._inferred[0] != shapes:
            self._inferred = shapes, infer(self.model, shapes, with_declared=True)
        dims = self._inferred[1][name].dims if name in self._inferred[1] else None
        # Two is a guess for a size that inference cannot tell.
        return (
            None if dims is None else [dim if isinstance(dim, int) and dim else 2 for dim in dims]
        )


def _hands_on_truth(node: NodeProto) -> bool:
    return node.op_type in LOGIC or operator_of(node).hands_on == "first"


def _padded_size(signature: Signature, lengths: str, shapes: Shapes) -> int | None:
    """Of the input that is named like the lengths, and of a symbolic axis, where there is one."""
    own = signature.inputs[lengths].dims or ()
    stem, axes = _LENGTH_NAME.split(lengths)[0].strip("_"), []
    for name, shape in shapes.items():
        dims = signature.inputs[name].dims or tuple(shape)
        batch = next((i for i, dim in enumerate(dims) if isinstance(dim, str) and dim in own), 0)
        others = [axis for axis in range(len(shape)) if axis != batch]
        symbolic = [axis for axis in others if isinstance(dims[axis], str)]
        if others:
            is_namesake = bool(stem) and name.startswith(stem)
            axes.append((not is_namesake, not symbolic, shape[(symbolic or others)[0]]))
    return min(axes)[-1] if axes else None
