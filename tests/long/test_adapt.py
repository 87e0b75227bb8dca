"""`pytest-tvm adapt` on the exports and on real models, checked by a script of its own."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from chain_kit import dims_in, noise, run_plainly
from harness_kit import ZOOS, proto
from long.real_models import fetch

from pytest_tvm.cli import main

HERE = Path(__file__).parent
EXPORTS = {path.stem: path for path in sorted((ZOOS / "exports").rglob("*.onnx"))}
#: Its second output is a list of dicts, which TVM has no type for.
BLOCKED = "sklearn_forest"
DECODERS = [name for name, path in EXPORTS.items() if path.parent.name == "llm"]
FROZEN = {"lstm_kws_ts": {"frames"}}


def adapt_and_check(path, folder, frozen=frozenset()):
    out, began = folder / "adapted.onnx", time.monotonic()
    assert main(["adapt", str(path), "-o", str(out)]) == 0
    seconds = time.monotonic() - began
    command = [sys.executable, HERE / "plain_adapted.py", path, out]
    checked = json.loads(subprocess.check_output(command).splitlines()[-1])
    print(f"{path.stem}: {seconds:.0f} s, {checked}")
    inputs = onnx.load(path, load_external_data=False).graph.input
    dims = {dim.dim_param for each in inputs for dim in each.type.tensor_type.shape.dim}
    assert set(checked["symbolic"]) == dims - {""} - frozen
    # One rounding flip of a quantized value, or float16's own precision.
    assert checked["error"] < (
        0.05 if "int8" in path.stem else 5e-3 if "fp16" in path.stem else 1e-4
    )


@pytest.mark.parametrize("name", sorted(EXPORTS.keys() - {BLOCKED}))
def test_exports_run_with_their_dims_symbolic(tmp_path, name):
    adapt_and_check(EXPORTS[name], tmp_path, FROZEN.get(name, set()))


def test_exports_that_cannot_run_leave_no_file(tmp_path, capsys):
    assert main(["adapt", str(EXPORTS[BLOCKED]), "-o", str(tmp_path / "out.onnx")]) == 1
    assert "ZipMap" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_the_forest_runs_split_before_its_maps(tmp_path, capsys):
    path, out = EXPORTS[BLOCKED], tmp_path / "out.onnx"
    assert main(["adapt", str(path), "-o", str(out), "--split"]) == 0
    assert "TVM gets 100% of the work, and onnxruntime runs ZipMap" in capsys.readouterr().out
    width = dims_in(path)["X"][1]
    errors, _ = run_plainly(path, out, [{"X": 3 * noise(rows, width)} for rows in (1, 300)])
    assert max(errors) < 1e-5


def speech_inputs(name, length):
    ids = np.random.default_rng(length).integers(1, 100, (1, length))
    if name == "kokoro":
        return {"input_ids": ids, "style": noise(1, 256) / 10, "speed": np.float32([1.1])}
    scales = np.float32([0.667, 1, 0.8])
    return {"input": ids, "input_lengths": np.array([length]), "scales": scales}


@pytest.mark.parametrize("name", ["piper", "kokoro"])
def test_speech_models_run_split_with_most_of_their_work_in_tvm(tmp_path, name):
    path, out = fetch(name), tmp_path / "out.onnx"
    assert main(["adapt", str(path), "-o", str(out), "--split"]) == 0
    errors, share = run_plainly(path, out, [speech_inputs(name, length) for length in (4, 19)])
    print(f"{name}: errors {errors}, share {share}")
    assert (max(errors) < 1e-3, share > 0.5) == (True, True)


def test_an_image_model_is_frozen_at_a_usual_size_and_says_that_it_guessed(tmp_path, capsys):
    assert main(["adapt", str(fetch("dinov2")), "-o", str(tmp_path / "out.onnx")]) == 0
    assert dims_in(tmp_path / "out.onnx")["pixel_values"][2:] == [224, 224]
    assert "was a guess" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["distilgpt2_dynamo", "distilbert", "whisper_decoder"])
def test_real_models_keep_their_sequence_and_cache_lengths(tmp_path, name):
    adapt_and_check(fetch(name), tmp_path)


@pytest.mark.parametrize("name", [*DECODERS, "smollm2", "distilgpt2_cached"])
def test_decoders_generate_from_an_empty_cache(tmp_path, name):
    path, out = EXPORTS.get(name) or fetch(name), tmp_path / "adapted.onnx"
    assert main(["adapt", str(path), "-o", str(out)]) == 0
    command = [sys.executable, HERE / "plain_generate.py", path, out]
    printed = subprocess.check_output(command, env=os.environ | {"MALLOC_PERTURB_": "1"})
    found = json.loads(printed.splitlines()[-1])
    assert found["tvm"] == found["onnxruntime"]
    assert [len(row) for row in found["tvm"]] == [16] * 3
    assert max(found["errors"]) < 1e-4


@pytest.mark.parametrize("name", ["silero5", "silero6"])
def test_the_voice_detector_follows_a_stream_at_each_rate(tmp_path, lab, name):
    """The first has an LSTM among nested branches. The second has its cell written out."""
    path, out = fetch(name), tmp_path / "adapted.onnx"
    assert lab.check(path).finding
    assert main(["adapt", str(path), "-o", str(out)]) == 0
    printed = subprocess.check_output([sys.executable, HERE / "plain_stream.py", path, out])
    found = json.loads(printed.splitlines()[-1])
    print(f"{name}: {found}")
    assert list(found) == ["8000", "16000"]
    for each in found.values():
        assert max(each["probability"], each["state"]) < 1e-4
        assert each["swing"] > 0.1


def test_a_rewrite_that_reads_stale_memory_on_an_empty_cache_is_refused_each_time(tmp_path):
    """`fold` once wrote a size as a bare sum of ones, and TVM leaves an empty sum unwritten."""
    source = shutil.copytree(HERE.parents[1] / "src", tmp_path / "src")
    writer = source / "pytest_tvm" / "rewrites" / "fold" / "writer.py"
    text, guarded = writer.read_text("utf-8"), 'self.op("Concat", [0], self._ones(dim), axis=0)'
    assert text.count(guarded) == 1
    writer.write_text(text.replace(guarded, "self._ones(dim)"), "utf-8")
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    zoo.mkdir()
    for seed in range(20):
        shutil.copy(ZOOS / "edges" / "causal_mask_empty_past.onnxtxt", zoo / f"{seed}.onnxtxt")
    settings = (f'[models."{seed}.onnxtxt"]\nseed = {seed}\n' for seed in range(20))
    (zoo / "tvm-zoo.toml").write_text("".join(settings), "utf-8")
    command = [Path(sys.executable).with_name("pytest-tvm"), "adapt", zoo, "-o", out]
    environment = os.environ | {"PYTHONPATH": str(source)}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (run.returncode, list(out.iterdir())) == (1, []), run.stdout
    assert run.stderr.count("a rewrite is wrong on an empty cache") == 20


def test_weights_over_two_gigabytes(tmp_path):
    rows, width = 2**16, 4200
    model = proto(
        """(int64[batch] ids) => (float[batch,4200] y) <int64 two = {2}> {
        a = Gather (first, ids)  b = Gather (second, ids)  s = Add (a, b)  y = Pow (s, two) }"""
    )
    block = np.random.default_rng(0).standard_normal((rows // 16, width), np.float32).tobytes()
    for name in ("first", "second"):
        with (tmp_path / name).open("wb") as file:
            file.writelines([block] * 16)
        tensor = model.graph.initializer.add(name=name, dims=[rows, width], data_type=1)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
    (tmp_path / "huge.onnx").write_bytes(model.SerializeToString())
    adapt_and_check(tmp_path / "huge.onnx", tmp_path)
    assert (tmp_path / "adapted.onnx.data").stat().st_size > 2**31
