"""A trial without the nodes at fault, whose values come from the reference instead."""

from collections.abc import Mapping
from dataclasses import replace

import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import ShapeMode, Values
from pytest_tvm.core.jobs import DERIVED_DIM, StepPast
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Trial, shapes_of
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.compare import compare_value
from pytest_tvm.models.cutting import Cutter, ancestors, computing, data_dependent, lifted
from pytest_tvm.models.graph import reads, writes
from pytest_tvm.worker.inner_values import symbolic_shapes
from pytest_tvm.worker.prepare.variations import trial_of


def step_past(job: StepPast) -> Trial:
    finding, trial, model = job.finding, job.finding.trial, job.finding.model
    graph = model.graph
    if graph.node[min(job.nodes)].op_type == "If":
        return _with_taken_branch(job, min(job.nodes))
    variable = data_dependent(graph, through_shapes=False)
    gone = _with_readers_of_sequences(model, job.nodes)
    kept = [node for index, node in enumerate(graph.node) if index not in gone]
    # What only the faulty nodes read becomes an output, unless it is a shape or a constant:
    # returning those takes other code in TVM, which the model never asked for.
    ends = {output.name for output in graph.output}
    ends |= variable & {name for index in gone for name in reads(graph.node[index])}
    rest = GraphProto(node=kept)
    nodes = [rest.node[index] for index in ancestors(rest, ends)]
    if not nodes:
        raise NoVerdictError(Status.PASSED, "no node is left")
    made = {name for node in nodes for name in writes(node)}
    removed = {name for index in gone for name in writes(graph.node[index])}
    needed = sorted(removed & {name for node in nodes for name in reads(node)})

    marker.stage("reference")
    others = (each for each in trial.samples if each is not finding.sample and not each.edge)
    samples = [finding.sample, *others]
    try:
        runs = _runs_with(model, needed, [each.feed for each in samples])
    except RefusalError as refusal:
        raise NoVerdictError(Status.NO_REFERENCE, str(refusal)) from None
    dims = symbolic_shapes(finding) if trial.shape_mode == "dynamic" else None
    inputs = _symbolic_inputs(model, needed, runs, dims) if dims is not None else None
    if inputs is None:
        dims, inputs = None, variable
        runs = [each for each in runs if shapes_of(each) == shapes_of(runs[0])]
    part = Cutter(model).cut(nodes, runs[0], as_constants=set(needed) - inputs, dims=dims)
    if part is None:
        raise NoVerdictError(Status.NO_REFERENCE, "a value in the faulty node's place is no tensor")
    del part[0].graph.output[:]
    part[0].graph.output.extend(ValueInfoProto(name=name) for name in sorted(ends & made))
    feeds = [{name: each[name] for name in part[1]} for each in runs]
    mode: ShapeMode = "static" if dims is None else "dynamic"
    return trial_of(replace(trial, shape_mode=mode), job.folder, part[0], feeds)


def _with_taken_branch(job: StepPast, index: int) -> Trial:
    """A branch may be a whole network, so its nodes get their turn in place of the If."""
    model, feed = job.finding.model, job.finding.sample.feed
    node = model.graph.node[index]
    marker.stage("reference")
    try:
        is_true = _runs_with(model, [node.input[0]], [feed])[0][node.input[0]].all()
    except RefusalError as refusal:
        raise NoVerdictError(Status.NO_REFERENCE, str(refusal)) from None
    branch = helper.get_node_attr_value(node, "then_branch" if is_true else "else_branch")
    return trial_of(job.finding.trial, job.folder, lifted(model, index, branch), [feed])


def _runs_with(model: ModelProto, names: list[str], feeds: list[Values]) -> list[Values]:
    """Each feed, with these values beside it."""
    if not names:
        return feeds
    reference = Reference(computing(model, names))
    return [feed | reference.run(feed) for feed in feeds]


def _with_readers_of_sequences(model: ModelProto, faulty: frozenset[int]) -> set[int]:
    """An input cannot stand in for a sequence, since TVM has other code for that."""
    gone, sequences = set(faulty), set[str]()
    for index, node in enumerate(model.graph.node):
        if index in gone or not sequences.isdisjoint(reads(node)):
            gone.add(index)
            sequences.update(writes(node) if _makes_sequence(node) else ())
    return gone


def _makes_sequence(node: NodeProto) -> bool:
    if not onnx.defs.has(node.op_type):
        return False
    schema = onnx.defs.get_schema(node.op_type)
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    return all(kind.startswith("seq(") for kind in allowed.get(schema.outputs[0].type_str, [""]))


def _symbolic_inputs(
    model: ModelProto, needed: list[str], runs: list[Values], dims: Mapping[str, list[int | str]]
) -> set[str] | None:
    """The values that must be inputs for the dims to stay symbolic. None if they cannot stay.

    A size cannot be an input, since TVM has other code for a size than for a number in a tensor.
    """
    variable = data_dependent(model.graph, through_shapes=False)
    follows_shapes = data_dependent(model.graph, through_shapes=True)
    inputs = set()
    for name in needed:
        is_steady = len(runs) > 1 and not any(
            compare_value(name, runs[0][name], r[name], 0) for r in runs
        )
        if name not in variable and (name not in follows_shapes or is_steady):
            continue
        names = [dim for dim in dims.get(name, [DERIVED_DIM]) if isinstance(dim, str)]
        if any(dim.startswith(DERIVED_DIM) for dim in names) or not (names or name in variable):
            return None
        inputs.add(name)
    return inputs
