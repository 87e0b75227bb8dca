"""Small models, and a project to run them in."""

import importlib.util
import json
import math
import shutil
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from pytest_tvm.core.activity import each_new_text
from pytest_tvm.core.case import Case, Limits, Wants
from pytest_tvm.core.known import Known
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.releases import numbers
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.diagnosis import steps
from pytest_tvm.diagnosis.locate import locate
from pytest_tvm.engine.engine import Checked, Engine, EngineOptions
from pytest_tvm.isolation.client import Worker
from pytest_tvm.isolation.machine import Machine, usable_cores
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.judging.judge import Judge
from pytest_tvm.plugin.startup import WORKER
from pytest_tvm.reduce.reducer import Budget
from pytest_tvm.zoo.plan import read_model
from pytest_tvm.zoo.sources import ModelFile

TESTS = Path(__file__).parent
TVM = Path(importlib.util.find_spec("tvm").origin).parent
MODELS = Path(__file__).parents[1] / "models"
ZOOS = Path(__file__).parent / "zoos"
#: The packages that import TVM.
IN_WORKERS = ("pytest_tvm.worker", "pytest_tvm.backends", "pytest_tvm.judging.in_worker")
STORED = Path(__file__).parent / "stored"
#: The releases whose results and baselines are in `STORED`.
RELEASES = ("70f5ec0", "5c7d92b")
PINNED = STORED / RELEASES[0]
#: The latest release of TVM that is known to have every bug that a test relies on.
HAS_THE_BUGS = (0, 27)


def pinned_results(zoo, folder, release=RELEASES[0]):
    """The results folder that a release wrote for one of `ZOOS`."""
    folder = folder / f"pinned-{release}"
    shutil.unpack_archive(STORED / release / f"{zoo}-results.tar.xz", folder, filter="data")
    return folder


def model_text(graph, opset=18):
    return f'<ir_version: {8 if opset < 21 else 10}, opset_import: ["" : {opset}]>\ng {graph}'


def proto(graph, opset=18):
    return onnx.parser.parse_model(model_text(graph, opset))


def case_at(path, *, convert_to=None, timeout=900, memory=None, **settings):
    names = [name for name in ("pipeline", "target", "tune_trials") if name in settings]
    toolchain = Toolchain(**{name: settings.pop(name) for name in names})
    settings |= {"toolchain": toolchain, "limits": Limits(timeout, memory)}
    return Case(label=str(path), path=path, opset=convert_to, **settings)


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


def _agree(runs):
    """By numpy alone, so that a broken judge cannot skip its own tests."""
    pairs = [(s.expected[name], actual[name]) for s, actual in runs for name in s.expected]
    return bool(pairs) and all(
        np.shape(want) == np.shape(got) and np.allclose(got, want, 1e-3, 1e-5, equal_nan=True)
        for want, got in pairs
    )


class SharedWorker(Worker):
    """Its host imports `imports` whenever it starts."""

    def __init__(self, imports):
        super().__init__(TESTS, threads=1)
        self._imports = imports

    def start(self):
        super().start()
        for module in self._imports:
            self.preload(module)


class Borrowed:
    """A worker, for a command that takes it for its own and closes it."""

    def __init__(self, worker):
        worker.retire()
        self._worker = worker

    def __getattr__(self, name):
        return getattr(self._worker, name)

    def close(self):
        self._worker.retire()


