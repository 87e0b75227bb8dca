"""Whose fault it is when a worker dies."""

from harness_kit import RELU

from pytest_tvm.core.jobs import Prepare
from pytest_tvm.core.marker import Position
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.protocol import Death
from pytest_tvm.judging.deaths import verdict_after


def test_a_death_is_tvms_in_its_stages_and_where_it_has_damaged_the_heap(lab):
    trial = lab.judge.make(Prepare(lab.case(RELU), lab.folder))

    def status(kind, stage):
        died = WorkerDiedError(Death(kind, "SIGSEGV", Position(stage)), "")
        return verdict_after(died, trial).status

    assert (status("crash", "import"), status("timeout", "run")) == ("crash", "timeout")
    assert status("crash", "reference") == "no-reference"
    assert (status("crash", "compare"), status("timeout", "compare")) == ("crash", "inconclusive")
