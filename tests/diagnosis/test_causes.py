import pytest


@pytest.fixture
def cause(lab):
    return lambda *args, **kwargs: lab.locate(*args, **kwargs).diagnosis.cause


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            "(float[3] x) => (float[3] y) <int64 e = {2}> { y = Pow (x, e) }",
            """(float[7,2] pixels) => (float[7,2] out) <int32 k = {3}> {
                a = Relu (pixels)  [power] out = Pow (a, k) }""",
        ),
        (
            """(float[1,1,5] x) => (float[?,?,?] y) {
                y = MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]> (x) }""",
            """(float[2,3,9] sound) => (float[?,?,?] z) { a = Neg (sound)
                b = MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2],
                    ceil_mode = 0> (a)  z = Abs (b) }""",
        ),
    ],
    ids=["import-error", "mismatch"],
)
def test_one_bug_is_one_cause_whatever_the_names_sizes_and_seeds(cause, one, other):
    assert cause(one) == cause(other, seed=5)


def test_a_bug_in_the_signature_is_one_cause_whatever_the_operator(cause):
    graph = "(float[?,?] x) => (float[?,?] y) { y = %s (x) }"
    assert cause(graph % "Relu", shape_mode="dynamic") == cause(graph % "Neg", shape_mode="dynamic")


def test_two_bugs_in_one_operator_stay_two(cause):
    graph = '(float[1,3,5,5] x) => (float[?,?,?,?] y) <float[4] s = {%s}> { y = Resize (x, "", s) }'
    channels_last, fractional = cause(graph % "1, 2, 2, 1"), cause(graph % "1, 1, 1.38, 1.38")
    assert channels_last != fractional
    assert channels_last.startswith("resize-mismatch-")
    assert fractional.startswith("resize-mismatch-")


def test_modes_that_the_bug_does_not_need_are_no_part_of_its_cause(cause):
    graph = """(float[1,3,5,5] x) => (float[?,?,?,?] y)
        <float[4] s = {1, 2, 2, 1}, int64[4] n = {1, 6, 10, 5}> { y = Resize %s }"""
    uses = ['(x, "", s)', '<mode = "linear"> (x, "", s)', '(x, "", "", n)']
    assert len({cause(graph % use) for use in uses}) == 1


def test_scales_from_a_constant_node_give_the_cause_of_an_initializer(cause):
    graph = '(float[1,1,5] x) => (float[?,?,?] y) %s y = Resize (x, "", s) }'
    forms = "<float[3] s = {1, 1, 1.7}> {", "{ s = Constant <value = float[3] {1, 1, 1.7}> ()"
    assert len({cause(graph % form) for form in forms}) == 1
