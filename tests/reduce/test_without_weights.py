"""Cutting a model that TVM refuses moves neither its weights nor a reference's."""

import numpy as np
import onnx
import pytest
from harness_kit import proto

from pytest_tvm.core.jobs import RunTrial, Vary
from pytest_tvm.diagnosis.locate import cut_down
from pytest_tvm.diagnosis.search import Faults
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.models.weights import weight_bytes
from pytest_tvm.reduce.reducer import Budget, Candidate, Reducer

#: TVM cannot take the square root of a dim.
LAYER = """r{n} = Relu (h{n})  s{n} = Shape (r{n})  d{n} = Gather (s{n}, one)
    f{n} = Cast <to = 1> (d{n})  q{n} = Sqrt (f{n})  h{m} = Mul (r{n}, q{n})"""


def saved(lab, graph, **weights):
    model = proto(graph)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, lab.folder / "heavy.onnx")
    return lab.folder / "heavy.onnx"


def network(lab, layers):
    body = " ".join(LAYER.format(n=n, m=n + 1) for n in range(layers))
    graph = f"""(int64[2] ids) => (float[2,4] h{layers}) <int64 one = {{1}}> {{
        h0 = Gather (table, ids)  {body} }}"""
    table = np.random.default_rng(0).normal(size=(300_000, 4)).astype("float32")
    return saved(lab, graph, table=table)


@pytest.fixture
def jobs(monkeypatch):
    seen, run = [], Pool.run

    def noting(pool, job):
        is_heavy = isinstance(job, RunTrial) and weight_bytes(job.trial.model.value) > 0
        seen.append("heavy" if is_heavy else type(job))
        return run(pool, job)

    monkeypatch.setattr(Pool, "run", noting)
    return seen


def test_tvm_gets_no_weights_and_the_reference_only_what_is_kept(lab, jobs):
    checked = lab.checked(network(lab, 1))
    jobs.clear()
    ops = [node.op_type for node in lab.locate(checked).smallest.model.graph.node]
    assert ops == ["Shape", "Gather", "Cast", "Sqrt"]
    assert "heavy" not in jobs
    assert jobs.count(Vary) < jobs.count(RunTrial)
    earlier = jobs.count(RunTrial)
    jobs.clear()
    lab.locate(checked)
    assert jobs.count(RunTrial) < earlier / 4


def test_a_fault_that_needs_its_weights_as_constants_keeps_them(lab):
    """TVM folds an Add of two constants with numpy, and compiles one of an input."""
    graph = "(float[1] x) => (float[N] y) { n = Neg (x)  a = Abs (n)  y = Pow (w, e) }"
    path = saved(lab, graph, w=np.ones(1_100_000, "float32"), e=np.array([2]))
    whole = lab.check(path).finding
    assert whole.shows_in(lab.judge.examine(lab.locate(path).smallest.trial).finding)


def test_a_hint_that_the_real_weights_do_not_bear_out_is_taken_back(lab, monkeypatch):
    start = lab.check(network(lab, 1)).finding
    reducer, refusal = Reducer(lab.judge, start, lab.folder), lab.judge.refusal
    sound = proto("(int64[2] ids) => (float[2,4] y) { y = Gather (table, ids) }")
    sound.graph.initializer.extend(t for t in start.model.graph.initializer if t.name == "table")

    def misled(trial, like):
        return refusal(trial, like) if weight_bytes(trial.model.value) else start

    monkeypatch.setattr(lab.judge, "refusal", misled)
    assert reducer.first_of([("taken", Candidate(sound, start.sample.feed))]) == "taken"
    assert not reducer.confirm()
    assert reducer.best is start
    assert reducer.first_of([("taken", Candidate(sound, start.sample.feed))]) is None


def test_a_fault_in_every_layer_is_located_once_and_counted_in_each(lab, monkeypatch):
    cuts = []
    monkeypatch.setattr(
        "pytest_tvm.diagnosis.locate.cut_down", lambda *args: cuts.append(1) or cut_down(*args)
    )
    result = lab.survey(network(lab, 3))
    assert [(fault.culprit.op, fault.count) for fault in result.findings] == [("Sqrt", 3)]
    assert (result.searched, len(cuts)) == ("all", 1)


def test_a_budget_of_work_ends_at_the_same_place_however_much_is_remembered(lab):
    start = lab.check(network(lab, 1)).finding

    def left(work):
        reducer = Reducer(lab.judge, start, lab.folder)
        cut_down(Faults.as_seen(start).locations[0], reducer, Budget(work=work))
        return len(reducer.model.graph.node)

    early = left(30)
    assert left(10**6) < early == left(30)
