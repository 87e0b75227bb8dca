"""Cores and memory are shared between processes, and a measurement can have all cores."""

import math
import subprocess
import sys
import threading

import pytest

from pytest_tvm.isolation.machine import Slots

HOLDER = """
import pathlib, sys
from pytest_tvm.isolation.machine import Slots
with Slots(pathlib.Path(sys.argv[1]), 2).hold(float(sys.argv[2])):
    print(flush=True)
    input()
"""


@pytest.mark.parametrize(("theirs", "ours"), [(1, math.inf), (math.inf, 1)])
def test_one_waits_for_the_other_until_it_is_killed(tmp_path, theirs, ours):
    is_waiting, is_inside = threading.Event(), threading.Event()

    def enter():
        with Slots(tmp_path, 2).hold(ours, is_waiting.set):
            is_inside.set()

    command = [sys.executable, "-c", HOLDER, tmp_path, str(theirs)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        threading.Thread(target=enter, daemon=True).start()
        assert is_waiting.wait(60)
        assert not is_inside.wait(0.1)
        other.kill()
    assert is_inside.wait(60)


def test_those_that_fit_go_side_by_side_and_an_error_frees_what_was_held(tmp_path):
    slots, steps = Slots(tmp_path, 4), []
    with slots.hold(3, pytest.fail), slots.hold(0.6, pytest.fail):
        steps.append("both")
    with pytest.raises(KeyboardInterrupt), slots.hold(math.inf):
        raise KeyboardInterrupt
    with slots.hold(math.inf, pytest.fail):
        steps.append("all")
    assert steps == ["both", "all"]
