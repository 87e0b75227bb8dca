"""One cause for a mistake that shows under many operators.

Each rule gives a cause, or None if it does not apply. The first that gives one decides.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx import NodeProto

from pytest_tvm.core.imported import Kind
from pytest_tvm.core.result import Status
from pytest_tvm.core.stock.table import STOCK_PASSES
from pytest_tvm.core.symptom import CODEGEN, Raised
from pytest_tvm.diagnosis.evidence import Evidence
from pytest_tvm.diagnosis.ids import cause_id, ending_for, shared_id
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.operators.layers import SCALINGS

Rule = Callable[[Evidence], str | None]

#: The one pass in which each operator has code of its own.
_PER_OPERATOR = "LegalizeOps"


def missed_proviso(facts: Evidence) -> str | None:
    """x(A + B) is not xA + xB where B is broadcast: an error or a wrong result, by the sizes."""
    if not (name := facts.stock_pass) or _is_the_passes_own_error(facts):
        return None
    missed = (each for each in STOCK_PASSES[name].provisos if each in facts.provisos)
    return next((cause_id(name, each) for each in missed), None)


def in_a_stock_pass(facts: Evidence) -> str | None:
    """A pass that joins two MatMuls wrongly, whichever later node shows it."""
    name, symptom = facts.stock_pass, facts.symptom
    if not name:
        return None
    is_per_operator = STOCK_PASSES[name].is_per_operator
    if symptom.status is Status.MISMATCH:
        # Or, once known, this would hide the pass's wrong results on pure calls.
        if any(STOCK_PASSES[each].writes_in_place for each in facts.earlier_passes):
            return cause_id(name, "on-in-place-calls")
        op = _family(facts.culprit.op or "") if is_per_operator else ""
        return cause_id(f"{name}-{op}".rstrip("-"), Status.MISMATCH)
    if symptom.raised and not (is_per_operator or _is_the_passes_own_error(facts)):
        return cause_id(name, "invalid-module")  # who trips on that is chance
    how = symptom.raised.check if symptom.raised else symptom.signal or ""
    return shared_id(name, symptom.status, how)


def made_up_shape(facts: Evidence) -> str | None:
    """Concat of constants into ReduceSum, or into Abs: its result is a shape and no tensor."""
    return cause_id(facts.culprit.op, "gives-a-shape") if facts.makes_up_a_shape else None


def refused_shape(facts: Evidence) -> str | None:
    """Shape into Abs, and Shape into Tile: the importer refuses before it calls a converter."""
    raised = facts.symptom.raised
    if raised and raised.refuses_shape:
        return shared_id("ShapeExpr", facts.symptom.status, str(raised))
    return None


def regressed_operator(facts: Evidence) -> str | None:
    """ScatterElements, which the other build gets right, is wrong with each `reduction`."""
    is_wrong = facts.is_regression and facts.symptom.status is Status.MISMATCH
    return cause_id(facts.symptom.op, "regression") if is_wrong and facts.symptom.op else None


def deaf_converter(facts: Evidence) -> str | None:
    """IsInf without `detect_negative`, or without `detect_positive`: it reads no attribute."""
    is_deaf = facts.is_wrong_node and facts.ignores_all
    return cause_id(facts.symptom.op, "ignores-attributes") if is_deaf else None


def wrong_in_a_family(facts: Evidence) -> str | None:
    """ReduceL1 and ReduceL2 with `noop_with_empty_axes`, or a fractional Resize in any mode."""
    symptom = facts.symptom
    if not (facts.is_wrong_node and symptom.op):
        return None
    scalings = tuple(trait for trait in symptom.traits if trait in SCALINGS)
    plain = replace(symptom, op=_family(symptom.op), traits=scalings or symptom.traits)
    return cause_id(plain.op, ending_for(plain))


def made_in_a_branch(facts: Evidence) -> str | None:
    """BatchNormalization into Cast, or into Add, inside an If: branches have their own importer."""
    inside, is_import = facts.working_inside, facts.symptom.status is Status.IMPORT_ERROR
    if _error(facts) and is_import and inside and len(inside + facts.working_outside) > 1:
        return cause_id(inside[0], "in-branch")
    return None


def ignored_list(facts: Evidence) -> str | None:
    """Resize with `axes`: every later step is off, and where that raises is chance."""
    raised = _error(facts)
    if raised and not raised.is_deliberate and facts.ignored_list:
        op, attribute = facts.ignored_list
        return cause_id(op, f"ignores-{attribute}")
    return None


def shapeless_result(facts: Evidence) -> str | None:
    """Slice into ArgMax, and Slice into LayerNormalization: who trips on it is chance."""
    match _error(facts), facts.odd_value:
        case Raised(site=site), (index, Kind.SHAPELESS) if index < len(facts.ops) - 1 or site:
            return cause_id(_family(facts.ops[index]), "shapeless")
    return None


def dim_as_tensor(facts: Evidence) -> str | None:
    """Shape and Gather into Abs, or into Min: a converter takes a dim for a tensor."""
    match _error(facts), facts.odd_value:
        case Raised(), (index, Kind.DIM) if index < len(facts.ops) - 1:
            return "dim-as-tensor"
    return None


def shared_statement(facts: Evidence) -> str | None:
    """The check for constant axes in ReduceMin and ReduceSum, which is inherited or copied."""
    raised = _error(facts)
    if raised and raised.shared and facts.symptom.op:
        text = f"{raised.error}: {raised.shared.statement}"
        return shared_id(raised.shared.name, facts.symptom.status, text)
    return None


def lowered_by_the_frontend(facts: Evidence) -> str | None:
    """Resize in one dimension, which the frontend lowers with the code that the compiler uses."""
    raised, symptom = _error(facts), facts.symptom
    if raised and raised.in_lowering and symptom.status is Status.IMPORT_ERROR and symptom.op:
        return _in_lowering(symptom.op, raised)
    return None


def one_converter(facts: Evidence) -> str | None:
    """QuantizeLinear's refusal of `block_size`, at any opset and whatever feeds it."""
    symptom = facts.symptom
    if _error(facts) and symptom.status is Status.IMPORT_ERROR and symptom.op:
        return cause_id(symptom.op, ending_for(symptom))
    return None


