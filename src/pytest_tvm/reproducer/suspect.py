"""The culprit of a fault, as a node in its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx.defs
from onnx import ModelProto, NodeProto

from pytest_tvm.core.case import Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Culprit
from pytest_tvm.models.compare import Array
from pytest_tvm.models.graph import (
    STANDARD_DOMAINS,
    all_graphs,
    all_nodes,
    constants_of,
    function_of,
    label_of,
    small_array,
)

_MOST_ELEMENTS = 10_000


@dataclass(frozen=True)
class Suspect:
    """A node, with what its model and its schema say of it."""

    model: ModelProto
    feed: Values
    node: NodeProto

    @classmethod
    def of(cls, finding: Finding, culprit: Culprit) -> "Suspect | None":
        """Where no node has the culprit's name any more, the first of its operator."""
        nodes = [node for node in all_nodes(finding.model.graph) if node.op_type == culprit.op]
        node = min(nodes, key=lambda node: label_of(node) != culprit.node, default=None)
        return cls(finding.model, finding.sample.feed, node) if node else None

    @cached_property
    def schema(self) -> onnx.defs.OpSchema | None:
        """The version that holds at the model's opset. None if ONNX defines no such operator."""
        domain = plain_domain(self.node.domain)
        opsets = (o.version for o in self.model.opset_import if plain_domain(o.domain) == domain)
        opset = next(opsets, 1)
        if function_of(self.model, self.node) or not onnx.defs.has(
            self.node.op_type, opset, domain
        ):
            return None
        return onnx.defs.get_schema(self.node.op_type, opset, domain)

    @cached_property
    def constants(self) -> dict[str, Array]:
        tensors = constants_of(all_graphs(self.model.graph))
        arrays = {name: small_array(each, _MOST_ELEMENTS) for name, each in tensors.items()}
        return {name: each for name, each in arrays.items() if each is not None}

    @property
    def inputs(self) -> list[tuple[int, str]]:
        """Each one that is given, with its position."""
        return [(position, name) for position, name in enumerate(self.node.input) if name]

    def value(self, name: str) -> Array | None:
        """Of a constant, or of an input of the model."""
        value = self.feed.get(name, self.constants.get(name))
        return value if isinstance(value, np.ndarray) else None

    def input_name(self, position: int) -> str:
        """As the specification has it."""
        return _formal(self.schema.inputs if self.schema else [], position)

    def output_name(self, position: int) -> str:
        return _formal(self.schema.outputs if self.schema else [], position)


def plain_domain(domain: str) -> str:
    return "" if domain in STANDARD_DOMAINS else domain


def _formal(formals: Sequence[onnx.defs.OpSchema.FormalParameter], position: int) -> str:
    return formals[position].name if position < len(formals) else f"number {position + 1}"
