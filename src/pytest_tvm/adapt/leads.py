"""Which rewrites a fault suggests, the most likely and the smallest first."""

from collections.abc import Iterator

import onnx

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status
from pytest_tvm.core.rewrites import Steps, parse_rewrite
from pytest_tvm.models.cutting import data_dependent
from pytest_tvm.models.graph import (
    STANDARD_DOMAINS,
    all_nodes,
    called_functions,
    function_of,
    opset_of,
    reads,
)
from pytest_tvm.models.splitting import draws_random_numbers

#: TVM's converters expect the first. They have not all followed the changes since.
_OPSETS = (13, 17, 21)
_RECURRENT = {"LSTM", "GRU", "RNN"}
_READS_SIZES = {"Shape", "Size"}


def leads(finding: Finding, *, is_thorough: bool) -> list[Steps]:
    names = _for_unsupported(finding) if finding.status is Status.UNSUPPORTED else _for(finding)
    inline = ["inline"] if called_functions(finding.model, finding.model.graph) else []
    last = ["optimize", "simplify"] if is_thorough and not _lacks_kernels(finding) else []
    return [parse_rewrite(name) for name in dict.fromkeys([*inline, *names, *last])]


def _lacks_kernels(finding: Finding) -> bool:
    """Whether no optimiser can be rid of any operator that TVM lacks: each has work to do at run
    time, and no function body to stand in for it."""
    graph, lacking = finding.model.graph, set(finding.unsupported_ops)
    data = data_dependent(graph, through_shapes=False) if lacking else set()
    needed = {
        node.op_type
        for node in graph.node
        if node.op_type in lacking and not function_of(finding.model, node)
        if draws_random_numbers(node) or not data.isdisjoint(reads(node))
        if not (onnx.defs.has(node.op_type) and _has_body(node.op_type))
    }
    return bool(lacking) and needed == lacking


def _for_unsupported(finding: Finding) -> Iterator[str]:
    for op in filter(str.isidentifier, finding.unsupported_ops):
        if op in _RECURRENT or not _is_standard(op, finding):
            name = "unroll" if op in _RECURRENT else _for_foreign(op)
        else:
            name = "expand" if _has_body(op) else f"equivalents.{op}"
        yield name
        if name != "expand":  # it may need a size or a constant that only folding brings out
            yield f"fold+{name}"


def _for(finding: Finding) -> Iterator[str]:
    opset, op = opset_of(finding.model) or _OPSETS[0], finding.seen_in.op or ""
    reads_sizes = any(node.op_type in _READS_SIZES for node in all_nodes(finding.model.graph))
    is_standard = _is_standard(op, finding)
    if opset < _OPSETS[0] and (not is_standard or _differs(op, opset, _OPSETS[0])):
        yield f"opset{_OPSETS[0]}"
    if reads_sizes and finding.status is not Status.MISMATCH:
        yield "fold"
    if op:
        yield f"equivalents.{op}" if is_standard else _for_foreign(op)
    yield from ("equivalents", "fold")
    if is_standard and _has_body(op):
        yield f"expand.{op}"
    if is_standard:
        # One opset for each other definition of the operator.
        other = {_since(op, each): each for each in _OPSETS[::-1] if _differs(op, opset, each)}
        yield from (f"opset{each}" for each in sorted(other.values()))
    if reads_sizes:
        yield "simplify"


def _is_standard(op: str, finding: Finding) -> bool:
    """onnxruntime's Attention has the name of a standard operator."""
    domains = {node.domain for node in all_nodes(finding.model.graph) if node.op_type == op}
    return op.isidentifier() and onnx.defs.has(op) and domains <= set(STANDARD_DOMAINS)


def _for_foreign(op: str) -> str:
    return "classical" if onnx.defs.has(op, "ai.onnx.ml") else "unfuse"


def _has_body(op: str) -> bool:
    schema = onnx.defs.get_schema(op)
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _since(op: str, opset: int) -> int | None:
    return onnx.defs.get_schema(op, opset).since_version if onnx.defs.has(op, opset) else None


def _differs(op: str, opset: int, other: int) -> bool:
    return _since(op, other) not in (None, _since(op, opset))
