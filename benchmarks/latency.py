"""Does --tvm-measure tell a slowdown from noise, and does tuning pay? docs/latency.md explains.

python benchmarks/latency.py noise | slowdown | tuning [COUNT]
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

ROOT = Path(__file__).resolve().parents[1]
#: Each graph with the shapes of its weights, and the kernel that the slow pass runs twice.
MODELS = {
    "convnet": (
        """(float[1,3,32,32] x) => (float[1,10] y) {
          a = Conv <pads = [1,1,1,1]> (x, w0)  b = Relu (a)
          c = MaxPool <kernel_shape = [2,2], strides = [2,2]> (b)
          d = Conv <pads = [1,1,1,1]> (c, w1)  e = Relu (d)
          f = GlobalAveragePool (e)  h = Flatten (f)  y = MatMul (h, w2) }""",
        [(16, 3, 3, 3), (32, 16, 3, 3), (32, 10)],
        "conv2d",
    ),
    "small": (
        "(float[16,32] x) => (float[16,48] y) { p = MatMul (x, w0)  y = Relu (p) }",
        [(32, 48)],
        "matmul",
    ),
    "wide": (
        """(float[64,384] x) => (float[64,384] y) {
          p = MatMul (x, w0)  q = Relu (p)  y = MatMul (q, w1) }""",
        [(384, 768), (768, 384)],
        "matmul",
    ),
}
HELD = ("--tvm-baseline=baseline.toml", "--tvm-pipeline=slow_passes:doubling")
SPIN = "import numpy\nx = numpy.ones(2**23)\nwhile True: x += 1"


def write_zoo(folder, names):
    (folder / "zoo").mkdir()
    random = np.random.default_rng(0)
    for name in names:
        graph, shapes, _ = MODELS[name]
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}')
        for index, shape in enumerate(shapes):
            weights = random.normal(0, 0.1, shape).astype("float32")
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{index}"))
        onnx.save(model, folder / "zoo" / f"{name}.onnx")


def measure(folder, *options):
    """The cases of one run of pytest."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
    command = [sys.executable, "-m", "pytest", "--tvm-models=zoo", "--tvm-measure", *options]
    ran = subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert ran.returncode in (0, 1), ran.stdout + ran.stderr
    cases = json.loads((folder / "tvm-results" / "report.json").read_text())["cases"]
    assert all(case["latency"] for case in cases), ran.stdout
    return cases


@contextlib.contextmanager
def busy_process():
    """It keeps a core and the memory bus busy."""
    with subprocess.Popen([sys.executable, "-c", SPIN]) as process:
        try:
            yield
        finally:
            process.kill()


def nights(folder, runs, *options):
    """Every other one is beside a busy process."""
    for night in range(runs):
        with busy_process() if night % 2 else contextlib.nullcontext():
            cases = measure(folder, *HELD, *options)
        shown = (f"{case['status']} {case['latency']['ratio']:g}" for case in cases)
        print("busy " if night % 2 else "quiet", *shown, sep="\t", flush=True)
        yield cases


def noise(folder, runs=20):
    """How many runs raised an alarm or rewrote the baseline."""
    write_zoo(folder, MODELS)
    measure(folder, *HELD, "--tvm-update-baseline")
    recorded, alarms, ratios = (folder / "baseline.toml").read_bytes(), 0, []
    for cases in nights(folder, runs, "--tvm-update-baseline"):
        is_rewritten = (folder / "baseline.toml").read_bytes() != recorded
        alarms += is_rewritten or any(case["status"] != "passed" for case in cases)
        ratios.append([case["latency"]["ratio"] for case in cases])
        (folder / "baseline.toml").write_bytes(recorded)
    spreads = dict(
        zip(MODELS, (np.max(ratios, 0) / np.min(ratios, 0)).round(2).tolist(), strict=True)
    )
    print(f"{alarms} false alarms in {runs} runs; largest ratio over least: {spreads}")
    return alarms


def slowdown(folder, runs=10):
    """For each model, in how many runs it was `slower` with the right kernel named first."""
    write_zoo(folder, MODELS)
    measure(folder, *HELD, "--tvm-update-baseline")
    (folder / "regressed").touch()
    caught = dict.fromkeys(MODELS, 0)
    for cases in nights(folder, runs):
        for (name, (*_, kernel)), case in zip(MODELS.items(), cases, strict=True):
            caught[name] += case["status"] == "slower" and f"grew: {kernel}" in case["message"]
    print(*(case["message"] for case in cases), f"caught, of {runs} runs: {caught}", sep="\n")
    return caught


def tuning(folder, trials=16):
    write_zoo(folder, ["convnet"])
    pipelines = (f"--tvm-pipeline={name}" for name in ("default", "fused", "tuned"))
    cases = measure(folder, *pipelines, f"--tvm-tune-trials={trials}", "--tvm-cache")
    for case in cases:
        times = {key: case["latency"][key] for key in ("tvm_ms", "onnxruntime_ms", "ratio")}
        print(case["pipeline"], case["status"], times, *case["notes"], sep="\t")
    return cases


if __name__ == "__main__":
    experiments = {each.__name__: each for each in (noise, slowdown, tuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("count", type=int, nargs="*", help="runs, or trials for tuning")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        experiments[arguments.experiment](Path(scratch), *arguments.count[:1])
