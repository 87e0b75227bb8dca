import tempfile
from xml.etree import ElementTree

import pytest
from harness_kit import BATCHED_RELU, RELU, proto
from zoo.kit import LFS, ids, pack, write

A, B = "zoo/a/m.onnx::opset18-static", "zoo/b/m.onnx::opset18-static"
B_DYNAMIC = "zoo/b/m.onnx::opset18-dynamic"
OWN = "test_own.py::test_own"


@pytest.fixture(autouse=True)
def models(project):
    project.add("a/m.onnx", RELU)
    project.add("b/m.onnx", BATCHED_RELU)


@pytest.mark.parametrize("source", ["zoo", "./zoo/", "zoo/a/..", "{}/zoo", "~/zoo", "."])
def test_ids_do_not_depend_on_the_spelling(project, source):
    assert ids(project, f"--tvm-models={source.format(project.path)}") == [A, B, B_DYNAMIC]


def test_ids_do_not_depend_on_the_folder(project, monkeypatch):
    project.pytester.makeini("[pytest]")
    monkeypatch.chdir(project.zoo / "a")
    assert ids(project, "--tvm-models=..") == [A, B, B_DYNAMIC]
    assert ids(project, "--tvm-models=m.onnx") == [A]
    assert ids(project, "--tvm-models=..", B) == [B]
    assert ids(project, "--tvm-models=..", "m.onnx") == [A]


def test_a_zoo_outside_the_project_has_the_same_ids_wherever_it_lies(project, monkeypatch):
    monkeypatch.chdir(project.pytester.mkdir("other"))
    assert ids(project, f"--tvm-models={project.zoo}") == [A, B, B_DYNAMIC]
    assert ids(project, "--tvm-models", str(project.zoo)) == [A, B, B_DYNAMIC]


@pytest.mark.parametrize(
    ("args", "chosen"),
    [
        ([], [OWN, A, B, B_DYNAMIC]),
        (["-m", "tvm"], [A, B, B_DYNAMIC]),
        (["-m", "not tvm"], [OWN]),
        (["-k", "b/m.onnx and not dynamic"], [B]),
        (["--deselect", "zoo/b"], [OWN, A]),
        (["zoo/b/m.onnx"], [B, B_DYNAMIC]),
        ([B_DYNAMIC, "test_own.py"], [OWN, B_DYNAMIC]),
    ],
)
def test_selection(project, args, chosen):
    project.pytester.makepyfile(test_own="def test_own(): pass")
    assert ids(project, "--tvm-models=zoo", *args) == chosen


def test_selection_inside_an_archive(project):
    pack(
        project.zoo / "p.zip", dict.fromkeys(["m.onnx", "n.onnx"], proto(RELU).SerializeToString())
    )
    m, n = "zoo/p.zip/m.onnx::opset18-static", "zoo/p.zip/n.onnx::opset18-static"
    assert ids(project, "--tvm-models=zoo", "zoo/p.zip") == [m, n]
    assert ids(project, "--tvm-models=zoo", n) == [n]


def test_collect_only_leaves_nothing_behind(project, monkeypatch):
    pack(project.zoo / "p.tar.gz", {"m.onnx": proto(RELU).SerializeToString()})
    monkeypatch.setattr(tempfile, "tempdir", str(project.pytester.mkdir("temp")))
    before = set(project.path.rglob("*"))
    assert len(ids(project, "--tvm-models=zoo", "-p", "no:cacheprovider")) == 4
    assert set(project.path.rglob("*")) == before


def test_stop_at_the_first_error_then_run_it_again(project):
    broken = write(project.zoo / "a/n [1].onnx", LFS)
    write(project.zoo / "c.onnx", LFS)
    project.run("-x", "--junitxml=junit.xml").assert_outcomes(passed=1, errors=1)
    passed, failed = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    assert (passed.get("classname"), passed.get("name")) == ("zoo.a.m.onnx", "opset18-static")
    assert "git lfs pull" in failed.find("error").text
    properties = {each.get("name"): each.get("value") for each in failed.iter("property")}
    assert properties["tvm_status"] == "invalid-model"

    assert ids(project, "--tvm-models=zoo", "--lf") == ["zoo/a/n [1].onnx::model"]
    write(broken, proto(RELU))
    assert "zoo/a/n [1].onnx::opset18-static" in ids(project, "--tvm-models=zoo", "--lf")
