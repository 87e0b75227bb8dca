"""What is said about CUDA, as far as that needs no GPU."""

import ctypes.util
from dataclasses import replace

import pytest
from harness_kit import MISMATCH, RELU

from pytest_tvm.core.finding import OnHost
from pytest_tvm.core.result import Status
from pytest_tvm.core.toolchain import Toolchain


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="NVIDIA's driver is installed")
def test_the_skip_names_the_library_that_is_missing(lab):
    verdict = lab.check(RELU, target="cuda")
    assert verdict.status == "skipped"
    assert "does not load (libcuda" in verdict.message
    assert any(source in verdict.message for source in ("NVIDIA's driver", "CUDA toolkit"))
    assert "--tvm-device=none" in verdict.message


def test_a_mismatch_that_only_cuda_shows_speaks_of_fast_math(lab):
    lab.skip_if_mended(MISMATCH)
    finding = lab.check(MISMATCH).finding

    def speaks_of_it(target, on_host):
        trial = replace(finding.trial, toolchain=Toolchain(target=target))
        there = replace(finding, trial=trial, on_host=OnHost(on_host, None))
        return any("--use_fast_math" in note for note in there.notes)

    for target in ("cuda", "nvidia/nvidia-h100", '{"kind": "cuda"}'):
        assert speaks_of_it(target, Status.PASSED)
    assert not speaks_of_it("cuda", Status.MISMATCH)
    assert not speaks_of_it("opencl", Status.PASSED)
