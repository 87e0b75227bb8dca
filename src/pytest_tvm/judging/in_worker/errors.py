"""The finding behind an exception of TVM's."""

from dataclasses import replace

from onnx import GraphProto

from pytest_tvm.backends import compiler, exceptions, internals
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.symptom import CODEGEN, Died, Symptom
from pytest_tvm.core.trial import Trial
from pytest_tvm.models.graph import all_nodes, label_of, writes

_STATUS_BY_STAGE = {
    "import": Status.IMPORT_ERROR,
    "compile": Status.COMPILE_ERROR,
    "run": Status.RUNTIME_ERROR,
}


def finding_for(error: Exception, trial: Trial) -> Finding:
    """Its status goes by the stage, because an exception's type changes between releases."""
    model, position = trial.model.value, marker.position()
    status, how = _STATUS_BY_STAGE[position.stage], exceptions.raised(error, model)
    how = how if status is Status.IMPORT_ERROR else replace(how, is_stated_limit=False, shared=None)
    message, log = exceptions.summary(error), exceptions.backtrace(error)
    finding = Finding(Symptom(status, how), message, trial, position, log=log, error=how.error)
    # Not bad_alloc: onnxruntime had room, so that comes of a size that TVM got wrong.
    if isinstance(error, MemoryError) and "bad_alloc" not in str(error):
        return replace(finding, symptom=Symptom(Status.OUT_OF_MEMORY, Died(position.stage)))
    if position.stage == "compile":
        how = replace(how, step=position.step or CODEGEN, site=internals.relax_operator(error))
        return replace(finding, symptom=Symptom(status, how), seen_in=Culprit(pass_name=how.step))
    if position.stage == "run":
        return finding
    if isinstance(error, NotImplementedError) and (missing := compiler.unsupported_ops(model)):
        return _unsupported(finding, missing)
    nodes = internals.importing_nodes(error)
    if not nodes:
        return finding
    return replace(
        finding,
        symptom=Symptom(status, how, nodes[-1].op_type),
        seen_in=Culprit(nodes[-1].op_type, label_of(nodes[-1])),
        output=next(iter(writes(nodes[0])), None),
    )


def _unsupported(finding: Finding, missing: list[str]) -> Finding:
    model = finding.model
    functions = {function.name for function in model.functions}
    nodes = [(top, n) for top in model.graph.node for n in all_nodes(GraphProto(node=[top]))]
    used = {node.op_type for _, node in nodes}
    # What a local function holds, TVM has not come to yet.
    op = next((op for op in missing if op in used), missing[0])
    top, node = next(((top, n) for top, n in nodes if n.op_type == op), (None, None))
    lacking = [op for op in missing if op not in functions]
    return replace(
        finding,
        message=f"TVM has no converter for {', '.join(lacking or missing)}",
        symptom=Symptom(Status.UNSUPPORTED, None, op),
        seen_in=Culprit(op, label_of(node) if node else None),
        output=next(iter(writes(top)), None) if top else None,
        unsupported_ops=tuple(lacking),
    )
