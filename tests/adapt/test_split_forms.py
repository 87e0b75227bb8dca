"""Graphs of odd forms, each split and then run by a script of its own."""

import pytest
from chain_kit import dims_in, noise, run_plainly
from harness_kit import model_text

from pytest_tvm.cli import main

pytestmark = pytest.mark.slow
#: Each graph's outputs and nodes. Its input is x, and it has these constants.
CONSTANTS = "float[2,2] w = {1, -2, 3, 0.5}, int64[2] axes = {1, 2}, float zero = {0}"
HEAVY = "a = MatMul (x, w)  b = MatMul (a, w)"
GRAPHS = {
    "an input is an output": ("float[N] y, float[N,2,2] x", f"{HEAVY}  y = Det (b)"),
    "a weight is an output": ("float[N] y, float[2,2] w", f"{HEAVY}  y = Det (b)"),
    "a size is an output": ("float[N] y, int64[3] s", f"{HEAVY}  s = Shape (b)  y = Det (b)"),
    "the first part has an output": (
        "float[N] d, float[N,2,2] y, int64[1] s",
        f"""d = Det (x)  s = Shape (d)  m = ReduceMax <keepdims = 0> (d)  {HEAVY}
        c = Mul (b, m)  y = MatMul (c, w)""",
    ),
    "unnamed dims meet": (
        "float[?,2,2] y",
        "d = Det (x)  u = Unsqueeze (d, axes)  c = Mul (x, u)  a = MatMul (c, w) y = MatMul (a, w)",
    ),
    "a constant is blocked": (
        "float[N,2,2] y",
        f"n = RandomNormal <shape = [2, 2]> ()  {HEAVY}  c = Add (b, n)  y = MatMul (c, w)",
    ),
    "a branch is blocked": (
        "float[N] y",
        f"""{HEAVY}  m = ReduceSum <keepdims = 0> (a)  is = Greater (m, zero)
        y = If <then_branch = t () => (float[N] d) {{ d = Det (b) }}, else_branch =
        e () => (float[N] s) {{ s = ReduceSum <keepdims = 0> (a, axes) }}> (is)""",
    ),
    "a sequence would cross": (
        "float[M] y",
        f"""{HEAVY}  both = SequenceConstruct (a, b)  r = RandomUniformLike (b)
        more = SequenceInsert (both, r)  all = ConcatFromSequence <axis = 0> (more)
        y = Det (all)""",
    ),
    "a string would cross": (
        "float[N] y",
        f"""{HEAVY}  i = Cast <to = 7> (x)  s = Cast <to = 8> (i)  f = Cast <to = 1> (s)
        c = Add (b, f)  y = Det (c)""",
    ),
    "the part needs a rewrite": ("float[N] y", f"{HEAVY}  c = Celu (b)  y = Det (c)"),
    "a function is blocked": ("float[N] y", f"{HEAVY}  y = own.Volume (b)"),
}
FUNCTION = """
<domain: "own", opset_import: ["" : 18]> Volume (m) => (v) { d = Det (m)  v = Abs (d) }"""


def write_model(project, name):
    (outputs, nodes), batch = GRAPHS[name], "?" if "unnamed" in name else "N"
    text = model_text(f"(float[{batch},2,2] x) => ({outputs}) <{CONSTANTS}> {{ {nodes} }}")
    if "own." in nodes:
        text = text.replace('["" : 18]', '["" : 18, "own" : 1]') + FUNCTION
    (project.zoo / "m.onnxtxt").write_text(text, "utf-8")


@pytest.mark.parametrize("name", GRAPHS)
def test_the_chain_is_the_original(project, capsys, name):
    write_model(project, name)
    assert main(["adapt", "zoo/m.onnxtxt", "-o", "out.onnx", "--split"]) == 0
    assert "frozen" not in capsys.readouterr().out
    feeds = [{"x": sign * noise(rows, 2, 2)} for rows in (1, 37) for sign in (1, -1)]
    errors, share = run_plainly("zoo/m.onnxtxt", "out.onnx", feeds)
    assert (max(errors) < 1e-4, share) == (True, 1)


def test_without_a_device_the_parts_are_only_compiled(project, capsys):
    write_model(project, "the first part has an output")
    assert main(["adapt", "zoo/m.onnxtxt", "-o", "out.onnx", "--split", "--device=none"]) == 0
    said = capsys.readouterr().out
    assert ("not run:" in said, "verified" in said) == (True, False)


def test_a_range_keeps_a_dim_symbolic_at_the_price_of_a_split(project):
    graph = """(float[T,1,1] x) => (float[T,1,1,1] y)
        <float[1,3,1] w = {0.5, -1, 2}, float[1,3,1] r = {1, 0.2, -0.5}> {
        a = Sin (x)  y = GRU <hidden_size = 1> (a, w, r) }"""
    project.add("m.onnx", graph)
    assert main(["adapt", "zoo/m.onnx", "-o", "out.onnx", "--split", "--dim=T=1..9"]) == 0
    assert dims_in("out.onnx") == {"x": ["T", 1, 1]}


@pytest.mark.parametrize(("layer", "steps"), [("Sin (x)", 2), ("MatMul (x, big)", "T")])
def test_a_part_is_frozen_only_if_that_wins_much_work(project, layer, steps):
    graph = f"""(float[T,1,1] x) => (float[T,1] y)
        <float[1,3,1] w = {{0.5, -1, 2}}, float[1,3,1] r = {{1, 0.2, -0.5}},
        int64[2] wide = {{1, 99}}> {{
        big = ConstantOfShape <value = float[1] {{2}}> (wide)  m = {layer}
        a = ReduceMax <axes = [2]> (m)  h = GRU <hidden_size = 1> (a, w, r)  y = Det (h) }}"""
    project.add("m.onnx", graph, 17)
    assert main(["adapt", "zoo/m.onnx", "-o", "out.onnx", "--split"]) == 0
    assert dims_in("out.onnx") == {"x": [steps, 1, 1]}


@pytest.mark.parametrize(
    ("outputs", "status", "words"),
    [
        ("float[1,1] sum", 0, "but the outputs differ"),
        ("float same", 0, "turn its rounding into other outputs"),
        ("float chaos", 1, "the parts together differ"),
    ],
)
def test_rounding_in_tvms_part_is_accepted_while_it_stays_small(
    project, capsys, outputs, status, words
):
    graph = f"""(float[1,4000000] x, float[2,2] m) => ({outputs}, float d) {{
        a = Abs (x)  sum = ReduceSum (a)  d = Det (m)  same = Det (sum)  chaos = Sin (same) }}"""
    project.add("m.onnx", graph)
    assert main(["adapt", "zoo/m.onnx", "-o", "out.onnx", "--split"]) == status
    assert words in capsys.readouterr().out
