"""The rules for causes are pure, so these need no TVM. test_one_cause.py has the real faults."""

from dataclasses import replace

import pytest

from pytest_tvm.core.finding import Part
from pytest_tvm.core.imported import Kind
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.stock.table import Proviso
from pytest_tvm.core.symptom import CODEGEN, Died, Differs, Raised, SharedCode, Symptom
from pytest_tvm.diagnosis import rules
from pytest_tvm.diagnosis.evidence import Evidence
from pytest_tvm.diagnosis.ids import ending_for

EXPANDS = "ExpandMatmulOfSum"
RAISED = Raised("ValueError", "_impl_v13", 'raise ValueError("no")')


def imported(op, facts=(), **how):
    symptom = Symptom(Status.IMPORT_ERROR, replace(RAISED, **how), op)
    return Evidence(symptom, Culprit(op), **dict(facts))


def compiled(op, step, facts=(), **how):
    symptom = Symptom(Status.COMPILE_ERROR, replace(RAISED, step=step, **how))
    return Evidence(symptom, Culprit(op, None, step), **{"ops": (op,), **dict(facts)})


def wrong(op, *traits, **facts):
    return Evidence(Symptom(Status.MISMATCH, Differs("values"), op, traits), Culprit(op), **facts)


def behind(first, kind):
    return lambda op: imported(op, {"ops": (first, op), "odd_value": (0, kind)})


#: rule: (two operators, the evidence with either, how their one cause begins)
EXAMPLES = {
    rules.missed_proviso: (
        "wrong error",
        lambda kind: replace(
            wrong("MatMul") if kind == "wrong" else compiled("Add", EXPANDS, refuses_call=True),
            stock_pass=EXPANDS,
            provisos={Proviso.VECTOR, Proviso.BROADCASTING},
        ),
        "expandmatmulofsum-with-broadcasting",
    ),
    rules.in_a_stock_pass: (
        "Add Relu",
        lambda op: wrong(op, stock_pass="CombineParallelMatmul"),
        "combineparallelmatmul-mismatch",
    ),
    rules.made_up_shape: (
        "one other",
        lambda words: imported("Concat", {"makes_up_a_shape": True}, words=words),
        "concat-gives-a-shape",
    ),
    rules.refused_shape: ("Abs Tile", lambda op: imported(op, refuses_shape=True), "shapeexpr-"),
    rules.regressed_operator: (
        "add mul",
        lambda trait: wrong("ScatterElements", trait, is_regression=True),
        "scatterelements-regression",
    ),
    rules.deaf_converter: (
        "negative positive",
        lambda trait: wrong("IsInf", trait, ignores_all=True),
        "isinf-ignores-attributes",
    ),
    rules.wrong_in_a_family: ("ReduceL1 ReduceL2", lambda op: wrong(op, "noop"), "reduce-mismatch"),
    rules.made_in_a_branch: (
        "Cast Add",
        lambda op: imported(op, {"working_inside": ("BatchNormalization", op)}),
        "batchnormalization-in-branch",
    ),
    rules.ignored_list: (
        "one other",
        lambda words: imported("Resize", {"ignored_list": ("Resize", "axes")}, words=words),
        "resize-ignores-axes",
    ),
    rules.shapeless_result: ("ArgMax Add", behind("Slice", Kind.SHAPELESS), "slice-shapeless"),
    rules.dim_as_tensor: ("Abs Min", behind("Gather", Kind.DIM), "dim-as-tensor"),
    rules.shared_statement: (
        "ReduceMin ReduceSum",
        lambda op: imported(op, shared=SharedCode("Reduce", "assert constant")),
        "reduce-import-error-",
    ),
    rules.lowered_by_the_frontend: (
        "f(a) f(b)",
        lambda words: imported("Resize", in_lowering=True, words=words),
        "resize-compile-error-",
    ),
    rules.one_converter: (
        "Shape Relu",
        lambda op: replace(imported("Pad"), culprit=Culprit(op)),
        "pad-import-error-",
    ),
    rules.compiler_check: ("Asin Cosh", lambda op: compiled(op, CODEGEN), "compiler-compile-"),
    rules.lowering_error: (
        "ReduceMin ReduceMax",
        lambda op: compiled(op, "LegalizeOps"),
        "reduce-compile-error-",
    ),
}


@pytest.mark.parametrize("rule", rules.SHARED, ids=lambda rule: rule.__name__)
def test_each_rule_is_the_first_to_join_its_example(rule):
    words, evidence, start = EXAMPLES[rule]
    both = [evidence(word) for word in words.split()]
    [cause] = {rules.cause_by(rules.SHARED, each) for each in both}
    assert cause.startswith(start)
    assert next(each for each in rules.SHARED if each(both[0])) is rule


@pytest.mark.parametrize(
    "evidence",
    [
        wrong("Relu"),
        replace(wrong("Gelu", "tanh"), culprit=Culprit("Gelu", None, "FuseOps")),
        replace(imported("Relu"), part=Part.DECLARATION),
        Evidence(Symptom(Status.CRASH, Died("run", "SIGSEGV", "take")), Culprit("Gather")),
    ],
)
def test_other_faults_keep_the_cause_of_their_culprit(evidence):
    assert rules.cause_by(rules.SHARED, evidence) is None


def test_a_check_that_someone_wrote_does_not_follow_from_an_ignored_list():
    facts = {"ignored_list": ("Resize", "axes")}
    assert rules.ignored_list(imported("Resize", facts, is_deliberate=True)) is None


def test_the_frontend_and_the_compiler_share_an_error_in_a_lowering():
    both = imported("Resize", in_lowering=True), compiled("Resize", "LegalizeOps")
    assert len({rules.cause_by(rules.SHARED, each) for each in both}) == 1


def test_an_id_of_the_first_release_is_still_made():
    assert ending_for(Symptom(Status.MISMATCH, Differs("nan"), "Relu")) == "mismatch-245b18"


def test_a_stock_pass_has_a_cause_for_each_check_of_its_own_and_one_for_an_invalid_module():
    def cause(step, **how):
        evidence = replace(compiled("Add", step, **how), stock_pass="FuseTIR")
        return rules.cause_by(rules.ALWAYS, evidence)

    assert cause(CODEGEN) == cause("FuseTIR", refuses_call=True) == "fusetir-invalid-module"
    assert len({cause(CODEGEN), cause("FuseTIR"), cause("FuseTIR", words="another")}) == 3


def test_a_wrong_result_on_in_place_calls_does_not_hide_the_passes_others():
    def cause(earlier):
        evidence = wrong("Add", stock_pass="FuseOps", earlier_passes=(earlier,))
        return rules.cause_by(rules.SHARED, evidence)

    assert cause("DataflowUseInplaceCalls") == "fuseops-on-in-place-calls"
    assert cause("LegalizeOps") == "fuseops-mismatch"
