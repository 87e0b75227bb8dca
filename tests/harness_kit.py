"""Small models, and a project to run them in."""

import json
from pathlib import Path

import onnx.parser

from pytest_tvm.core.case import Case

MODELS = Path(__file__).parents[1] / "models"


def model_text(graph, opset=18):
    return f'<ir_version: 8, opset_import: ["" : {opset}]>\ng {graph}'


def proto(graph, opset=18):
    return onnx.parser.parse_model(model_text(graph, opset))


def case_of(folder, graph, opset=18, *, convert_to=None, **settings):
    """A case for `checker`, of a model saved in `folder`."""
    path = folder / f"m{len(list(folder.glob('*.onnxtxt')))}.onnxtxt"
    path.write_text(model_text(graph, opset), encoding="utf-8")
    return Case(model=path.name, source=path, opset=convert_to, **settings)


# Each has the same status on every supported TVM release.
RELU = "(float[2,3] x) => (float[2,3] y) { y = Relu (x) }"
BATCHED_RELU = "(float[N,3] x) => (float[N,3] y) { y = Relu (x) }"
UNSUPPORTED = "(float[2,3] x) => (float[2,3] y) { y = Celu (x) }"
IMPORT_ERROR = "(float[3] x) => (float[3] y) <int64 e = {2}> { y = Pow (x, e) }"
COMPILE_ERROR = "(int64[4] x) => (int64[4] y) <int64 e = {2}> { y = Pow (x, e) }"
MISMATCH = """(float[1,1,5] x) => (float[1,1,3] y) {
  y = MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]> (x) }"""
CRASH = """(float[4] x) => (float[1] y)
  <float limit = {1000}, int64[1] near = {1}, int64[1] far = {400000000000}> {
  m = ReduceMax <keepdims = 0> (x)
  c = Less (m, limit)
  y = If <then_branch = t () => (float[1] a) { a = Gather (x, near) },
          else_branch = e () => (float[1] b) { g = Gather (x, far)  b = Neg (g) }> (c) }"""


class Project:
    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        self.zoo = self.path / "zoo"
        self.zoo.mkdir()

    def add(self, name, graph, opset=18):
        """Save a model in the zoo: as text if the name says so, else binary."""
        path = self.zoo / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.lower().endswith(".onnxtxt"):
            path.write_text(model_text(graph, opset), encoding="utf-8")
        else:
            path.write_bytes(proto(graph, opset).SerializeToString())
        return path

    def pytest(self, *args):
        # A subprocess, because pytester would unload numpy and onnx after an in-process run.
        return self.pytester.runpytest_subprocess(*args)

    def run(self, *args):
        return self.pytest("--tvm-models=zoo", *args)

    def ids(self, *args):
        lines = self.run("--collect-only", "-q", *args).outlines
        return [line for line in lines if "::" in line]

    def report(self, out="tvm-results"):
        return json.loads((self.path / out / "report.json").read_text(encoding="utf-8"))

    def cases(self, out="tvm-results"):
        return {case["id"]: case for case in self.report(out)["cases"]}

    def statuses(self, out="tvm-results"):
        return {case_id: case["status"] for case_id, case in self.cases(out).items()}
