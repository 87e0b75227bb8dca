"""Stored data is a witness. The first line of each model's file says what is right."""

import shutil

import numpy as np
import pytest
from harness_kit import ZOOS


def trap(name):
    [path] = (ZOOS / "stored_data" / name).glob("*.onnxtxt")
    return path


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("index_out_of_table", "out of data bounds"),
        ("inputs_swapped", "out of data bounds"),
        ("no_kernel_bad_index", "out of data bounds"),
        ("zero_step", "division by zero"),
    ],
)
def test_inputs_that_onnxruntime_refuses_are_the_datas_fault(lab, name, reason):
    verdict = lab.check(trap(name))
    assert verdict.status == "invalid-model"
    assert verdict.message.startswith("The stored inputs in test_data_")
    assert reason in verdict.message


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("no_batch_axis", "test_data_set_0 does not fit the model"),
        ("stale_outputs", "the stored outputs disagree; TVM agrees with onnx.reference"),
        ("outputs_swapped", "the stored outputs disagree; TVM agrees with onnxruntime"),
        ("second_set_in_doubles", "test_data_1.npz does not fit the model"),
    ],
)
def test_bad_data_does_not_fail_a_right_model(lab, name, note):
    verdict = lab.check(trap(name))
    assert verdict.status == "passed"
    assert note in " ".join(verdict.notes)


@pytest.mark.parametrize(
    ("name", "culprit", "is_drawn"),
    [
        ("snapshot_of_tvm", "Resize", False),
        ("only_ones", "Resize", True),
        ("dummy_with_settings", "Resize", True),
        ("black_frame", "LpPool", True),
    ],
)
def test_stored_data_hides_no_fault(lab, name, culprit, is_drawn):
    lab.skip_if_mended(trap(name))
    finding = lab.check(trap(name)).finding
    assert (finding.status, finding.seen_in.op) == ("mismatch", culprit)
    assert (finding.sample.stored is None) == is_drawn


def test_a_missing_converter_needs_no_reference(lab):
    verdict = lab.check(trap("custom_op"))
    assert (verdict.status, verdict.finding.unsupported_ops) == ("unsupported", ("Foo",))


def test_inputs_are_not_blamed_for_a_kernel_that_is_missing(lab):
    x = np.ones(3, "f")
    np.savez(lab.folder / "test_data_0.npz", x=x, y=x)
    path = shutil.copy(trap("custom_op"), lab.folder / "m.onnxtxt")
    assert lab.check(path).status == "unsupported"
