"""Importing a part of a model, to see what TVM makes of it before it goes wrong."""

import collections
import contextlib
from collections.abc import Iterable

from onnx import ValueInfoProto

from pytest_tvm.backends import internals
from pytest_tvm.backends.compiler import Compilation, Module
from pytest_tvm.backends.passes import ir_text
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.imported import RelaxTypes
from pytest_tvm.core.jobs import FindSource
from pytest_tvm.core.result import Status
from pytest_tvm.core.source import Place, Source
from pytest_tvm.core.text import printable, quoted
from pytest_tvm.models.cutting import ancestors
from pytest_tvm.models.graph import (
    all_nodes,
    copy_of,
    fed_inputs,
    holds,
    label_of,
    reads,
    writes,
)
from pytest_tvm.models.oddities import mistyped_result
from pytest_tvm.models.signature import declared_type
from pytest_tvm.models.weights import is_small

_MOST_PLACES = 4


def relax_types(finding: Finding) -> RelaxTypes:
    """Of the values that the top-level nodes write, as far as the import comes."""
    graph, end = finding.model.graph, _failing_index(finding)
    names = [name for node in graph.node[:end] for name in writes(node)]
    with contextlib.suppress(TvmError):
        return _types(finding, names)
    found: RelaxTypes = {}
    for name in names:  # one that TVM cannot return must not cost the others
        with contextlib.suppress(TvmError):
            found |= _types(finding, [name])
    return found


def declared_inputs(finding: Finding) -> str:
    """Stands for the IR where TVM makes none."""
    lines = [f"  {quoted(v.name)}: {declared_type(v)}" for v in fed_inputs(finding.model.graph)]
    return _comment(["TVM cannot import even these inputs of the model:", *lines])


def ir_until_the_error(finding: Finding) -> str:
    """The Relax of the nodes before the one that TVM fails at, which returns that one's inputs."""
    graph, index = finding.model.graph, _failing_index(finding)
    if index is not None:
        node = graph.node[index]
        names, stop = reads(node), f"The import stops at {node.op_type} {quoted(label_of(node))}."
        for nodes in (range(index), ancestors(graph, names)):  # another may be unsupported too
            with contextlib.suppress(TvmError):
                module = _imported(finding, nodes, names)
                types = zip(names, internals.types_of_results(module, len(names)), strict=True)
                lines = [f"  {quoted(name)}: {kind.text}" for name, kind in types]
                what = "The function below returns its inputs, which have these types:"
                return _comment([stop, *[what] * bool(lines), *lines]) + ir_text(module)
    with contextlib.suppress(TvmError):
        text = ir_text(_imported(finding, [], []))
        return _comment(["The import fails. This is the function with its inputs alone."]) + text
    return declared_inputs(finding)


def find_source(job: FindSource) -> Source:
    finding, op = job.finding, job.culprit.op or job.finding.seen_in.op
    if finding.status is Status.UNSUPPORTED:
        return Source()
    raised = finding.symptom.raised
    places = raised.places if raised else ()
    if finding.stock_pass:  # the converters and legalizations are right without it
        return Source(raised=places)
    if job.part is Part.DECLARATION:
        return Source(declarations=internals.place_of_declarations(), raised=places)
    suspects = (
        [op, finding.seen_in.op] if op else [n.op_type for n in all_nodes(job.small.model.graph)]
    )
    ops = list(dict.fromkeys(filter(None, suspects)))[:_MOST_PLACES]
    converters = {each: internals.place_of_converter(each, finding.model) for each in ops}
    return Source(
        converters={name: place for name, place in converters.items() if place},
        legalizations=_legalizations(job),
        raised=places,
    )


def _legalizations(job: FindSource) -> dict[str, Place]:
    """Of the Relax operators that the culprit adds to the module, unless the import is wrong."""
    small, culprit = job.small, job.culprit
    if small.position.stage == "import" or not is_small(small.model):
        return {}
    graph = small.model.graph
    named = [node for node in graph.node if holds(node, culprit.op, culprit.node)]
    node = next(iter(named or (n for n in graph.node if n.op_type == culprit.op)), None)
    after = writes(node) if node else [each.name for each in graph.output]

    def calls(names: list[str]) -> collections.Counter[str]:
        module = _imported(small, ancestors(graph, names), names)
        return collections.Counter(internals.operators_in(module))

    try:
        if node and mistyped_result(node, _types(small, after), small.sample.expected):
            return {}
        added = calls(after) - calls(reads(node) if node else [])
    except TvmError:
        return {}
    raised = small.symptom.raised
    named_in_error = [f"relax.{raised.site}"] if raised and raised.site else []
    # A converter prepares its inputs first, and does the work last.
    ops = dict.fromkeys([*named_in_error, *reversed(added)])
    places = [(op, place) for op in ops if (place := internals.place_of_legalization(op))]
    places.sort(key=lambda each: each[0] not in named_in_error and internals.is_routine(each[1]))
    return dict(places[:_MOST_PLACES])


def _failing_index(finding: Finding) -> int | None:
    """Of the top-level node at which the import fails, if it does so at one."""
    nodes = finding.model.graph.node if finding.position.stage == "import" else ()
    return next((at for at, node in enumerate(nodes) if finding.output in node.output), None)


def _types(finding: Finding, names: list[str]) -> RelaxTypes:
    module = _imported(finding, ancestors(finding.model.graph, names), names)
    return dict(zip(names, internals.types_of_results(module, len(names)), strict=True))


def _imported(finding: Finding, nodes: Iterable[int], outputs: list[str]) -> Module:
    whole, part = finding.model.graph, copy_of(finding.model)
    del part.graph.node[:], part.graph.output[:], part.graph.value_info[:]
    part.graph.node.extend(whole.node[index] for index in nodes)
    part.graph.output.extend(ValueInfoProto(name=name) for name in outputs)
    trial = finding.trial
    return Compilation(trial.toolchain).load(part, trial.frozen_shapes(finding.sample)).imported


def _comment(lines: list[str]) -> str:
    return "".join(f"# {printable(line)}\n" for line in lines) + "\n"
