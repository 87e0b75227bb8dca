"""What a model should give: by onnxruntime, and by onnx.reference where that has no kernel."""

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from pytest_tvm.backends.onnxruntime_session import RefusalError, Session
from pytest_tvm.core.case import Values
from pytest_tvm.core.errors import RewriteError, foreign_errors
from pytest_tvm.core.trial import ONNX_REFERENCE, ONNXRUNTIME, Sample, shapes_of
from pytest_tvm.models.compare import Array, widen
from pytest_tvm.models.cutting import Cutter, ancestors
from pytest_tvm.models.graph import all_nodes, constants_of, copy_of, frozen, opset_of
from pytest_tvm.models.inference import infer
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.opset import restamped
from pytest_tvm.models.traits import view_in
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.models.weights import array_of, with_weights

#: How onnxruntime words a limit of its own when a kernel runs, as against a flaw in the inputs.
_ITS_OWN_LIMIT = re.compile(r"not (yet )?(supported|implemented)|unsupported|only support", re.I)


class Reference:
    """Runs a model in the first way that can."""

    def __init__(self, model: ModelProto) -> None:
        """Raises RefusalError if onnxruntime refuses the model, and ONNX does too."""
        self._model = model = _with_sorted_top_k(model)
        #: Who computes the outputs, for a person to read.
        self.source = ONNXRUNTIME
        self._run: Callable[[Values], Values]
        try:
            self._run = Session(model).run
        except RefusalError as refusal:
            self._fall_back(refusal)
            with contextlib.suppress(RewriteError, RefusalError):
                other = restamped(model)
                self._run = Session(other).run
                self.source = f"onnxruntime at opset {opset_of(other)}"

    def run(self, feed: Values) -> Values:
        try:
            return self._run(feed)
        except RefusalError as refusal:
            if self._run == self._node_by_node or not _ITS_OWN_LIMIT.search(str(refusal)):
                raise
            outputs = self._node_by_node(feed)
            self._fall_back(refusal)
            return outputs

    def faults_inputs(self, refusal: RefusalError) -> bool:
        """Whether it has every kernel, and names a flaw in the inputs and no limit of its own."""
        return self._run != self._node_by_node and not _ITS_OWN_LIMIT.search(str(refusal))

    def sample(self, feed: Values) -> Sample:
        computed = self.run(feed)
        return Sample(feed, computed, source=self.source)

    def _fall_back(self, refusal: RefusalError) -> None:
        if flaw_in(self._model, strict=True):
            raise refusal
        self._run, self.source = self._node_by_node, ONNX_REFERENCE

    def _node_by_node(self, feed: Values) -> Values:
        """onnx.reference is slow and has more bugs, so it gets only the nodes that need it."""
        graph, cutter, values = self._model.graph, Cutter(self._model), dict(feed)
        wanted = [output.name for output in graph.output]
        for index in ancestors(graph, wanted):
            part = cutter.cut([graph.node[index]], values)
            if part is None:
                raise RefusalError(f"an input of {graph.node[index].op_type} is no tensor")
            try:
                values |= Session(restamped(part[0])).run(part[1])
            except (RewriteError, RefusalError) as error:
                values |= _without_onnxruntime(*part, RefusalError(error))
        constants = constants_of([graph])
        return {n: values[n] if n in values else array_of(constants[n]) for n in wanted}


def _with_sorted_top_k(model: ModelProto) -> ModelProto:
    """With sorted=0 any order is right. The sorted one alone is the same in every runtime."""

    def flags(of: ModelProto) -> list[AttributeProto]:
        nodes = (node for node in all_nodes(of.graph) if node.op_type == "TopK")
        return [a for node in nodes for a in node.attribute if a.name == "sorted" and not a.i]

    if flags(model):
        for each in flags(model := copy_of(model)):
            each.i = 1
    return model


class Erf(OpRun):
    """onnx.reference's own has only float32's digits, whatever the type."""

    def _run(self, x: Array) -> tuple[Array]:
        return (np.vectorize(math.erf, otypes="d")(widen(x)).astype(x.dtype),)


class _Evaluator(ReferenceEvaluator):
    """A subclass, because that is what reaches the bodies of operators such as Gelu."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options["new_ops"] = [Erf]
        super().__init__(*args, **options)


def second_opinion(model: ModelProto, feed: Values) -> Values | None:
    """onnx.reference's outputs, if it can give them."""
    whole = with_weights(model)
    try:
        with foreign_errors(RefusalError), np.errstate(all="ignore"):
            outputs = _Evaluator(whole).run(None, feed)
    except RefusalError:  # it lacks many operators and types
        return None
    optionals = {node.output[0] for node in model.graph.node if node.op_type == "Optional"}
    values = [
        # It keeps an optional in a list, which would pass for a sequence.
        each[0]
        if output.name in optionals
        else each
        if isinstance(each, list)
        else np.asarray(each)
        for output, each in zip(model.graph.output, outputs, strict=False)
    ]
    return dict(zip((output.name for output in model.graph.output), values, strict=False))


def _without_onnxruntime(single: ModelProto, feed: Values, refusal: RefusalError) -> Values:
    """onnx.reference checks little, so its answer counts only where ONNX's rules bear it out."""
    node = single.graph.node[0]
    undefined = operator_of(node).undefined
    is_valid = not flaw_in(frozen(single, shapes_of(feed)), strict=True)
    if not is_valid or (undefined and undefined(view_in(single, node, feed))):
        raise refusal
    outputs, inferred = second_opinion(single, feed), infer(single, shapes_of(feed))
    if outputs is None:
        raise refusal
    for name, value in outputs.items():
        if name in inferred and inferred[name].element and isinstance(value, np.ndarray):
            if inferred[name].shape not in (None, list(value.shape)):
                raise refusal
            outputs[name] = value.astype(helper.tensor_dtype_to_np_dtype(inferred[name].element))
    return outputs
