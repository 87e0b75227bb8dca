import os
from dataclasses import replace

import numpy as np
import onnx
import pytest
from harness_kit import RELU, case_at, model_text, proto
from zoo.kit import write

from pytest_tvm.core.case import InputSetting, ShapeSet
from pytest_tvm.core.jobs import LoadedFiles
from pytest_tvm.core.result import Status
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.engine import cache
from pytest_tvm.engine.cache import PassCache
from pytest_tvm.models.loading import digest_of
from pytest_tvm.zoo.plan import read_model
from pytest_tvm.zoo.sources import ModelFile


class Bench:
    """One cached pass, whose worker had loaded one library."""

    def __init__(self, folder):
        self.folder = folder
        self.case = case_at(write(folder / "m.onnxtxt", model_text(RELU)))
        self.library = folder / "libtvm.so"
        self.library.write_text("built on Monday")

    def open(self):
        cache._surroundings.cache_clear()
        return PassCache(self.folder / "cache")

    def key(self, case=None):
        case = case or self.case
        return self.open().key(case, digest_of(case.path))

    def store(self):
        store = self.open()
        store.put(self.key(), Verdict(Status.PASSED), {"tvm": "0.27"}, [str(self.library)])
        store.close()
        assert self.hits()

    def hits(self, case=None):
        return self.open().get(self.key(case)) is not None


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    bench.store()
    yield bench
    cache._surroundings.cache_clear()


