import ml_dtypes
import numpy as np
import pytest
from harness_kit import proto
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pytest_tvm.models.compare import compare, compare_value, name_outputs, round_up

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
shapes = arrays.array_shapes(min_dims=0, min_side=0)
any_floats = arrays.arrays(st.sampled_from([np.float16, np.float32, np.float64]), shapes)
tame_floats = arrays.arrays(
    np.float32, arrays.array_shapes(), elements=st.floats(-512, 512, width=32)
)


def f32(*values):
    return np.array(values, np.float32)


@seeded
@given(any_floats)
def test_an_array_agrees_with_itself_even_with_nan_and_infinity(array):
    assert compare_value("y", array, array.copy(), 0.0) is None


@seeded
@given(tame_floats, st.data())
def test_one_wrong_element_is_found_at_its_index(expected, data):
    place = data.draw(st.integers(0, expected.size - 1))
    actual = expected.copy()
    actual.flat[place] += 1
    difference = compare_value("y", expected, actual)
    assert difference.wrong == 1
    assert difference.worst[0].index == list(np.unravel_index(place, expected.shape))


@seeded
@given(tame_floats, st.floats(1e-3, 10))
def test_the_reported_error_passes_as_a_tolerance(expected, offset):
    actual = expected + np.float32(offset + 0.1)
    error = compare_value("y", expected, actual).error
    assert compare_value("y", expected, actual, error) is None
    assert compare_value("y", expected, actual, error * 0.8)


@seeded
@given(st.floats(1e-30, 1e30))
def test_rounding_up_never_goes_down_and_stays_close(error):
    assert error <= round_up(error) <= error * 1.11


@pytest.mark.parametrize("scale", [1e-20, 1, 255, 1e20])
def test_the_tolerance_scales_with_the_output(scale):
    expected = f32(1, -0.5, 0.02) * np.float32(scale)
    assert compare_value("y", expected, expected + np.float32(1e-5 * scale)) is None
    assert compare_value("y", expected, expected + np.float32(1e-4 * scale)).wrong == 3


@pytest.mark.parametrize("huge", [-1e4, -1e9, np.finfo("f").min, -np.inf])
def test_masked_logits_do_not_hide_an_error(huge):
    difference = compare_value("y", f32(huge, 2, huge, 1), f32(huge, 2, huge, 1.01))
    assert [worst.index for worst in difference.worst] == [[3]]


def test_huge_values_have_a_tolerance_of_their_own():
    assert compare_value("y", f32(-1e9, 1), f32(-1e9 - 64, 1)) is None
    assert compare_value("y", f32(-1e9, 1), f32(-1e8, 1)).wrong == 1


@pytest.mark.parametrize(
    ("dtype", "passes", "fails"),
    [(np.float16, 2e-3, 2e-2), (ml_dtypes.bfloat16, 1e-2, 0.1), (np.float64, 1e-12, 1e-7)],
)
def test_the_tolerance_depends_on_the_dtype(dtype, passes, fails):
    one = np.array([1], dtype)
    assert compare_value("y", one, np.array([1 + passes], dtype)) is None
    assert compare_value("y", one, np.array([1 + fails], dtype))


def test_integers_are_exact_whatever_the_tolerance():
    big = np.array([2**60])
    assert compare_value("y", big, big + 1, 1.0).wrong == 1


@pytest.mark.parametrize(
    ("expected", "actual", "kind"),
    [
        (f32(1, 2), f32(1, 2).reshape(1, 2), "shape"),
        (f32(1, 2), np.array([1.0, 2.0]), "dtype"),
        (f32(1, np.nan), f32(1, 0), "nan"),
        (f32(1, 0), f32(1, np.nan), "nan"),
        (f32(1, np.nan), f32(2, 0), "values"),
        (f32(np.inf), f32(-np.inf), "values"),
        ([f32(1)], [f32(1), f32(1)], "count"),
        ([f32(1)], f32(1), "type"),
        (np.array(3), 4, "values"),
        (np.array([3]), 3, "shape"),
    ],
)
def test_kinds_of_difference(expected, actual, kind):
    assert compare_value("y", expected, actual).kind == kind


def test_a_python_int_from_the_vm_takes_the_expected_dtype():
    assert compare_value("y", np.array(3, np.int32), 3) is None


def test_a_missing_output_is_counted():
    model = proto("(float x) => (float a, float b) { a = Neg (x)  b = Abs (x) }")
    assert name_outputs(model, f32(1)).summary == "1 output, expected 2"


def test_one_output_can_have_its_own_tolerance():
    expected, actual = dict.fromkeys("ab", f32(1)), dict.fromkeys("ab", f32(1.01))
    assert [each.output for each in compare(expected, actual, None, {"a": 0.1})] == ["b"]


@pytest.mark.parametrize(
    ("right", "said"), [(0, "differ, by up to 77"), (7, "differ, error 10 (allowed 0.001)")]
)
def test_an_error_is_relative_unless_only_zeros_are_expected(right, said):
    found = compare_value("y", np.array([0, right], "f"), np.array([0, 77], "f"), 1e-3)
    assert found.summary.endswith(said)
