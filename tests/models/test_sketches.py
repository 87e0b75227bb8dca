import numpy as np
import pytest

from pytest_tvm.models.sketches import sketch, unmatched

RANDOM = np.random.default_rng(0)
LARGE = RANDOM.standard_normal((300, 1000), "f")
MASKED = np.where(RANDOM.random(LARGE.shape) < 0.3, np.finfo("f").min, LARGE)


def is_seen(right, got):
    return not unmatched({"v": sketch(right, is_reference=True)}, [sketch(got)])


@pytest.mark.parametrize("right", [LARGE, MASKED, LARGE[:2, :3], LARGE * 1e5])
def test_rounding_is_taken_for_the_value_and_one_wrong_element_is_not(right):
    assert is_seen(right, right * (1 - 1e-7 * RANDOM.integers(0, 9, right.shape)).astype("f"))
    wrong = right.copy()
    wrong.flat[np.argmax(right)] *= 0.9
    assert not is_seen(right, wrong)
    assert not is_seen(right, right.T)


def test_an_outlier_may_be_off_by_its_own_rounding_and_hides_no_small_error():
    right = np.where(RANDOM.random(LARGE.shape) < 0.01, 3e4, LARGE).astype("f")
    rounded = np.where(right > 1e3, right * np.float32(1 + 1e-6), right)
    assert is_seen(right, rounded)
    rounded.flat[np.argmin(right)] += 0.01
    assert not is_seen(right, rounded)


def test_one_tensor_answers_for_one_value_only():
    zeros = np.zeros(5, bool)
    wanted = {name: sketch(zeros, is_reference=True) for name in "ab"}
    assert unmatched(wanted, [sketch(zeros), sketch(~zeros)]) == {"a", "b"}
    assert unmatched(wanted, [sketch(zeros)] * 2) == set()
