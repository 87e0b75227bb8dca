"""One node on its way into the folded graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx import NodeProto

from pytest_tvm.models.graph import attributes_of
from pytest_tvm.rewrites.fold.algebra import Algebra, NotKnownError, Size, is_fixed, is_whole, plain
from pytest_tvm.rewrites.fold.tensors import Tensor
from pytest_tvm.rewrites.fold.writer import Writer


@dataclass
class Step:
    """A copy of the node, which a form may edit, and what is known of its inputs and outputs."""

    node: NodeProto
    known: dict[str, Tensor]
    outputs: list[Tensor]
    opset: int
    algebra: Algebra
    write: Writer

    def attribute(self, name: str, default: Any = None) -> Any:
        return attributes_of(self.node).get(name, default)

    def has(self, index: int) -> bool:
        return any(self.node.input[index : index + 1])

    def tensor(self, index: int) -> Tensor:
        """An input whose rank is known."""
        if not self.has(index) or self.known[self.node.input[index]].dims is None:
            raise NotKnownError
        return self.known[self.node.input[index]]

    def sizes(self, index: int, default: Sequence[Size] | None = None) -> list[Size]:
        """The elements of an input, which are whole numbers."""
        if default is not None and not self.has(index):
            return list(default)
        if (items := self.tensor(index).items) is None:
            raise NotKnownError
        items = [int(x) if isinstance(x, float) and x.is_integer() else x for x in items]
        if any(isinstance(x, float) or not (is_fixed(x) or is_whole(x)) for x in items):
            raise NotKnownError
        return items

    def numbers(self, index: int, default: Sequence[int] | None = None) -> list[int]:
        if not all(map(is_fixed, sizes := self.sizes(index, default))):
            raise NotKnownError
        return sizes

    def gives(self, dims: Sequence[Size], index: int = 0) -> None:
        self.outputs[index] = replace(self.outputs[index], dims=tuple(map(plain, dims)))

    def become(self, op_type: str, *inputs: str) -> None:
        self.node.op_type, self.node.input[:] = op_type, inputs
        del self.node.attribute[:]
