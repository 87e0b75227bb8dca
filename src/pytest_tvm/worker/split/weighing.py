"""Measuring the work in each node of a trial's model."""

import contextlib

from pytest_tvm.backends.onnxruntime_session import RefusalError, Session
from pytest_tvm.core.marker import marker
from pytest_tvm.core.trial import Trial
from pytest_tvm.models.gauge import Gauge
from pytest_tvm.models.graph import all_graphs, constants_of
from pytest_tvm.models.inference import infer
from pytest_tvm.models.work import work_by_node


def weigh(trial: Trial) -> list[int]:
    """On the first sample. Inference gives the shapes that no run shows, as those in bodies."""
    marker.stage("reference")
    model, sample = trial.model.value, trial.samples[0]
    inferred = infer(model, sample.shapes).items()
    shapes = {name: each.shape for name, each in inferred if each.shape is not None}
    shapes |= {name: list(t.dims) for name, t in constants_of(all_graphs(model.graph)).items()}
    gauge = Gauge(model)
    with contextlib.suppress(RefusalError):
        shapes |= gauge.shapes(sample.feed, Session(gauge.measuring_model()).run(sample.feed))
    return work_by_node(model.graph, shapes)