def compiler_check(facts: Evidence) -> str | None:
    """No float16 intrinsic for Asin, or for Cosh: a check that belongs to no operator."""
    raised = _error(facts)
    if raised and raised.step and not _is_one_operators(raised, facts):
        return shared_id("compiler", facts.symptom.status, raised.check)
    return None


def lowering_error(facts: Evidence) -> str | None:
    """Resize with `half_pixel_symmetric` in two dimensions, which the compiler lowers."""
    raised, op = _error(facts), facts.culprit.op
    return _in_lowering(op, raised) if raised and raised.step and op else None


#: For a model of the user's, where each operator that is blocked keeps its own cause.
ALWAYS: list[Rule] = [in_a_stock_pass, made_up_shape, refused_shape]
#: For a hunt, which reports each mistake once.
SHARED: list[Rule] = [
    missed_proviso,
    *ALWAYS,
    regressed_operator,
    deaf_converter,
    wrong_in_a_family,
    made_in_a_branch,
    ignored_list,
    shapeless_result,
    dim_as_tensor,
    shared_statement,
    lowered_by_the_frontend,
    one_converter,
    compiler_check,
    lowering_error,
]


def cause_by(rules: Sequence[Rule], facts: Evidence) -> str | None:
    """None if the culprit's own cause is right."""
    return next(filter(None, (rule(facts) for rule in rules)), None)


def _error(facts: Evidence) -> Raised | None:
    return facts.symptom.raised if facts.is_error_in_a_node else None


def _is_the_passes_own_error(facts: Evidence) -> bool:
    """False where the stock pass builds a call that is refused, or a later step raises."""
    raised = facts.symptom.raised
    return bool(raised and raised.step == facts.stock_pass and not raised.refuses_call)


def _is_one_operators(raised: Raised, facts: Evidence) -> bool:
    lacks_lowering = raised.step == CODEGEN and bool(raised.site)
    return lacks_lowering or (raised.step == _PER_OPERATOR and len(facts.ops) <= 1)


def _in_lowering(op: str, raised: Raised) -> str:
    # Of a statement that raises under a pass, only the first line is known.
    return shared_id(_family(op), Status.COMPILE_ERROR, raised.check.partition("(")[0])


def _family(op: str) -> str:
    return operator_of(NodeProto(op_type=op)).family or op
