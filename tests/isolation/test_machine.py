"""A measurement has the machine to itself, whatever the other workers do."""

import subprocess
import sys
import threading

import pytest

from pytest_tvm.isolation.turns import Turns

HOLDER = """
import pathlib, sys
from pytest_tvm.isolation.turns import Turns
with Turns(pathlib.Path(sys.argv[1])).take(alone=sys.argv[2] == "True"):
    print(flush=True)
    input()
"""


@pytest.mark.parametrize(("theirs", "ours"), [(False, True), (True, False)])
def test_one_waits_for_the_other_until_it_is_killed(tmp_path, theirs, ours):
    is_inside = threading.Event()

    def enter():
        with Turns(tmp_path).take(alone=ours):
            is_inside.set()

    command = [sys.executable, "-c", HOLDER, tmp_path, str(theirs)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        threading.Thread(target=enter, daemon=True).start()
        assert not is_inside.wait(0.2)
        other.kill()
    assert is_inside.wait(60)


def test_ordinary_jobs_run_side_by_side_and_leave_the_way_open(tmp_path):
    one, other, steps = Turns(tmp_path), Turns(tmp_path), []
    with one.take(alone=False), other.take(alone=False):
        steps.append("both")
    with pytest.raises(KeyboardInterrupt), one.take(alone=True):
        raise KeyboardInterrupt
    with other.take(alone=True):
        steps.append("alone")
    assert steps == ["both", "alone"]
