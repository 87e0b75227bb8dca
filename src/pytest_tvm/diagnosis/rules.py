"""One cause for a mistake that shows under many operators."""

import re
from dataclasses import replace

import onnx
from onnx import NodeProto

from pytest_tvm.core.finding import Finding, Symptom
from pytest_tvm.core.jobs import FirstOddValue, UnreadAttributes
from pytest_tvm.core.result import Status
from pytest_tvm.diagnosis.ids import cause_id, ending_for
from pytest_tvm.judging.runs import Checker
from pytest_tvm.models.graph import all_graphs
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.layers import SCALINGS

#: The one pass in which each operator has code of its own.
_PER_OPERATOR = "LegalizeOps"
#: A symptom whose statement is a check that the converter makes on purpose.
_DELIBERATE = re.compile(r" in \w+: (raise|assert) ")
_ERRORS = (Status.IMPORT_ERROR, Status.COMPILE_ERROR)


def refused_shape(finding: Finding) -> str | None:
    """The importer refuses a Shape's result before it calls any converter."""
    detail = finding.symptom.detail
    if " in _construct_nodes: " in detail and "ShapeExpr" in detail:
        return _named("ShapeExpr", finding.status, detail)
    return None


def root_cause(finding: Finding, smallest: Finding | None, checker: Checker) -> str | None:
    """None if the culprit's own cause is right. In `smallest`, every node is needed."""
    status, symptom = finding.status, finding.symptom
    if status is Status.MISMATCH and not finding.culprit.pass_name:
        return _deaf_converter(symptom, checker) or _wrong_result(symptom)
    if status not in _ERRORS or finding.subject:
        return None
    nodes = smallest.model.graph.node if smallest else []
    if smallest and (cause := _in_a_branch(smallest) or _ignored_list(smallest, checker)):
        return cause
    if smallest and (len(nodes) > 1 or symptom.site):
        match checker.worker.run(FirstOddValue(smallest)):
            case (index, "shapeless") if index < len(nodes) - 1 or symptom.site:
                # Whether a later converter or the compiler trips on it is chance.
                return cause_id(_family(nodes[index].op_type), "shapeless")
            case (index, "dim") if index < len(nodes) - 1:
                return "dim-as-tensor"
    if finding.shared_code:
        return _named(finding.shared_code[0], status, finding.shared_code[1])
    if status is Status.IMPORT_ERROR and symptom.op and "tvm/topi/" in finding.log:
        # The frontend lowers some nodes at once, with the code that the compiler uses for the rest.
        return _in_lowering(symptom.op, symptom.detail)
    if status is Status.IMPORT_ERROR:  # in the converter that raises, whatever fed it
        return cause_id(symptom.op, ending_for(symptom)) if symptom.op else None
    step, _, check = symptom.detail.partition(": ")
    lacks_lowering = step == "codegen" and symptom.site
    if not lacks_lowering and (step != _PER_OPERATOR or len(nodes) > 1):
        return _named("compiler", status, check)
    op = finding.culprit.op
    return _in_lowering(op, check) if op else None


def _in_lowering(op: str, check: str) -> str:
    # Of a statement that raises under a pass, only the first line is known.
    return _named(_family(op), Status.COMPILE_ERROR, check.partition("(")[0])


def _in_a_branch(smallest: Finding) -> str | None:
    """The frontend has a second loop for the nodes of a branch, and this one needs it."""
    outer, *bodies = (
        [node.op_type for node in graph.node if node.op_type not in ("Constant", "Identity", "If")]
        for graph in all_graphs(smallest.model.graph)
    )
    inner = [op for body in bodies for op in body]
    if smallest.status is Status.IMPORT_ERROR and inner and len(inner + outer) > 1:
        return cause_id(inner[0], "in-branch")
    return None


def _ignored_list(smallest: Finding, checker: Checker) -> str | None:
    """Ignored axes or sizes put every later step off, and where that raises is chance."""
    node = next((n for n in smallest.model.graph.node if smallest.suspect in n.output), None)
    if not (node and node.input) or _DELIBERATE.search(smallest.symptom.detail):
        return None
    lists = frozenset(each.name for each in node.attribute if each.ints)
    unread = lists and checker.worker.run(UnreadAttributes(node.op_type, lists))
    return cause_id(node.op_type, f"ignores-{min(unread)}") if unread else None


def _deaf_converter(symptom: Symptom, checker: Checker) -> str | None:
    """A converter that reads no attribute at all is one mistake, whichever is set."""
    if not (symptom.op and symptom.traits and onnx.defs.has(symptom.op)):
        return None
    names = frozenset(onnx.defs.get_schema(symptom.op).attributes)
    is_deaf = checker.worker.run(UnreadAttributes(symptom.op, names)) == names
    return cause_id(symptom.op, "ignores-attributes") if is_deaf else None


def _wrong_result(symptom: Symptom) -> str | None:
    if not (symptom.op and symptom.traits):
        return None
    # A fractional scale makes Resize wrong in every mode, and is no less one mistake for that.
    uses = tuple(trait for trait in symptom.traits if trait in SCALINGS)
    plain = replace(symptom, op=_family(symptom.op), traits=uses or symptom.traits)
    return cause_id(plain.op, ending_for(plain))


def _family(op: str) -> str:
    return operator_of(NodeProto(op_type=op)).family or op


def _named(name: str, status: Status, detail: str) -> str:
    return cause_id(name, ending_for(Symptom(status, detail)))
