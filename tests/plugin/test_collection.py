import os
import sys
import tempfile
from xml.etree import ElementTree

import pytest
from harness_kit import BATCHED_RELU, RELU, UNSUPPORTED, proto
from zoo.kit import LFS, ids, pack, refusal, write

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
        (["zoo/b"], [B, B_DYNAMIC]),
        (["zoo/a/", "test_own.py"], [OWN, A]),
        (["."], [OWN, A, B, B_DYNAMIC]),
        (["-o", "testpaths=zoo/a"], [A, B, B_DYNAMIC]),
        (["--ignore=zoo/b"], [OWN, A]),
        (["zoo", "--ignore=zoo/a/m.onnx"], [B, B_DYNAMIC]),
        (["--ignore-glob=*/b"], [OWN, A]),
        (["--ignore-glob=*.onnx"], [OWN]),
        (["--ignore=zoo", "zoo/a/m.onnx"], [A]),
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
    assert ids(project, "--tvm-models=zoo/p.zip", "--ignore=zoo/p.zip/m.onnx") == [n]


def test_new_first_with_ids_that_are_no_paths(project, monkeypatch):
    pack(project.zoo / "p.zip", {"m.onnx": proto(RELU).SerializeToString()})
    (project.zoo / "link.onnx").symlink_to("nowhere")
    assert len(ids(project, "--tvm-models=zoo", "--nf")) == 5
    monkeypatch.chdir(project.pytester.mkdir("other"))
    assert len(ids(project, f"--tvm-models={project.zoo}", "--nf")) == 5


def test_a_cache_folder_that_cannot_be_made_costs_only_the_cache(project):
    (project.path / "file").touch()
    result = project.run("--tvm-cache", "-o", "cache_dir=file/cache", "zoo/a")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["warning: Nothing is cached*cache_dir*"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.slow
def test_folders_whose_names_are_not_utf8(project):
    name = os.fsdecode(b"caf\xe9")
    project.add(f"{name}/known.onnx", UNSUPPORTED)
    project.add(f"{name}/{name}/fine.onnx", RELU)
    write(project.zoo / name / "tvm-zoo.toml", '[models."fine*"]\n[models."*/fine*"]\ndims.M = 1')
    options = ["--tvm-reduce=0", "--tvm-baseline=b.toml", "--tvm-update-baseline", "--tvm-cache"]
    result = project.pytest(
        f"--tvm-models=zoo/{name}", f"--tvm-out={name}", *options, own_process=True
    )
    assert result.ret == 0
    assert project.statuses(name) == {
        "zoo/caf\\udce9/caf\\udce9/fine.onnx::opset18-static": "invalid-model",
        "zoo/caf\\udce9/known.onnx::opset18-static": "unsupported",
    }


def test_too_many_cases_are_refused_before_any_is_planned(project):
    project.add("c.onnx", RELU.replace("2,3", "N,M,K"))
    sizes = ",".join(map(str, range(1, 1001)))
    message = refusal(project, "--tvm-models=zoo", *(f"--tvm-dim={d}={sizes}" for d in "NMK"))
    assert "1,000,000,000 of them for zoo/c.onnx, and the limit is 200,000" in message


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
