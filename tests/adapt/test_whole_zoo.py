"""`pytest-tvm adapt ZOO -o FOLDER`."""

import re
import shutil
from pathlib import Path

import onnx
import pytest
from harness_kit import BATCHED_RELU, IMPORT_ERROR, RELU

from pytest_tvm.adapt.placing import make_room, placed
from pytest_tvm.adapt.stamp import add_stamp
from pytest_tvm.adapt.tasks import find_tasks
from pytest_tvm.adapt.whole_zoo import means_folder
from pytest_tvm.cli import main
from pytest_tvm.core.errors import UsageError

BLOCKED = "(float[2,2] x) => (float y) { y = Det (x) }"


def rows_in(table):
    return {cells[0]: cells[1:] for line in table.splitlines() if (cells := re.split("  +", line))}


def outputs(project, *sources, folder="out"):
    tasks = find_tasks(sources, [], project.path / ".unpacked", print)
    return {task.name: out.as_posix() for task, out in placed(tasks, Path(folder))}


def test_each_model_gets_a_row_and_those_that_run_a_file(project, capsys):
    project.add("[red]det.onnx", BLOCKED)
    (project.zoo / "broken.onnx").write_bytes(b"\x08")
    project.add("later.onnx", RELU)
    project.add("mine.onnx", RELU)
    project.add("sub/relu.onnxtxt", BATCHED_RELU)
    settings = (
        '[models."sub/*"]\ndims = { N = "2..5" }\n[models."later.onnx"]\nskip = "not needed yet"'
    )
    (project.zoo / "tvm-zoo.toml").write_text(settings)
    Path("out").mkdir()
    Path("out/mine.onnx").write_text("the user's")
    assert main(["adapt", "zoo", "-o", "out"]) == 1
    said = capsys.readouterr()
    rows = rows_in(said.out)
    assert rows["[red]det.onnx"] == ["blocked by Det (unsupported)"]
    assert rows["broken.onnx"][0].startswith("blocked: The file is truncated")
    assert rows["later.onnx"] == ["skipped: not needed yet"]
    assert "exists, and is not as adapt wrote it" in rows["mine.onnx"][0]
    *cells, time = rows["sub/relu.onnxtxt"]
    assert cells == ["runs as it is", "N 2..5", "0"]
    assert re.match(r"[\d.,]+×", time)
    assert said.out.endswith("5 models: 1 unchanged, 3 blocked, 1 skipped.\n")
    assert "[5/5] sub/relu.onnxtxt" in said.err
    assert sorted(each.name for each in Path("out").rglob("*")) == ["mine.onnx", "relu.onnx", "sub"]
    assert Path("out/mine.onnx").read_text() == "the user's"


@pytest.mark.slow
def test_an_archive_is_adapted_and_adapted_again(project, capsys):
    project.add("pow.onnx", IMPORT_ERROR)
    project.add("tanh.onnx", "(float[64] x) => (float[64] y) { y = Tanh (x) }")
    shutil.make_archive("models", "zip", project.zoo)
    for _ in range(2):
        assert main(["adapt", "models.zip", "-o", "new/out"]) == 0
    rows = rows_in(capsys.readouterr().out)
    assert rows["pow.onnx"][:2] == ["runs after equivalents.Pow", "fixed"]
    assert 0 < float(rows["tanh.onnx"][2]) < 1e-5
    assert "Cast" in [node.op_type for node in onnx.load("new/out/pow.onnx").graph.node]


def test_a_bug_of_ours_costs_only_its_model(project, capsys, monkeypatch):
    project.add("a.onnx", RELU)
    project.add("b.onnx", RELU)
    monkeypatch.setattr("pytest_tvm.adapt.whole_zoo.adapt_model", lambda *_, **__: {}["oops"])
    assert main(["adapt", "zoo", "-o", "out"]) == 2
    said = capsys.readouterr()
    assert said.out.count("blocked: This is a bug in pytest-tvm") == said.err.count("KeyError") == 2


def test_no_two_models_share_an_output(project):
    for name in ("m.onnx", "m.onnxtxt", "n.onnxtxt", "n.onnx/o.onnx", "a/p.onnx", "b/p.onnx"):
        project.add(name, RELU)
    names = outputs(project, "zoo")
    assert len(set(names.values())) == 6
    assert re.fullmatch(r"out/n-\w{8}\.onnx", names["zoo/n.onnxtxt"])
    both = {"zoo/a/p.onnx": "out/a/p.onnx", "zoo/b/p.onnx": "out/b/p.onnx"}
    assert outputs(project, "zoo/a", "zoo/b/p.onnx") == both
    assert outputs(project, "zoo/m.onnxtxt") == {"zoo/m.onnxtxt": "out/m.onnx"}


@pytest.mark.parametrize("folder", ["zoo", "zoo/sub"])
def test_no_model_of_the_zoo_is_replaced_even_by_force(project, capsys, folder):
    project.add("m.onnx", RELU)
    project.add("sub/m.onnx", RELU)
    assert main(["adapt", "zoo", "-o", folder, "--force"]) == 2
    assert "is never overwritten" in capsys.readouterr().err


def test_earlier_outputs_inside_the_zoo_are_no_models(project):
    project.add("m.onnx", RELU)
    add_stamp(project.add("out/m.onnx", RELU), "zoo/m.onnx", {})
    assert outputs(project, "zoo", folder="zoo/out") == {"zoo/m.onnx": "zoo/out/m.onnx"}


def test_nothing_is_written_through_a_linked_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "sub").symlink_to(tmp_path)
    with pytest.raises(UsageError, match="is a link"):
        make_room(tmp_path / "out" / "sub" / "m.onnx", tmp_path / "out")


@pytest.mark.parametrize(
    ("out", "source", "is_folder"),
    [
        ("out", "m.onnx", True),
        ("v1.2/", "m.onnx", True),
        ("v1.2", "zoo", True),
        ("out.bin", "m.onnx", False),
        ("out.onnx", "zoo", False),
    ],
)
def test_a_folder_is_told_from_a_file(out, source, is_folder):
    assert means_folder(out, [source]) is is_folder
