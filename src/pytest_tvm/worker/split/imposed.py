"""Running a model in onnxruntime with given values in place of some nodes' results."""

from collections.abc import Callable

from onnx import ModelProto, NodeProto

from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Values
from pytest_tvm.models.cutting import declare, exposing
from pytest_tvm.models.graph import copy_of, fed_inputs, writes


def fed(model: ModelProto, values: Values) -> Values:
    """The model's inputs, in its order."""
    return {each.name: values[each.name] for each in fed_inputs(model.graph)}


class Imposed:
    """A model whose chosen nodes, such as those that draw random numbers, can be overruled."""

    def __init__(self, model: ModelProto, is_chosen: Callable[[NodeProto], bool]) -> None:
        self._model = model
        self._is_chosen = is_chosen
        self.nodes = list(filter(is_chosen, model.graph.node))
        self._free: Reference | None = None
        self._overruled: tuple[ModelProto, Reference] | None = None

    def results_in(self, values: Values) -> Values:
        """Those of the values that the chosen nodes write."""
        return {n: values[n] for node in self.nodes for n in writes(node) if n in values}

    def run_freely(self, values: Values) -> Values:
        """The values, with the model's outputs and the chosen nodes' own results."""
        if self._free is None:
            names = (name for node in self.nodes for name in writes(node))
            self._free = Reference(exposing(self._model, names))
        return values | self._free.run(fed(self._model, values))

    def run(self, values: Values) -> Values:
        """The values, which hold the chosen nodes' results, with the outputs that follow."""
        if self._overruled is None:
            model = copy_of(self._model)
            del model.graph.node[:]
            model.graph.node.extend(n for n in self._model.graph.node if not self._is_chosen(n))
            for name, value in self.results_in(values).items():
                model.graph.input.append(declare(name, value, [None] * getattr(value, "ndim", 0)))
            self._overruled = model, Reference(model)
        model, reference = self._overruled
        return values | reference.run(fed(model, values))
