"""Naming what is at fault in a model in which every node is needed."""

from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.imported import Kind, RelaxTypes
from pytest_tvm.core.jobs import DERIVED_DIM, ImportedTypes
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.text import shorten
from pytest_tvm.diagnosis.location import Location
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.cutting import Cutter, data_dependent
from pytest_tvm.models.graph import copy_of, fed_inputs, label_of, writes
from pytest_tvm.models.oddities import first_odd_node
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.signature import declared_type, signature_of
from pytest_tvm.reduce.reducer import Reducer

_RAISED = (Status.IMPORT_ERROR, Status.COMPILE_ERROR, Status.RUNTIME_ERROR)
_USUAL_TYPES = [np.dtype(name) for name in ("float32", "int64", "int32")]


def with_culprit(
    location: Location, reducer: Reducer, judge: Judge, producer: Finding | None
) -> Location:
    """The culprit is the node that goes wrong first. A later one may be the one that raises."""
    best, diagnosis = reducer.best, location.diagnosis
    graph = best.model.graph
    raised_in = best.seen_in if best.seen_in.op else diagnosis.culprit
    types: RelaxTypes = {}
    if producer:
        named = former = producer.seen_in
        note = f"{named.op} gives a wrong result before {graph.node[-1].op_type} raises"
        diagnosis = diagnosis.noting(note)
    elif raised_in.op and (best.status is Status.MISMATCH or len(graph.node) == 1):
        named = former = raised_in  # it was judged wrong, or it raises inside an If
    else:
        types = judge.ask(ImportedTypes(best)) if len(graph.node) > 1 else {}
        guess, odd = _by_structure(reducer, types), first_odd_node(graph, types)
        former, named = (Culprit(n.op_type, label_of(n)) for n in (guess, odd or guess))
    is_another = best.status is Status.IMPORT_ERROR and raised_in.op != named.op
    raiser = raised_in.op if is_another else None
    if raiser and not producer:
        note = f"the error is raised in {raiser}, on what comes from {named.op}"
        diagnosis = diagnosis.noting(note)
    culprit = Culprit(named.op, named.node, diagnosis.culprit.pass_name)
    diagnosis = replace(diagnosis, culprit=culprit, raiser=raiser)
    return replace(location, diagnosis=diagnosis, former_op=former.op, types=types)


def _by_structure(reducer: Reducer, types: RelaxTypes) -> NodeProto:
    """The culprit where no result is odd. 5c7d92b chose it in any case."""
    graph = reducer.model.graph
    origin = first_working_node(graph)
    dims = reducer.dims if reducer.best.trial.shape_mode == "dynamic" else {}
    if not any(DERIVED_DIM in str(dims.get(name)) for name in writes(origin)):
        return origin
    # That node may be there only because no input could have its result's dims.
    shapeless = {name for name, each in types.items() if each.kind is Kind.SHAPELESS}
    return next((n for n in graph.node if shapeless.intersection(n.output)), graph.node[-1])


def first_working_node(graph: GraphProto) -> NodeProto:
    """A Slice or a Gather is plumbing only as long as it carries shapes and not data."""
    variable = data_dependent(graph, through_shapes=False)
    for node in graph.node:
        carries_data = node.op_type != "Identity" and not variable.isdisjoint(writes(node))
        if not operator_of(node).is_plumbing or carries_data:
            return node
    return graph.node[-1]


def declaration_fault(reducer: Reducer) -> Diagnosis | None:
    """How a model that only hands its inputs on fails, if their declarations are the trouble."""
    best = reducer.best
    inputs = signature_of(best.model).inputs
    is_dynamic = best.trial.shape_mode == "dynamic"
    is_unusual = any(each.is_sequence or each.dtype not in _USUAL_TYPES for each in inputs.values())
    if (
        not inputs
        or best.status in (Status.UNSUPPORTED, Status.MISMATCH)
        or not (is_dynamic or is_unusual)
    ):
        return None
    found = reducer.probe(identities(best.model), reducer.feed)
    if found is None or found.status is Status.UNSUPPORTED:
        return None
    if not best.shows_in(found):
        # It fails otherwise. That is this fault only if plain declarations make this one go.
        if is_dynamic:
            is_same_fault = not best.shows_in(
                reducer.probe(_plainly_declared(best.model), reducer.feed)
            )
        else:
            is_same_fault = best.position.stage != "import"
        if not is_same_fault:
            return None
    types = dict.fromkeys(map(declared_type, fed_inputs(best.model.graph)))
    declared = shorten(" and ".join(types), 200)
    note = f"no operator is needed: Identity fails on an input declared as {declared}"
    culprit = Culprit(pass_name=found.stock_pass or found.seen_in.pass_name)
    return Diagnosis(found, culprit, Part.DECLARATION, declared, remarks=(note,))


def identities(model: ModelProto) -> ModelProto:
    inputs = fed_inputs(model.graph)
    nodes = [helper.make_node("Identity", [each.name], [f"{each.name}_out"]) for each in inputs]
    outputs = [ValueInfoProto(name=node.output[0]) for node in nodes]
    graph = helper.make_graph(nodes, "model", inputs, outputs)
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)


def _plainly_declared(model: ModelProto) -> ModelProto:
    """With a simple name for each symbolic dim, in place of -1, no name or "batch-size"."""
    model, signature = copy_of(model), signature_of(model)
    for value in fed_inputs(model.graph):
        for dim, name in zip(
            value.type.tensor_type.shape.dim, signature.inputs[value.name].dims or (), strict=False
        ):
            if isinstance(name, str):
                dim.dim_param = f"d{signature.dims.index(name)}"
    return model


def wrong_producer(reducer: Reducer) -> Finding | None:
    """A node that gives a wrong result without complaint, so that a later one raises."""
    if reducer.best.status not in _RAISED or len(reducer.model.graph.node) < 2:
        return None
    part = Cutter(reducer.model).cut(reducer.model.graph.node[:-1], reducer.feed)
    found = part and reducer.probe(*part)
    return found if found and found.status is Status.MISMATCH and found.seen_in.op else None