@pytest.mark.parametrize(
    "change",
    [
        {"convert_to": 21},
        {"shape_mode": "dynamic"},
        {"shape_sets": (ShapeSet({"N": 2}),)},
        {"target": "c"},
        {"pipeline": "fused"},
        {"seed": 1},
        {"tolerance": 1e-9},
        {"output_tolerances": {"y": 0.0}},
        {"inputs": {"x": InputSetting(value=1)}},
        {"feeds": ({"x": np.ones((2, 3), "f")},)},
        {"timeout": 1},
        {"memory": 1},
        {"tune_trials": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_setting_is_an_ingredient(bench, change):
    assert not bench.hits(case_at(bench.case.path, **change))


def test_the_model_is_an_ingredient(bench):
    bench.case.path.write_text(bench.case.path.read_text().replace("Relu", "Tanh"))
    assert not bench.hits()


def test_external_data_is_an_ingredient(bench):
    model = proto(RELU)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(9000, "f"), "w"))
    bench.case = replace(bench.case, path=bench.folder / "big.onnx")
    onnx.save(model, bench.case.path, save_as_external_data=True, location="w.bin")
    bench.store()
    (bench.folder / "w.bin").write_bytes(bytes(36000))
    assert not bench.hits()


def test_stored_data_is_an_ingredient(bench):
    np.savez(bench.folder / "test_data_0.npz", x=np.ones((2, 3), "f"))
    bench.store()
    np.savez(bench.folder / "test_data_0.npz", x=np.zeros((2, 3), "f"))
    assert not bench.hits()


def test_a_rebuilt_library_is_noticed_though_its_size_and_date_are_the_same(bench):
    before = bench.library.stat()
    bench.library.write_text("built on Friday")
    os.utime(bench.library, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not bench.hits()


def test_a_reinstall_of_the_same_files_keeps_the_cache(bench):
    bench.library.unlink()
    bench.library.write_text("built on Monday")
    assert bench.hits()


def test_the_cpu_is_an_ingredient(bench, monkeypatch):
    monkeypatch.setattr(cache, "cpu_description", lambda: "another")
    assert not bench.hits()


@pytest.mark.skipif(os.name != "posix", reason="the compiler is a shell script")
def test_the_cpp_compiler_is_an_ingredient_of_the_c_target(bench, monkeypatch):
    version = write(bench.folder / "version", "13")
    write(bench.folder / "bin/g++", f"#!/bin/sh\nread v < {version}; echo $v").chmod(0o755)
    monkeypatch.setenv("PATH", str(bench.folder / "bin"))
    case = case_at(bench.case.path, target="c")
    before = bench.key(case)
    assert bench.key(case) == before
    version.write_text("14")
    cache._compilers.cache_clear()
    assert bench.key(case) != before
    assert bench.hits()


def test_the_plugin_is_an_ingredient(bench, monkeypatch):
    monkeypatch.setattr(cache, "__file__", str(bench.folder / "engine" / "cache.py"))
    assert not bench.hits()


def test_pointing_at_another_tvm_is_an_ingredient(bench, monkeypatch):
    monkeypatch.setenv("TVM_LIBRARY_PATH", "elsewhere")
    assert not bench.hits()


def test_the_worker_lists_every_library_that_matters(lab):
    files = " ".join(lab.judge.ask(LoadedFiles()))
    for part in (
        "libtvm",
        "onnx_frontend.py",
        "tvm_ffi",
        "onnxruntime_pybind",
        "onnx_cpp2py",
        "numpy",
    ):
        assert part in files


@pytest.mark.parametrize("part", ["passes", "files"])
@pytest.mark.parametrize("kept", [slice(-9), slice(0)])
def test_a_cut_entry_is_a_miss(bench, part, kept):
    [file] = (bench.folder / "cache" / part).iterdir()
    file.write_bytes(file.read_bytes()[kept])
    assert not bench.hits()


def test_a_damaged_entry_is_a_miss_though_it_still_parses(bench):
    [file] = (bench.folder / "cache" / "passes").iterdir()
    file.write_bytes(file.read_bytes().replace(b'"0.27"', b'"0.28"'))
    assert not bench.hits()


def test_the_cache_is_bounded(bench, monkeypatch):
    monkeypatch.setattr(cache, "MAX_PASSES", 2)
    store = bench.open()
    for number in range(5):
        store.put(str(number), Verdict(Status.PASSED), {}, [str(bench.library)])
    store.close()
    assert len(list((bench.folder / "cache" / "passes").iterdir())) == 2


@pytest.fixture
def settled(monkeypatch):
    """Files count as old enough for their stamps to be trusted."""
    monkeypatch.setattr(cache, "_SETTLED_NS", 0)


def remembered(bench):
    model = read_model(ModelFile("m", bench.case.path, ()))
    bench.open().remember(model, model.digest())
    return model


@pytest.mark.parametrize("changed", ["big.onnx", "w.bin"])
def test_a_model_is_recalled_until_one_of_its_files_changes(bench, settled, changed):
    model = proto("(bfloat16[N,3] x) => (bfloat16[N,3] y) { y = Relu (x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(9000, "f"), "w"))
    bench.case = replace(bench.case, path=bench.folder / "big.onnx")
    onnx.save(model, bench.case.path, save_as_external_data=True, location="w.bin")
    read = remembered(bench)
    assert bench.open().recall(read.file) == replace(read, known_digest=digest_of(bench.case.path))
    os.utime(bench.folder / changed, (1, 1))
    assert bench.open().recall(read.file) is None


def test_a_model_that_was_just_written_is_read_again(bench, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_NS", 3600 * 10**9)
    file = remembered(bench).file
    assert bench.open().recall(file) is None


@pytest.mark.lengthy
def test_an_unchanged_rerun_imports_no_onnx_and_starts_no_host(project, settled):
    project.add("relu.onnx", RELU)
    project.run("--tvm-cache")
    first = project.cases()["zoo/relu.onnx::opset18-static"]
    project.pytester.makeconftest(
        """import sys, psutil
def pytest_terminal_summary(terminalreporter):
    slow = {"onnx", "numpy", "ml_dtypes"} & sys.modules.keys()
    terminalreporter.line(f"slow: {sorted(slow)}, hosts: {psutil.Process().children()}")
"""
    )
    result = project.run("--tvm-cache", "-p", "no:hypothesispytest", own_process=True)
    result.stdout.fnmatch_lines(["slow: [[][]], hosts: [[][]]"])
    again = project.cases()[first["id"]]
    assert again | {"seconds": 0} == first | {"seconds": 0, "cached": True}


def test_passes_are_reused_but_never_one_through_the_users_pipeline(project):
    project.add("relu.onnx", RELU)
    project.pytester.makepyfile(
        mine="def run(module):\n    assert open('mode').read() == 'good'\n    return module"
    )

    def outcome(mode):
        write(project.path / "mode", mode)
        pipelines = ["--tvm-pipeline=default", "--tvm-pipeline=mine:run"]
        known = ["--tvm-baseline=b.toml"] if mode == "bad" else []
        project.run("--tvm-cache", "--tvm-reduce=0", "--tvm-findings=1", *pipelines, *known)
        return [(case["status"], case["cached"]) for case in project.cases().values()]

    write(
        project.path / "b.toml",
        'format = 1\n[cases."zoo/relu.onnx::opset18-static-mine.run"]\n'
        '"0.27".status = "compile-error"\n',
    )
    assert outcome("good") == [("passed", False), ("passed", False)]
    assert outcome("bad") == [("passed", True), ("compile-error", False)]
