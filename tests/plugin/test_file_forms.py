"""Zoos as people keep them, through real TVM. One run holds many, because starting is dear."""

import os
import re
import subprocess
import sysconfig

import numpy as np
import pytest
from harness_kit import BATCHED_RELU, RELU, model_text, proto
from onnx import helper, numpy_helper
from zoo.kit import HTML, LFS, matmul, pack, save_external, write


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def add_good_forms(zoo, store):
    for place in ("initializer", "constant", "subgraph"):
        save_external(matmul(place=place), zoo / place / "m.onnx")
    for link in (os.symlink, os.link):
        real = save_external(matmul(), store / link.__name__ / "m.onnx").parent
        (zoo / real.name).mkdir()
        for file in real.iterdir():
            link(file, zoo / real.name / file.name)
    files = {f"net/{file.name}": file.read_bytes() for file in real.iterdir()}
    pack(zoo / "p.tar.gz", {**files, "net/._m.onnx": b"litter"})
    pack(zoo / "P.ZIP", files)
    listed = matmul()
    listed.ir_version = 3
    listed.graph.input.append(helper.make_tensor_value_info("w", 1, [300, 200]))
    write(zoo / "it's [é] 模型/LISTED.ONNX", listed)
    write(zoo / "bom.ONNXTXT", model_text(RELU).replace("\n", "\r\n").encode("utf-8-sig"))
    write(zoo / "utf16.onnxtxt", model_text(RELU).encode("utf-16"))
    write(zoo / "._bom.onnx", b"litter")
    (zoo / "loop").symlink_to(".")
    folders = "initializer constant subgraph symlink link p.tar.gz/net P.ZIP/net".split()
    names = ["it's [é] 模型/LISTED.ONNX", "bom.ONNXTXT", "utf16.onnxtxt"]
    return names + [f"{folder}/m.onnx" for folder in folders]


def add_stored_forms(zoo):
    for name in ("pb", "npz", "stats"):
        write(zoo / name / "m.onnx", proto(BATCHED_RELU))
    x = np.linspace(-1, 1, 33, dtype=np.float32).reshape(11, 3)
    write(zoo / "pb/test_data_set_0/input_0.pb", numpy_helper.from_array(x))
    write(zoo / "pb/test_data_set_0/output_0.pb", numpy_helper.from_array(x.clip(0)))
    np.savez(zoo / "npz/test_data_0.npz", inputs=[x[:9]], outputs=[x[:9].clip(0)])
    write(zoo / "stats/turnkey_stats.yaml", "onnx_input_dimensions:\n  x: [13, 3]")
    return {"pb/m.onnx": [11, 3], "npz/m.onnx": [9, 3], "stats/m.onnx": [13, 3]}


def add_broken_forms(zoo):
    write(zoo / "pointer.onnx", LFS)
    write(zoo / "page.onnx", HTML)
    write(zoo / "empty.onnx", b"")
    write(zoo / "cut.onnx", matmul().SerializeToString()[:-5000])
    pack(zoo / "climbs.zip", {"../m.onnx": b""})
    save_external(matmul(), zoo / "bare.onnx", "bare.data")
    (zoo / "bare.data").unlink()
    write(zoo / "vast.onnx", proto(RELU.replace("2,3", "100000,100000")))
    write(zoo / "bad-data/m.onnx", proto(RELU))
    write(zoo / "bad-data/test_data_set_0/input_0.pb", LFS)
    return {
        "pointer.onnx": "git lfs pull",
        "page.onnx": "HTML page",
        "empty.onnx": "is empty",
        "cut.onnx": "truncated",
        "climbs.zip": "leaves its folder",
        "bare.onnx": '"bare.data" is missing',
        "vast.onnx": "over the limit of 2 GB",
        "bad-data/m.onnx": "test_data_set_0 is unusable",
    }


@pytest.mark.lengthy
def test_every_form_in_one_read_only_zoo(project):
    zoo = project.zoo
    good = add_good_forms(zoo, project.path / "store")
    stored, broken = add_stored_forms(zoo), add_broken_forms(zoo)
    before = snapshot(zoo)
    for path in before:
        path.chmod(0o555)
    try:
        result = project.run("--tvm-shape-modes=static")
    finally:
        for path in before:
            path.chmod(0o755)

    cases = {case["model"].removeprefix("zoo/"): case for case in project.cases().values()}
    assert {name: case["status"] for name, case in cases.items()} == {
        **dict.fromkeys([*good, *stored], "passed"),
        **dict.fromkeys(broken, "invalid-model"),
    }
    result.assert_outcomes(passed=len(good) + len(stored), errors=len(broken))
    assert {name: cases[name]["shapes"]["x"] for name in stored} == stored
    for name, cause in broken.items():
        assert cause in cases[name]["message"]
    assert snapshot(zoo) == before


@pytest.mark.slow
def test_the_rerun_command_works_when_pasted(project, monkeypatch):
    source = 'it\'s "a" $zoo [1] é\u00a0\u3000.zip'
    bare = save_external(matmul(), project.path / "bare.onnx").read_bytes()
    good = proto(BATCHED_RELU).SerializeToString()
    pack(project.zoo / source, {"m (2) [b];`x`.onnx": bare, "good.onnx": good})
    project.pytester.makeini("[pytest]")
    monkeypatch.chdir(project.zoo)
    options = ["--tvm-input-shapes=x:[5, 3]", '--tvm-target={"kind": "llvm"}', "--tvm-seed=4"]
    first = project.pytest(f"--tvm-models={source}", *options)
    first.assert_outcomes(passed=2, errors=1)
    [failed] = [c for c in project.cases("zoo/tvm-results").values() if c["status"] != "passed"]

    command = re.search(r"rerun:? +(pytest .*)", first.stdout.str())[1]
    assert "--tvm-seed=4" in command
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    assert subprocess.run(command, shell=True, capture_output=True).returncode == 1
    assert len(project.cases("zoo/tvm-results")) == 3
    [again] = project.cases("zoo/tvm-results/rerun").values()
    for key in ("id", "message", "rerun"):
        assert again[key] == failed[key]
