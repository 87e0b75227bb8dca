"""One cause for a mistake that shows under many operators."""

from dataclasses import replace

from onnx import NodeProto

from pytest_tvm.core.finding import Finding, Symptom
from pytest_tvm.core.jobs import FirstOddValue
from pytest_tvm.core.result import Status
from pytest_tvm.engine.cause import cause_id, ending_for
from pytest_tvm.isolation.checker import Checker
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.layers import SCALINGS

#: The one pass in which each operator has code of its own.
_PER_OPERATOR = "LegalizeOps"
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
        return _wrong_result(symptom)
    if status not in _ERRORS or finding.subject:
        return None
    nodes = smallest.model.graph.node if smallest else []
    if smallest and (len(nodes) > 1 or symptom.site):
        match checker.worker.run(FirstOddValue(smallest)):
            case (index, "shapeless") if index < len(nodes) - 1 or symptom.site:
                # Whether a later converter or the compiler trips on it is chance.
                return cause_id(_family(nodes[index].op_type), "shapeless")
            case (index, "dim") if index < len(nodes) - 1:
                return _named("PrimValue", status, "")
    if finding.shared_code:
        return _named(finding.shared_code[0], status, finding.shared_code[1])
    if status is Status.IMPORT_ERROR:  # in the converter that raises, whatever fed it
        return cause_id(symptom.op, ending_for(symptom)) if symptom.op else None
    step, _, check = symptom.detail.partition(": ")
    lacks_lowering = step == "codegen" and symptom.site
    if not lacks_lowering and (step != _PER_OPERATOR or len(nodes) > 1):
        return _named("compiler", status, check)
    op = finding.culprit.op
    return cause_id(_family(op), ending_for(symptom)) if op else None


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
