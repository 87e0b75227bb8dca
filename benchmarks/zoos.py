"""The zoos that run.py measures. Each function fills the folder that it is given."""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
from measure import hand_written, plugin

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from long import conformance_zoo, real_models

SMALL_MODELS = 300
#: Real models that TVM refuses as they are.
BLOCKED = ("t5", "smollm2", "dinov2", "piper_without_noise")
_TEXT = '<ir_version: 8, opset_import: ["" : 17]> g (float[1,{0}] x) => (float[1,{0}] y) {{ {1} }}'


def real(zoo):
    for name in ("minilm", "resnet50", "squeezenet"):
        shutil.copyfile(real_models.fetch(name), zoo / f"{name}.onnx")


def one(zoo, name):
    shutil.copytree(real_models.fetch(name).parent, zoo / name)


def small(zoo, number=SMALL_MODELS):
    """Conformance models that pass both ways. Above 300 they repeat."""
    models = sorted(_passing_models().iterdir())
    for index in range(number):
        model = models[index % len(models)]
        shutil.copytree(model, zoo / f"{index // len(models)}-{model.name}")


def failing(zoo):
    """The corpus and the exports, most of which fail."""
    for name in ("corpus", "exports"):
        shutil.copytree(Path(__file__).parents[1] / "tests" / "zoos" / name, zoo / name)


def many(zoo):
    for width in range(1, 2001):
        model = onnx.parser.parse_model(_TEXT.format(width, "y = Relu (x)"))
        onnx.save(model, zoo / f"{width}.onnx")


def large(zoo):
    model = onnx.parser.parse_model(_TEXT.format(5000, "y = MatMul (x, w)"))
    weight = np.ones((5000, 5000), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    for number in range(20):
        onnx.save(model, zoo / f"{number}.onnx")


def _passing_models():
    kept = real_models.CACHE / "passing-conformance"
    if kept.exists():
        return kept
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([sys.executable, conformance_zoo.__file__, folder / "zoo"], check=True)
        models = sorted((folder / "zoo").iterdir())
        for model in random.Random(0).sample(models, len(models) - 3 * SMALL_MODELS):
            shutil.rmtree(model)
        plugin(folder, "-n2", "--tvm-reduce=0", must_pass=False)
        path = folder / "tvm-results" / "report.json"
        cases = [c for c in json.loads(path.read_text())["cases"] if c["status"] == "passed"]
        path.write_text(json.dumps({"cases": cases}))
        hand_written(folder, "-n2", "--junitxml=junit.xml", must_pass=False)
        tests = ElementTree.parse(folder / "junit.xml").iter("testcase")
        names = sorted({test.get("name").split("/")[1] for test in tests if not len(test)})
        for name in random.Random(0).sample(names, SMALL_MODELS):
            shutil.copytree(folder / "zoo" / name, folder / "kept" / name)
        shutil.move(folder / "kept", kept)
    return kept
