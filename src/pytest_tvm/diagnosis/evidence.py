"""The experiments whose results the rules for causes read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx

from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.imported import Kind, RelaxTypes
from pytest_tvm.core.jobs import IgnoredAttributes, ImportedTypes
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.stock.table import Proviso
from pytest_tvm.core.symptom import Symptom
from pytest_tvm.diagnosis.location import Location, Method
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import all_graphs, constants_of, writes
from pytest_tvm.models.inference import infer
from pytest_tvm.models.oddities import first_odd_node

_DO_NO_WORK = ("Constant", "Identity", "If")


@dataclass(frozen=True)
class Evidence:
    """All that is known of a fault when its cause is chosen."""

    symptom: Symptom
    culprit: Culprit
    part: Part = Part.NODE
    #: The top-level operators of the smallest model that shows it. Empty if none was sought.
    ops: tuple[str, ...] = ()
    #: Those of its operators that do any work: at the top, and inside bodies.
    working_outside: tuple[str, ...] = ()
    working_inside: tuple[str, ...] = ()
    #: Which of `ops` first has a result in TVM that is shapeless or a dim, and which of the two.
    odd_value: tuple[int, Kind] | None = None
    #: Whether TVM makes a shape of the culprit's result, though no Shape comes before it.
    makes_up_a_shape: bool = False
    #: The operator that raises, and a list-valued attribute of it that TVM ignores.
    ignored_list: tuple[str, str] | None = None
    #: Whether TVM ignores every attribute of the operator that is wrong.
    ignores_all: bool = False
    #: The stock pass without which the case is right.
    stock_pass: str | None = None
    #: The passes before that one which the fault needs.
    earlier_passes: tuple[str, ...] = ()
    #: Whether the other build of TVM is right on it.
    is_regression: bool = False
    #: What the smallest model has that a law of matrices does not hold for.
    provisos: frozenset[Proviso] = frozenset()

    @property
    def is_error_in_a_node(self) -> bool:
        is_early = self.symptom.status in (Status.IMPORT_ERROR, Status.COMPILE_ERROR)
        return is_early and self.part is Part.NODE

    @property
    def is_wrong_node(self) -> bool:
        """Whether some uses of an operator are wrong, through no pass's fault."""
        symptom = self.symptom
        is_wrong = symptom.status is Status.MISMATCH and not self.culprit.pass_name
        return bool(is_wrong and symptom.op and symptom.traits)


def at_hand(location: Location) -> Evidence:
    """What takes no experiment."""
    diagnosis, types = location.diagnosis, location.types
    odd = first_odd_node(location.smallest.model.graph, types) if types else None
    return Evidence(
        diagnosis.finding.symptom,
        diagnosis.culprit,
        diagnosis.part,
        makes_up_a_shape=bool(odd and types[writes(odd)[0]].kind is Kind.SHAPE),
        stock_pass=diagnosis.finding.stock_pass,
        earlier_passes=diagnosis.finding.trial.toolchain.passes[:-1],
        is_regression=diagnosis.finding.standing == "new",
    )


def gather(judge: Judge, location: Location) -> Evidence:
    evidence, smallest = at_hand(location), location.smallest
    op, raised = evidence.symptom.op, evidence.symptom.raised
    if evidence.stock_pass:
        return replace(evidence, provisos=frozenset(_provisos(smallest)))
    if evidence.is_wrong_node and op and onnx.defs.has(op):
        names = frozenset(onnx.defs.get_schema(op).attributes)
        ignored = judge.ask(IgnoredAttributes(location.diagnosis.finding, op, names))
        return replace(evidence, ignores_all=ignored == names)
    if not evidence.is_error_in_a_node or location.method is Method.AS_SEEN:
        return evidence
    ops = tuple(node.op_type for node in smallest.model.graph.node)
    outside, *bodies = (
        tuple(node.op_type for node in graph.node if node.op_type not in _DO_NO_WORK)
        for graph in all_graphs(smallest.model.graph)
    )
    may_be_odd = len(ops) > 1 or (raised and raised.site)
    types = (location.types or judge.ask(ImportedTypes(smallest))) if may_be_odd else {}
    return replace(
        evidence,
        ops=ops,
        working_outside=outside,
        working_inside=sum(bodies, ()),
        odd_value=_first_odd_value(smallest, types),
        ignored_list=_ignored_list(judge, smallest),
    )


def _provisos(smallest: Finding) -> Iterator[Proviso]:
    model = smallest.model
    shapes = {name: each.shape for name, each in infer(model, smallest.sample.shapes).items()}
    shapes |= {name: list(each.dims) for name, each in constants_of([model.graph]).items()}
    for node in model.graph.node:
        given = [shape for name in node.input if (shape := shapes.get(name)) is not None]
        if node.op_type in ("Add", "Sum") and any(shape != given[0] for shape in given):
            yield Proviso.BROADCASTING
        if node.op_type == "MatMul" and any(len(shape) == 1 for shape in given):
            yield Proviso.VECTOR


def _first_odd_value(smallest: Finding, types: RelaxTypes) -> tuple[int, Kind] | None:
    for index, node in enumerate(smallest.model.graph.node):
        found = types.get(next(iter(writes(node)), ""))
        if found and found.kind in (Kind.SHAPELESS, Kind.DIM):
            return index, found.kind
    return None


def _ignored_list(judge: Judge, smallest: Finding) -> tuple[str, str] | None:
    node = next((n for n in smallest.model.graph.node if smallest.output in n.output), None)
    if not (node and node.input):
        return None
    lists = frozenset(each.name for each in node.attribute if each.ints)
    unread = lists and judge.ask(IgnoredAttributes(smallest, node.op_type, lists))
    return (node.op_type, min(unread)) if unread else None
