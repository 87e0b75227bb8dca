"""Builds share their kernels' machine code, and no verdict depends on that."""

import pickle
import shutil
import sys

import pytest
from harness_kit import TESTS, Lab

from pytest_tvm.core.jobs import LoadedFiles
from pytest_tvm.isolation.client import Worker

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("ld"), reason="kernels are shared through ld"
)
SLOPES = [round(0.3 + 0.05 * each, 2) for each in range(12)]


@pytest.fixture(scope="module")
def own_worker():
    """The shared one keeps machine code in the tests' own way."""
    worker = Worker(TESTS, threads=1)
    yield worker
    worker.close()


@pytest.fixture
def lab(own_worker, tmp_path):
    own_worker.retire()
    return Lab(own_worker, tmp_path)


def branches(slopes, dims="2,3"):
    """One kernel for each slope. TVM numbers their names in this order."""
    nodes = " ".join(f"y{n} = LeakyRelu <alpha = {slope}> (x)" for n, slope in enumerate(slopes))
    outputs = ", ".join(f"float[{dims}] y{n}" for n in range(len(slopes)))
    return f"(float[{dims}] x) => ({outputs}) {{ {nodes} }}"


def contents(lab):
    files = (lab.folder / ".machine" / "kernels").glob("*.contents")
    return {file: pickle.loads(file.read_bytes()) for file in files}


def translated(lab):
    return sum(map(len, contents(lab).values()))


def passes_in_a_new_worker(lab, model, **settings):
    lab.worker.retire()
    verdict = lab.check(model, **settings)
    return (verdict.status, verdict.notes) == ("passed", ())


@pytest.mark.parametrize(("dims", "mode"), [("2,3", "static"), ("N,3", "dynamic")])
def test_only_the_kernels_that_are_new_are_translated(lab, dims, mode):
    assert passes_in_a_new_worker(lab, branches(SLOPES, dims), shape_mode=mode)
    first = translated(lab)
    assert first >= len(SLOPES)
    assert passes_in_a_new_worker(lab, branches([2.5, *SLOPES[::-1]], dims), shape_mode=mode)
    assert len(SLOPES) < translated(lab) <= first + 1 + (mode == "dynamic")
    assert not any(str(lab.folder) in file for file in lab.judge.ask(LoadedFiles()))


def test_another_target_has_kernels_of_its_own(lab):
    for target in ("llvm", "llvm -opt-level=1"):
        assert passes_in_a_new_worker(lab, branches(SLOPES), target=target)
    assert translated(lab) == 2 * len(SLOPES)


def test_a_small_model_is_built_as_its_reproducer_would_be(lab):
    assert passes_in_a_new_worker(lab, branches(SLOPES[:3]))
    assert not contents(lab)


def test_a_wrong_kernel_from_another_build_is_not_charged_to_tvm(lab):
    lab.check(branches(SLOPES))
    [(file, symbols)] = contents(lab).items()
    file.write_bytes(pickle.dumps(dict(zip(symbols, reversed(symbols.values()), strict=True))))
    lab.worker.retire()
    verdict = lab.check(branches(SLOPES))
    assert verdict.status == "passed"
    assert "it gave mismatch" in verdict.notes[0]


def test_a_library_that_cannot_be_loaded_costs_only_time(lab):
    lab.check(branches(SLOPES))
    lab.worker.retire()
    [file] = contents(lab)
    file.with_suffix(".so").unlink()
    assert passes_in_a_new_worker(lab, branches(SLOPES))
