import json
import tomllib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_tvm.core.errors import UsageError
from pytest_tvm.zoo.globs import glob_matches
from pytest_tvm.zoo.plan import settings_lines
from pytest_tvm.zoo.settings import (
    _EXAMPLES,
    Settings,
    parse_dim,
    parse_shapes,
    parse_target,
    to_settings,
)

quick = settings(max_examples=60, derandomize=True, database=None, deadline=None)
NAMES = st.text("abN_0:/.=-é[]", min_size=1, max_size=8)
SIZES = st.lists(st.integers(0, 2**40), max_size=4)
SPACE = st.sampled_from(["", " ", "\t "])
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.sampled_from(["native", "static", "", "{"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["x", "range", "value", "tolerance"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@quick
@given(NAMES, SIZES.filter(bool), SPACE)
def test_dims_round_trip(name, sizes, space):
    text = f"{space}{name}{space}={space}" + f"{space},{space}".join(map(str, sizes))
    assert parse_dim(text) == (name, sizes)


@quick
@given(
    st.dictionaries(NAMES.filter(lambda name: ":[" not in name), SIZES, min_size=1, max_size=3),
    SPACE,
    st.sampled_from([" ", ",", ", ", "\n"]),
)
def test_shapes_round_trip(shapes, space, between):
    entries = (f"{n}:{space}[{f',{space}'.join(map(str, s))}]" for n, s in shapes.items())
    assert parse_shapes(space + between.join(entries) + space) == shapes


@quick
@given(
    st.fixed_dictionaries(
        {"mcpu": st.sampled_from(["skylake-avx512", "cortex-a53"])},
        optional={
            "mattr": st.lists(st.sampled_from(["+neon", "-avx2"]), min_size=1, max_size=2),
            "num-cores": st.integers(1, 256),
            "fast-math": st.just(True),
        },
    )
)
def test_both_spellings_of_a_target_agree(fields):
    flags = [
        f"-{key}" if v is True else f"-{key}={','.join(v) if isinstance(v, list) else v}"
        for key, v in fields.items()
    ]
    target = {"kind": "llvm", **fields}
    assert parse_target(" ".join(["llvm", *flags])) == parse_target(json.dumps(target)) == target


@pytest.mark.parametrize("parse", [parse_dim, parse_shapes, parse_target])
@quick
@given(text=st.text("a1-=,:[]{}\"'\\ ²", max_size=10))
def test_any_text_is_parsed_or_quoted_in_the_error(parse, text):
    try:
        result = parse(text)
    except ValueError as error:
        result = None
        assert repr(text) in str(error) or "twice" in str(error)  # noqa: PT017
    assert result is None or len(result) > 0 or text.strip().startswith("{")


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (parse_dim, ["N", "N=", "=1", "N=-1", "N=1.5", "N=1 2", "N=1,,2"]),
        (parse_dim, ["N=..8", "N=0...8", "N=0-8", "N=1,4..8", "N=0..2,048", "N=-1..4", "=0..8"]),
        (parse_shapes, ["", "x", "x:[1", "x:[-1]", "x:[?,3]", "x:[1 2]", "x:[1] y", "x:[1] x:[2]"]),
        (parse_target, ["", "{", "llvm skylake", "-mcpu=skylake", "llvm '", "llvm -"]),
    ],
)
def test_near_misses_are_refused(parse, texts):
    for text in texts:
        with pytest.raises(ValueError, match=r"is not|twice"):
            parse(text)


@settings(quick, max_examples=200)
@given(st.sampled_from(Settings.__struct_encode_fields__), VALUES)
def test_any_setting_is_kept_or_refused_by_origin(key, value):
    try:
        outcome = to_settings({key: value}, "here")
    except UsageError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert outcome.startswith("here")
        assert key.rstrip("s") in outcome
    elif key not in ("inputs", "outputs"):
        assert msgspec.to_builtins(outcome)[key] == value


@pytest.mark.lengthy
@quick
@given(NAMES.filter(lambda name: "/" not in name), st.text(max_size=6), SIZES)
def test_suggested_lines_read_back(stem, name, shape):
    lines = settings_lines(f"zoo/{stem}.onnx", {name: shape}, {name: {"range": [0, 9]}})
    [(glob, table)] = tomllib.loads(lines)["models"].items()
    read = to_settings(table, "here")
    assert glob_matches(glob, f"{stem}.onnx")
    assert (read.input_shapes, read.inputs[name].range) == ([{name: shape}], (0, 9))


@pytest.mark.parametrize("key", Settings.__struct_encode_fields__)
def test_the_example_in_each_error_is_valid(key):
    assert to_settings(tomllib.loads(f"{key} = {_EXAMPLES[key]}"), "here") != Settings()
