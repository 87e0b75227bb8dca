"""Which dims `adapt` freezes, at which sizes, and what it says of them."""

import shlex

import numpy as np
import pytest
from chain_kit import dims_in, noise, run_plainly
from harness_kit import ZOOS, case_at, proto
from printed_commands import printed

from pytest_tvm.adapt.sizes import Source, wanted_sizes
from pytest_tvm.cli import main
from pytest_tvm.core.case import ShapeSet, SizeRange

IMAGE = "(float[N,3,H,W] x) => (float[N,3,{0}] y) {{ y = Relu (x) }}"
#: TVM has no GRU, and `unroll` needs the number of steps.
GRU = """(float[T,1,1] x) => (float[{0},1,1,1] y)
    <float[1,3,1] w = {{0.5, -1, 2}}, float[1,3,1] r = {{1, 0.2, -0.5}}> {{
    [memory] y = GRU <hidden_size = 1> (x, w, r) }}"""


def wanted(tmp_path, model, **given):
    case = case_at(tmp_path / "m.onnx", shape_sets=(ShapeSet(**given),))
    return {dim: (each.size, each.source) for dim, each in wanted_sizes(case, model).items()}


def test_whose_word_counts_for_a_size(tmp_path):
    model = proto(IMAGE.format("H,W"))
    guess, declared, stored, user = Source.GUESS, Source.DECLARED, Source.STORED, Source.USER
    assert wanted(tmp_path, model) == {"N": (1, guess), "H": (224, guess), "W": (224, guess)}
    model.metadata_props.add(key="imgsz", value="[480, 640]")
    assert wanted(tmp_path, model) == {"N": (1, guess), "H": (480, declared), "W": (640, declared)}
    model = proto(IMAGE.format("H,30"))
    assert wanted(tmp_path, model)["W"] == (30, declared)
    np.savez(tmp_path / "test_data_0.npz", x=noise(2, 3, 8, 30))
    found = wanted(tmp_path, model, dims={"N": 4}, ranges={"W": SizeRange(40, 50)})
    assert found == {"N": (4, user), "H": (8, stored)}


@pytest.mark.parametrize(
    ("output", "size", "words"), [("T", 2, "was a guess"), ("5", 5, "is declared in the model")]
)
def test_it_says_who_chose_the_size_and_which_node_needs_it(project, capsys, output, size, words):
    project.add("m.onnx", GRU.format(output))
    assert main(["adapt", "zoo/m.onnx", "-o", "out.onnx"]) == 0
    said = capsys.readouterr().out
    assert dims_in("out.onnx") == {"x": [size, 1, 1]}
    assert 'TVM fails in GRU "memory" with "T" symbolic' in said
    assert f'the size of "T" {words}' in said


@pytest.mark.parametrize(("options", "dims"), [([], []), (["--tvm-dim=T=3"], ["--dim", "T=3"])])
def test_a_printed_command_has_only_the_users_sizes(project, options, dims):
    project.add("m.onnx", GRU.format("T"))
    result = project.run("--tvm-shape-modes=static", "--tvm-findings=1", *options)
    assert shlex.split(dict(printed(result))["save that"])[5:] == dims


def test_a_usual_size_that_the_model_refuses_is_given_up(project):
    graph = "(float[batch] x) => (float y) <int64 i = {1}> { y = Gather (x, i) }"
    project.add("m.onnx", graph)
    assert main(["adapt", "zoo/m.onnx", "-o", "out.onnx", "--freeze"]) == 0
    assert dims_in("out.onnx")["x"][0] > 1


@pytest.mark.slow
def test_frozen_dims_are_tried_with_each_rewrite(project):
    path = ZOOS / "blocked" / "repeat_by_loop.onnxtxt"
    assert main(["adapt", str(path), "-o", "out.onnx"]) == 0
    shape = [7 if isinstance(dim, str) else dim for dim in dims_in("out.onnx")["x"]]
    assert run_plainly(path, "out.onnx", [{"x": noise(*shape)}])[0] == [0]
