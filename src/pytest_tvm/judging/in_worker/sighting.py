"""Finding the reference's inner values among the tensors of TVM's plain build.

A value that some kernel gave is right, and costs no second build.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from pytest_tvm.backends.devices.watching import MOST_FOLDED_ELEMENTS, Sighted
from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Shapes
from pytest_tvm.core.trial import Sample
from pytest_tvm.judging.in_worker.inherited import with_inherited_slack
from pytest_tvm.models.cutting import ancestors, data_dependent, exposing, used_values
from pytest_tvm.models.gauge import Gauge
from pytest_tvm.models.graph import reads, writes
from pytest_tvm.models.inference import infer
from pytest_tvm.models.operators import elementwise, operator_of
from pytest_tvm.models.sketches import Sketch, has_stray, sketch, unmatched

#: The inner values that are in memory at once, for the reference and again for TVM.
MOST_BYTES = 400 * 10**6
#: TVM writes a single number into its kernel, where it cannot be seen. So to check one takes a
#: second build, which only so small a model gets for that.
_CHEAP_TO_BUILD_NODES = 40
#: More unseen values than this are the trail of one that is off, and take a second build anyway.
_MOST_DOUBTS = 32


@dataclass(frozen=True)
class Sighting:
    """How the watched values of one sample stand."""

    #: In graph order.
    unseen: list[str]
    #: Those that hold nothing, or only NaN, so that no error could show in them.
    blank: set[str]


class Watchlist:
    """The values of one model that could be wrong without an output showing it."""

    def __init__(self, model: ModelProto, outputs: list[str], largest: Sample) -> None:
        """Only what feeds `outputs` counts."""
        self._model = model
        graph = model.graph
        self.nodes = [graph.node[index] for index in ancestors(graph, outputs)]
        self._outputs = {each.name for each in graph.output}
        self._variable = data_dependent(graph, through_shapes=False)
        self._sized = data_dependent(graph, through_shapes=True)
        self._makers = {name: node for node in self.nodes for name in writes(node)}
        self._types = infer(model, largest.shapes) if len(self.nodes) > 1 else {}
        self._shapes = self._inner_shapes(largest) if len(self.nodes) > 1 else {}
        folded = {name for node in self.nodes for name in self._folded_inputs(node)}
        self.names = [
            name
            for name in used_values(graph)
            if name in self._makers and (name in self._variable or name in folded)
        ]
        self._references: dict[tuple[str, ...], Reference] = {}

    @property
    def has_inner_values(self) -> bool:
        return not self._outputs.issuperset(self.names)

    def sight(self, sample: Sample, sighted: Sighted | None) -> Sighting:
        """Raises RefusalError if the reference does not give the inner values."""
        wanted = self.sketches(sample)
        watched = {name: wanted[name] for name in self.names if name in wanted}
        blank = {name for name, each in watched.items() if not each.has_numbers}
        own = {n: each for n, each in watched.items() if each.kind[1] and self._is_new(n, wanted)}
        results, constants = (sighted.results, sighted.constants) if sighted else ([], [])
        computed = {name: each for name, each in own.items() if name in self._variable}
        unseen = unmatched(computed, results)
        if idle := {name for name in unseen if self._changes_nothing(name, wanted)}:
            # TVM may drop such a node. Had it run and gone wrong, a stray tensor would be left.
            idle -= {name for name in idle if has_stray(wanted[name].kind, wanted, results)}
            computed = {name: each for name, each in computed.items() if name not in idle}
            unseen = unmatched(computed, results)
        doubts = unseen - self._outputs
        fit = sum(map(self._bytes, self.with_inputs(list(doubts)))) <= MOST_BYTES
        if results and fit and 0 < len(doubts) <= _MOST_DOUBTS:
            widened = with_inherited_slack(self._model, sample.feed, doubts, wanted, results)
            unseen = unmatched(computed | widened, results)
        for name in own.keys() - self._variable:
            alike = [each for each in (*constants, *results) if each.kind == own[name].kind]
            unseen |= unmatched({name: own[name]}, alike)
        unseen |= {name for name in self.names if name not in wanted}  # such as a sequence
        return Sighting([n for n in self.names if n in unseen and n not in self._outputs], blank)

    def batches(self, names: list[str]) -> Iterator[list[str]]:
        """In order, as many at a time as fit in memory."""
        guess = max(map(self._bytes, self.names), default=0) // 4  # for a sequence
        batch: list[str] = []
        total = 0
        for name in names:
            size = self._bytes(name) if name in self._shapes else guess
            if batch and total + size > MOST_BYTES:
                yield batch
                batch, total = [], 0
            batch.append(name)
            total += size
        yield batch

    def with_inputs(self, names: list[str]) -> list[str]:
        """And what their nodes read."""
        read = (each for name in names for each in reads(self._makers[name]))
        return list(dict.fromkeys([*(each for each in read if each in self._makers), *names]))

    def sketches(self, sample: Sample) -> dict[str, Sketch]:
        """Of the inputs and the watched values, as the reference gives them."""
        found: dict[str, Sketch] = {}
        batches = list(map(tuple, self.batches(self.names)))
        for batch in batches:
            reference = self._references.get(batch) or Reference(exposing(self._model, batch))
            if len(batches) == 1:  # a session holds a copy of many weights
                self._references[batch] = reference
            found |= {
                name: sketch(value, is_reference=True)
                for name, value in (sample.feed | reference.run(sample.feed)).items()
                if isinstance(value, np.ndarray) and value.dtype.kind not in "OSUc"
            }
        return found

    def _is_new(self, name: str, sketches: dict[str, Sketch]) -> bool:
        """False for what a node only hands on, as a Reshape does, for which no kernel need run."""
        node = self._makers[name]
        only_moves = operator_of(node).hands_on != "none" or node.op_type in ("If", "Dropout")
        given = (sketches[each] for each in reads(node) if each in sketches)
        return not (only_moves and any(map(sketches[name].equals, given)))

    def _changes_nothing(self, name: str, sketches: dict[str, Sketch]) -> bool:
        """True for a product with 1, or a sum with 0."""
        node = self._makers[name]
        variable = [each for each in reads(node) if each in self._variable]
        has_constant = len(variable) == 1 < len(reads(node))
        given = sketches.get(variable[0]) if has_constant else None
        return given is not None and sketches[name].equals(given)

    def _folded_inputs(self, node: NodeProto) -> Iterator[str]:
        """The data that a node takes from nodes which TVM may work out as it imports."""
        if self._variable.isdisjoint(writes(node)):
            return
        all_are_data = node.op_type in elementwise.OPERATORS or node.op_type == "Concat"
        for position, name in enumerate(node.input):
            maker, count = self._makers.get(name), self._elements(name)
            if not maker or maker.op_type == "Constant" or count > MOST_FOLDED_ELEMENTS:
                continue
            is_worthwhile = name in self._sized and len(self.nodes) <= _CHEAP_TO_BUILD_NODES
            if count > 8 or ((all_are_data or not position) and (count > 1 or is_worthwhile)):
                yield name

    def _inner_shapes(self, sample: Sample) -> Shapes:
        """By inference. Where that loses track, by a run that gives shapes in place of values."""
        inferred = {name: each.shape for name, each in self._types.items()}
        shapes = {name: shape for name, shape in inferred.items() if shape is not None}
        if self._makers.keys() & set(used_values(self._model.graph)) - self._outputs - set(shapes):
            gauge = Gauge(self._model)
            with contextlib.suppress(RefusalError):
                outputs = Reference(gauge.measuring_model()).run(sample.feed)
                shapes |= gauge.shapes(sample.feed, outputs)
        return shapes

    def _elements(self, name: str) -> int:
        """0 if that is not known."""
        return math.prod(self._shapes.get(name, [0]))

    def _bytes(self, name: str) -> int:
        element = (name in self._types and self._types[name].element) or TensorProto.FLOAT
        return self._elements(name) * int(helper.tensor_dtype_to_np_dtype(element).itemsize)
