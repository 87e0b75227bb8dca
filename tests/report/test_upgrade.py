"""A report that was stored without today's fields gets them from its sentences."""

import pytest
import sample_reports as sample

from pytest_tvm.core.result import Fault, Gravity, Status
from pytest_tvm.report.upgrade import upgraded


def opened(**fields):
    return upgraded(sample.report(sample.case(**fields))).cases[0]


@pytest.mark.parametrize(
    ("message", "is_meant"),
    [
        ("ValueError: Dynamic pads are not supported yet.", True),
        ("AssertionError: Only constant axes currently supported", True),
        ("ValueError: TopK k must be a constant", True),
        ("NotImplementedError: Position must be a constant.", True),
        ("AssertionError: Only one of scales and sizes can be provided in Resize.", False),
        ("TypeError: unsupported operand type(s) for +: 'int' and 'NoneType'", False),
        ("TypeError: 'Var' object does not support item assignment", False),
        ("KeyError: 'num_heads'", False),
    ],
)
def test_a_limit_is_told_from_a_mistake(message, is_meant):
    assert (
        opened(status="import-error", message=message).gravity is Gravity.STATED_LIMIT
    ) == is_meant


@pytest.mark.parametrize(
    ("status", "message", "stage"),
    [
        ("crash", "SIGSEGV while compiling, in pass FuseOps", "compile"),
        ("timeout", "over 2 s (--tvm-timeout) while importing", "import"),
        ("crash", "SIGSEGV while running take1", "run"),
        ("runtime-error", "an error while compiling a kernel", "run"),
        ("crash", "the xdist worker that ran this test died", None),
        ("no-reference", "Non-zero status code returned while running Conv", None),
    ],
)
def test_a_case_and_its_faults_get_their_stage(status, message, stage):
    case = opened(
        status=status, message=message, findings=[Fault(status=Status(status), message=message)]
    )
    assert case.stage == case.findings[0].stage == stage


def test_notes_and_what_moved_become_fields_and_stay():
    notes = ["only the handling of NaN differs", "not timed: no time"]
    moved = ["it was recorded as passed", "tvm went from 0.26 to 0.27"]
    case = opened(status="mismatch", notes=notes, moved=moved)
    assert (case.gravity, case.untimed, case.was) == (Gravity.NAN_ONLY, "no time", moved[0])
    assert (case.notes, case.moved) == (notes, moved)


def test_a_stored_field_overrules_the_sentence():
    facts = {"stage": "import", "gravity": Gravity.ERROR}
    fields = {"status": "import-error", "message": "NotImplementedError: no", **facts}
    assert opened(**fields) == sample.case(**fields)
