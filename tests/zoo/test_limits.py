"""Large inputs cost work in proportion, or are refused at once."""

import pytest
from harness_kit import RELU, model_text, proto
from hypothesis import given, settings
from hypothesis import strategies as st
from zoo.kit import found, write

from pytest_tvm.zoo import globs

PARTS = ["a", "B", "ß", "/", "*", "**/", "?", "[ab]", "[", "]", ".onnx"]


def nested_text(depth):
    node = "y = Neg (x)"
    for _ in range(depth):
        branch = "b () => (float[1] y) {{ {} }}".format
        node = f"y = If <then_branch = {branch(node)}, else_branch = {branch('y = Abs (x)')}> (c)"
    return model_text(f"(bool c, float[1] x) => (float[1] y) {{ {node} }}")


def nested_model(depth):
    model = proto(RELU)
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.name = "innermost"
    return model


def test_deep_subgraphs_are_named_as_such(tmp_path):
    for depth in (30, 40, 3000):
        write(tmp_path / f"zoo/{depth}.onnxtxt", nested_text(depth))
    for depth in (30, 40):
        write(tmp_path / f"zoo/{depth}.onnx", nested_model(depth))
    write(tmp_path / "zoo/30-braces.onnxtxt", "# " + "{" * 50 + "\n" + model_text(RELU))
    for label, case in found(tmp_path).items():
        if label.startswith(("zoo/30.", "zoo/30-")):
            assert case.settled is None
        else:
            assert "nest more than 30 deep" in case.settled[1]


def test_a_huge_text_is_refused_unread(tmp_path):
    with write(tmp_path / "zoo/m.onnxtxt", model_text(RELU)).open("ab") as file:
        file.truncate(201 * 10**6)
    assert "limit of 200 MB" in found(tmp_path)["zoo/m.onnxtxt"].settled[1]


@pytest.mark.parametrize("form", ["net/m{}.onnx", "**/m{}.*", "net/m{}.on[n]x"])
def test_a_table_for_each_model_is_not_tried_on_every_model(monkeypatch, form):
    tried, matches = [], globs.glob_matches
    monkeypatch.setattr(globs, "glob_matches", lambda *pair: tried.append(1) or matches(*pair))
    index = globs.GlobIndex([form.format(n) for n in range(300)])
    assert [index.matching(f"net/m{n}.onnx") for n in range(300)] == [[n] for n in range(300)]
    assert len(tried) < 900


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(PARTS), max_size=4).map("".join), max_size=5),
    st.lists(st.sampled_from(["A", "b", "ß", "/", "[", "]", ".onnx"]), max_size=5).map("".join),
)
def test_the_index_misses_no_glob(keys, path):
    expected = [number for number, key in enumerate(keys) if globs.glob_matches(key, path)]
    assert globs.GlobIndex(keys).matching(path) == expected
