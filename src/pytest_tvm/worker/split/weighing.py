"""Measuring the work in each node of a trial's model."""

import contextlib

from pytest_tvm.backends.onnxruntime_session import RefusalError, Session
from pytest_tvm.core.marker import marker
from pytest_tvm.core.trial import Trial
from pytest_tvm.models.gauge import Gauge
from pytest_tvm.models.graph import all_graphs, constants_of
from pytest_tvm.models.inference import infer
from pytest_tvm.models.work import work_by_node
from pytest_tvm.worker.split.crossing import scaled_feeds


def weigh(trial: Trial) -> list[int]:
    """At the first sample's sizes, with the values that make the most work.

    A drawn speed may leave a speech model one frame to make, and so hide where its work lies.
    """
    marker.stage("reference")
    model, first = trial.model.value, trial.samples[0]
    inferred = infer(model, first.shapes).items()  # for what no run shows, as in a body
    known = {name: each.shape for name, each in inferred if each.shape is not None}
    known |= {name: list(t.dims) for name, t in constants_of(all_graphs(model.graph)).items()}
    gauge, runs = Gauge(model), []
    feeds = [each.feed for each in trial.samples if each.shapes == first.shapes]
    with contextlib.suppress(RefusalError):
        session = Session(gauge.measuring_model())
        for feed in (*feeds, *(feed for _, feed in scaled_feeds(first.feed))):
            with contextlib.suppress(RefusalError):
                runs.append(known | gauge.shapes(feed, session.run(feed)))
    return max((work_by_node(model.graph, shapes) for shapes in runs or [known]), key=sum)
