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
    writes,
)

_MOST_ELEMENTS = 10_000
_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic


@dataclass(frozen=True)
class Suspect:
    """A node, with what its model and its schema say of it."""

    model: ModelProto
    feed: Values
    node: NodeProto
    #: What onnxruntime calls the inputs, if it is one of its own operators.
    contrib_inputs: Sequence[str] = ()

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

    @property
    def contrib_domain(self) -> str:
        """Such as "com.microsoft". Empty for an operator of ONNX's, and for a local function."""
        is_others = not (self.schema or function_of(self.model, self.node))
        return plain_domain(self.node.domain) if is_others else ""

    @cached_property
    def constants(self) -> dict[str, Array]:
        tensors = constants_of(all_graphs(self.model.graph))
        arrays = {name: small_array(each, _MOST_ELEMENTS) for name, each in tensors.items()}
        return {name: each for name, each in arrays.items() if each is not None}

    @property
    def inputs(self) -> list[tuple[int, str]]:
        """Each one that is given, with its position."""
        return [(position, name) for position, name in enumerate(self.node.input) if name]

    @property
    def arrays(self) -> dict[str, Array]:
        """The model's inputs that are tensors, and its small constants."""
        fed = {name: each for name, each in self.feed.items() if isinstance(each, np.ndarray)}
        return fed | {name: each for name, each in self.constants.items() if name not in self.feed}

    def value(self, name: str) -> Array | None:
        return self.arrays.get(name)

    def input_name(self, position: int) -> str:
        """As the specification has it."""
        names = [each.name for each in self.schema.inputs] if self.schema else self.contrib_inputs
        return names[position] if position < len(names) else f"operand {position + 1}"

    def output_name(self, position: int) -> str:
        formals = self.schema.outputs if self.schema else []
        names = [each.name for each in formals if each.option != _VARIADIC]
        return names[position] if position < len(names) else f"number {position + 1}"

    def result_name(self, name: str) -> str:
        """Such as "output counts", or just "result" if the node has no other."""
        if len(writes(self.node)) == 1:
            return "result"
        return f"output {self.output_name(list(self.node.output).index(name))}"

    @property
    def is_read(self) -> bool:
        """Whether another node reads what it gives."""
        read = {name for node in all_nodes(self.model.graph) for name in node.input}
        return not read.isdisjoint(writes(self.node))


def plain_domain(domain: str) -> str:
    return "" if domain in STANDARD_DOMAINS else domain
