"""The sizes for which `adapt` vouches."""

import json

import onnx
import pytest
from harness_kit import BATCHED_RELU, ZOOS

from pytest_tvm.cli import main

#: TVM leaves the sum of nothing unwritten.
SUMS_ITS_CACHE = """(float[1,P] past, float[1,S] x) => (float[1,S] y) {
  total = ReduceSum (past)  y = Add (x, total) }"""


def stored_ranges(name):
    entries = {each.key: each.value for each in onnx.load(name).metadata_props}
    return json.loads(entries["pytest-tvm.dims"])


def test_the_end_of_a_table_is_stated_and_stored(project, capsys):
    assert main(["adapt", str(ZOOS / "edges" / "position_table.onnxtxt"), "-o", "out.onnx"]) == 0
    said = capsys.readouterr().out
    assert "symbolic:     S 1..32\n" in said
    assert "refuses S above 32. TVM runs on without an error, and may read out of bounds" in said
    assert stored_ranges("out.onnx") == {"S": "1..32"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("offset_positions", {"B": "1..1031", "S": "1..19"}),
        ("pool_then_upsample", {"H": "2..1031", "W": "2..1031"}),
    ],
)
def test_dims_stay_symbolic_as_far_as_the_original_runs(project, name, ranges):
    assert main(["adapt", str(ZOOS / "edges" / f"{name}.onnxtxt"), "-o", "out.onnx"]) == 0
    assert stored_ranges("out.onnx") == ranges


def test_a_dim_that_fails_only_when_empty_stays_symbolic_with_a_bound(project, capsys):
    project.add("m.onnx", SUMS_ITS_CACHE)
    assert main(["adapt", "zoo/m.onnx", "-o", "out.onnx", "--dim", "S=2..9"]) == 0
    assert "P must be at least 1" in capsys.readouterr().out
    assert stored_ranges("out.onnx") == {"P": "1..1031", "S": "2..9"}


def test_a_range_cannot_be_frozen(project, capsys):
    project.add("m.onnx", BATCHED_RELU)
    assert main(["adapt", "zoo/m.onnx", "-o", "out.onnx", "--dim", "N=1..4", "--freeze"]) == 2
    assert "--freeze needs one size" in capsys.readouterr().err


def test_a_range_is_read_from_each_place(project):
    project.add("m.onnx", BATCHED_RELU)
    ids = ["zoo/m.onnx::opset18-N=0..8-static", "zoo/m.onnx::opset18-dynamic"]
    assert project.ids("--tvm-dim= N = 0 .. 8 ") == project.ids("-o", "tvm_dim=N=0..8") == ids
    (project.zoo / "tvm-zoo.toml").write_text('[models."*"]\ndims = { N = "0..8" }')
    assert project.ids() == ids


@pytest.mark.parametrize(
    ("dims", "advice"),
    [
        (["N=8..0"], "*smaller size first: 0..8*"),
        (["N=1", "N=2..4"], "*either sizes or one range*"),
    ],
)
def test_a_mistyped_range_is_refused(project, dims, advice):
    project.add("m.onnx", BATCHED_RELU)
    result = project.run(*(f"--tvm-dim={each}" for each in dims))
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([advice])
