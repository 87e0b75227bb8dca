"""Every command that is printed for the corpus runs as it is printed."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness_kit import ZOOS
from printed_commands import assert_runs, printed


@pytest.mark.skipif(sys.platform == "win32", reason="the shell is another")
def test_each_command_for_the_corpus_runs(project):
    shutil.copytree(ZOOS / "corpus", "corpus")
    commands = printed(project.pytest("--tvm-models=corpus", "-n2"))
    red = [case for case in project.cases().values() if case["cause"]]
    saves = {each["command"] for case in red for each in case["remedies"] if each["helps"]}
    assert {command for _, command in commands} == {case["rerun"] for case in red} | saves

    def run(label):  # the reruns share one results folder
        for each in (each for each in commands if each[0] == label):
            assert_runs(*each, project.path)

    with ThreadPoolExecutor(2) as cores:
        list(cores.map(run, ["rerun", "save that"]))
