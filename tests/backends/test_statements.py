import pytest

from pytest_tvm.backends.statements import skeleton_at

CHECK = "def f(k):\n    if is_odd(k):\n        raise ValueError('bad')\n"


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (CHECK, CHECK.replace("def f", "def g").replace("is_odd", "_odd"), True),
        (CHECK, CHECK.replace("'bad'", "f'{k} is odd'"), True),
        (CHECK, CHECK.replace("is_odd(k)", "k < 0"), False),
        (CHECK, CHECK.replace("raise", "pass\n    else:\n        raise"), False),
        ("assert k > 0, 'bad'", "assert k > 0, f'{k} is not positive'", True),
        ("assert k > 0", "assert k < 9", False),
        ("axes = attr['axes']", "axes = attr['pads']", False),
    ],
)
def test_a_skeleton_outlasts_new_names_and_words_only(tmp_path, one, other, is_same):
    skeletons = []
    for name, source in {"one.py": one, "other.py": other}.items():
        (tmp_path / name).write_text(source)
        skeletons.append(skeleton_at(str(tmp_path / name), len(source.splitlines())))
    assert None not in skeletons
    assert (skeletons[0] == skeletons[1]) == is_same