class Lab:
    """Checks single models without a pytest run, and writes no reproducer."""

    def __init__(self, worker, folder):
        self.worker, self.folder = worker, folder
        self.engine = self.new_engine()

    def new_engine(self, *, nonfinite=False, most=1, progress=lambda text: None, cwd=TESTS):
        """Jobs run in `cwd`, and find their pipelines there."""
        options = EngineOptions(self.folder, self.folder, self.folder, False, 60, nonfinite, most)
        alone = Machine(self.folder / ".machine", usable_cores())  # so that it has one core
        self.pool = pool = Pool(self.worker, alone, cwd, each_new_text(progress))
        self.judge = Judge(pool)
        return Engine(options, pool, OutDir(self.folder / "out", "lab"))

    def is_on(self, release):
        return self.worker.environment["tvm"].startswith(release)

    def skip_before(self, release, reason):
        if self._release < numbers(release):
            pytest.skip(reason)

    @property
    def _release(self):
        """A source build without a tag counts as later than any release."""
        return numbers(self.worker.environment["tvm"])[:2] or (math.inf,)

    def skip_if_mended(self, *args, **settings):
        """Skips a test that needs a bug, where a later TVM gives the expected outputs."""
        if self._release > HAS_THE_BUGS:
            verdict = self.check(*args, **settings)
            is_planted = "pipeline" in settings
            if verdict.status == "passed" and not is_planted and _agree(verdict.runs):
                pytest.skip(f"TVM {self.worker.environment['tvm']} has mended this bug")

    def case(self, model, opset=18, **settings):
        """`model` is a graph as text, or a path."""
        if isinstance(model, str):
            text, model = model, self.folder / f"m{len(list(self.folder.glob('m*')))}.onnxtxt"
            model.write_text(text if text[0] == "<" else model_text(text, opset), "utf-8")
        return case_at(model, **settings)

    def checked(self, model, *args, **settings):
        if isinstance(model, Checked):
            return model
        case = model if isinstance(model, Case) else self.case(model, *args, **settings)
        found = read_model(ModelFile(case.label, case.path, ()))
        return self.engine.check(found, case, keep_runs=True, own=None)

    def check(self, *args, **settings):
        return self.checked(*args, **settings).verdict

    def locate(self, *args, **settings):
        """The location, with its cause."""
        self.skip_if_mended(*args, **settings)
        checked = self.checked(*args, **settings)
        wants = checked.case.wants
        location = locate(self.judge, checked.verdict.finding, wants, self.folder, Budget())
        return steps.name(self.judge, location, wants)

    def diagnose(self, *args, **settings):
        """The fault with its cause and culprit."""
        return steps.try_without_added_pass(self.judge, self.locate(*args, **settings).diagnosis)

    def reduce(self, location, seconds=60, **wants):
        """The fault in its smallest model."""
        return steps.reduce(self.judge, location, Wants(**wants), self.folder, seconds)[0]

    def survey(self, *args, most=5, **settings):
        """The result with every fault. All count as known, so that none is reduced."""
        self.engine = self.new_engine(most=most)
        checked = self.checked(*args, **settings)
        known = Known(checked.verdict.status, None)
        return self.engine.conclude(checked, checked.case.id, known, print)


class Project:
    def __init__(self, pytester, worker):
        self.pytester = pytester
        self.worker = worker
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

    def pytest(self, *args, own_process=False, **options):
        """A test of start-up, signals or environment variables needs its `own_process`."""
        if own_process:
            return self.pytester.runpytest_subprocess(*args)
        self.worker.retire()
        return self.pytester.runpytest_inprocess(
            *args, plugins=[LentWorker(self.worker)], **options
        )

    def run(self, *args, **options):
        return self.pytest("--tvm-models=zoo", *args, **options)

    def ids(self, *args):
        lines = self.run("--collect-only", "-q", *args).outlines
        return [line for line in lines if "::" in line]

    def report(self, out="tvm-results"):
        return json.loads((self.path / out / "report.json").read_text(encoding="utf-8"))

    def cases(self, out="tvm-results"):
        return {case["id"]: case for case in self.report(out)["cases"]}

    def statuses(self, out="tvm-results"):
        return {case_id: case["status"] for case_id, case in self.cases(out).items()}


class LentWorker:
    def __init__(self, worker):
        self.worker = worker

    def pytest_configure(self, config):
        config.stash[WORKER] = self.worker
