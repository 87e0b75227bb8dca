import numpy as np
import pytest
from harness_kit import proto

from pytest_tvm.core.case import InputSetting
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.values import make_value


def values(graph, name, how="natural", seed=0, opset=18):
    usage = Usage(proto(graph, opset))
    shapes = {key: list(each.dims) for key, each in usage.signature.inputs.items()}
    return make_value(usage, name, shapes, seed, how)


PLAIN = "(float[3] x, uint8[50] u) => (float[3] y) { y = Relu (x) }"


@pytest.mark.parametrize("seed", range(10))
def test_even_a_few_floats_have_both_signs(seed):
    x = values(PLAIN, "x", seed=seed)
    assert x.min() < 0 < x.max()


def test_the_seed_decides_the_values():
    assert values(PLAIN, "x", seed=1).tolist() == values(PLAIN, "x", seed=1).tolist()
    assert values(PLAIN, "x", seed=1).tolist() != values(PLAIN, "x", seed=2).tolist()


@pytest.mark.parametrize(
    ("body", "allowed"),
    [
        ("y = Gather (t, i)", range(5)),
        ("y = Gather <axis = 1> (t, i)", range(3)),
        ("a = Cast <to = 6> (i)  b = Identity (a)  y = Gather (t, b)", range(5)),
        ("a = Add (i, two)  y = Gather (t, a)", range(-2, 3)),
        ("r = Transpose (t)  y = Gather (r, i)", range(3)),
        ("a = Gather (t, i)  y = Gather <axis = 1> (t, i)", range(3)),
    ],
)
def test_an_index_covers_its_table_and_stays_inside(body, allowed):
    graph = f"(float[5,3] t, int64[200] i) => (float y) <int64 two = {{2}}> {{ {body} }}"
    assert set(values(graph, "i").tolist()) == set(allowed)


@pytest.mark.parametrize("kind", ["int32", "float", "uint8"])
def test_a_divisor_is_not_zero(kind):
    graph = f"({kind}[900] a, {kind}[900] b) => ({kind}[900] y) {{ y = Div (a, b) }}"
    assert np.abs(values(graph, "b").astype(float)).min() >= 0.5


def test_a_length_fits_its_sequence():
    graph = """(float[4,90] x, int64[90] n, int64[90] text_lengths) => (float[4,90] y) {
        y = ReverseSequence (x, n) }"""
    assert set(values(graph, "n").tolist()) == {1, 2, 3, 4}
    assert 45 <= values(graph, "text_lengths").min() <= values(graph, "text_lengths").max() <= 90


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("name", "body"),
    [("attention_mask", "y = Identity (attention_mask)"), ("m", "y = Sub (one, m)")],
)
def test_a_mask_has_real_padding(rows, name, body):
    mask = values(f"(int64[{rows},8] {name}) => (int64 y) <int64 one = {{1}}> {{ {body} }}", name)
    assert mask[:, 0].all()
    assert not mask[-1, -1]
    assert (np.diff(mask) <= 0).all()


def test_scatter_indices_do_not_repeat():
    graph = "(float[9] x, int64[9] i, float[9] u) => (float[9] y) { y = ScatterElements (x, i, u) }"
    assert sorted(values(graph, "i")) == list(range(9))


def test_a_range_is_half_open():
    assert set(values(PLAIN, "u", InputSetting(range=(3, 5))).tolist()) == {3, 4}


def test_one_value_fills_the_input():
    assert values(PLAIN, "x", InputSetting(value=2)).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "how", [InputSetting(value=[1, 2]), InputSetting(value=300), InputSetting(range=(-5, 5))]
)
def test_a_setting_that_does_not_fit_names_the_input(how):
    with pytest.raises(InvalidModelError, match='input "u"'):
        values(PLAIN, "u", how)


def test_a_tensor_over_the_limit_is_refused():
    with pytest.raises(InvalidModelError, match="over the limit of 2 GB"):
        values("(float[100000,100000] x) => (float y) { y = Relu (x) }", "x")


@pytest.mark.parametrize("name", ["mask_logits", "masked_image"])
def test_floats_with_mask_in_their_name_may_be_data(name):
    assert values(f"(float[9] {name}) => (float[9] y) {{ y = Relu ({name}) }}", name).min() < 0


def test_a_slice_is_not_empty():
    graph = "(float[20] x, int64[50] a, int64[50] b) => (float y) { y = Slice (x, a, b) }"
    assert 0 <= values(graph, "a").min() <= values(graph, "a").max() < values(graph, "b").min()


def test_boxes_lie_inside_the_image_and_the_batch():
    graph = """(float[2,1,8,9] x, float[50,4] r, int64[50] i) => (float y) {
        y = RoiAlign <spatial_scale = 0.5> (x, r, i) }"""
    boxes = values(graph, "r")
    assert 0 <= boxes.min() < 8 < boxes.max() < 16
    assert (boxes[:, :2] < boxes[:, 2:]).all()
    assert set(values(graph, "i").tolist()) == {0, 1}


MASKED = "r = Range (zero, t, one)  row = Unsqueeze (r, first)  c = Unsqueeze (n, last)"


@pytest.mark.parametrize(
    ("inputs", "body", "name", "steps"),
    [
        ("float[B,T,80] x, int64[B] lengths", "", "lengths", 9),
        ("float[B,4,T] x, int64[B] lengths", "", "lengths", 9),
        ("float[T,B,4] x, float[2,B,4] state, int32[B] x_len", "", "x_len", 9),
        ("float[B,T] x, int64[B,U] text, int64[B] x_lens", "", "x_lens", 9),
        ("float[B,T] x, int64[B,U] text, int64[B] text_lens", "", "text_lens", 6),
        ("float[B,T] x, int64[B] n, int64 t", f"{MASKED}  m = Less (row, c)", "n", 9),
        ("float[T,B,1] x, float[1,1,1] w, int32[B] n", 'h = RNN (x, w, w, "", n)', "n", 9),
    ],
)
def test_the_longest_sequence_fills_its_axis_and_the_others_are_shorter(inputs, body, name, steps):
    constants = "int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] last = {1}"
    usage = Usage(proto(f"({inputs}) => (float[] y) <{constants}> {{ {body}  y = Neg (x) }}"))
    sizes = {"B": 3, "T": 9, "U": 6}
    shapes = {n: [sizes.get(d, d) for d in each.dims] for n, each in usage.signature.inputs.items()}
    longest, *others = make_value(usage, name, shapes, 0, "natural")
    assert longest == steps
    assert all(0 < each < steps for each in others)
