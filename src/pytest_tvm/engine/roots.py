"""One cause for a mistake that shows under many operators."""

from pytest_tvm.core.finding import Finding, Symptom
from pytest_tvm.core.jobs import FirstOddValue
from pytest_tvm.core.result import Status
from pytest_tvm.engine.cause import cause_id, ending_for
from pytest_tvm.isolation.checker import Checker

SHAPELESS = "its result has no shape"


def refused_shape(finding: Finding) -> str | None:
    """The importer refuses a Shape's result before it calls any converter."""
    detail = finding.symptom.detail
    if " in _construct_nodes: " in detail and "ShapeExpr" in detail:
        return cause_id("ShapeExpr", ending_for(Symptom(finding.status, detail)))
    return None


def shared_code(finding: Finding) -> str | None:
    """The statement that raised serves several converters."""
    if not finding.shared_code:
        return None
    owner, statement = finding.shared_code
    return cause_id(owner, ending_for(Symptom(finding.status, statement)))


def odd_value(smallest: Finding, checker: Checker) -> str | None:
    """Every node of `smallest` is needed, so what TVM makes of an inner value is the trouble."""
    nodes = smallest.model.graph.node
    if len(nodes) < 2 or smallest.status is Status.MISMATCH:
        return None
    match checker.worker.run(FirstOddValue(smallest)):
        case (index, "shapeless") if index < len(nodes) - 1:
            return cause_id(nodes[index].op_type, ending_for(Symptom(smallest.status, SHAPELESS)))
        case (index, "dim") if index < len(nodes) - 1:
            return cause_id("PrimValue", ending_for(Symptom(smallest.status)))
    return None
