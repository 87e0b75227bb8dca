"""One model's compiled modules. Opsets usually import to the same module, which compiles once."""

import gc
import hashlib
import os
import pickle
from collections import defaultdict
from collections.abc import Callable

from onnx import ModelProto

from pytest_tvm.backends.compiler import Compilation, Program
from pytest_tvm.backends.devices.watching import Sighted, Watch
from pytest_tvm.backends.internals import release_memory
from pytest_tvm.backends.passes import same_module
from pytest_tvm.core.case import Value
from pytest_tvm.core.marker import marker
from pytest_tvm.core.trial import Sample, Trial

Builder = Callable[[Trial, Sample, ModelProto], Program]

_KEPT_BUILDS, _KEPT_OUTPUTS, _KEPT_SIGHTINGS = 2, 8, 32


class Build:
    """A program, with the import that it came from and what its last runs gave."""

    def __init__(self, source: Compilation, program: Program) -> None:
        self.source = source
        self.program = program
        self._returned: dict[object, Value] = {}
        self._sighted: dict[object, Sighted | None] = {}

    def run(self, trial: Trial, index: int, watch: Watch | None = None) -> Value:
        marker.stage("run")
        if (key := _sample_key(trial, index)) not in self._returned:
            self._run(trial, index, watch or Watch())
        return self._returned[key]

    def sighted(self, trial: Trial, index: int) -> Sighted | None:
        """The tensors inside the run of that sample. None if they cannot be had."""
        if (key := _sample_key(trial, index)) not in self._sighted:
            marker.stage("run")
            self._run(trial, index, Watch(sketches=True))
        return self._sighted[key]

    def _run(self, trial: Trial, index: int, watch: Watch) -> None:
        key = _sample_key(trial, index)
        self._returned = dict(list(self._returned.items())[1 - _KEPT_OUTPUTS :])
        self._returned[key], sighted = self.program.watched(trial.samples[index].feed, watch)
        if watch.sketches:
            self._sighted = dict(list(self._sighted.items())[1 - _KEPT_SIGHTINGS :])
            self._sighted[key] = sighted


class Builds:
    """The last builds of one model."""

    def __init__(self) -> None:
        self._label = ""
        self._kept: list[Build] = []
        self._last: tuple[object, Build] | None = None
        #: By whether they are of the whole model.
        self._exposing = defaultdict[bool, list[tuple[object, Program]]](list)
        #: How often a compile was spared because another opset gave the same module.
        self.shared = 0

    def keep_only(self, label: str) -> None:
        if label != self._label:
            self._label, self._kept, self._last = label, [], None
            self._exposing.clear()
            gc.collect(0)

    def kept_for(self, trial: Trial, sample: Sample) -> Build | None:
        is_last = self._last and self._last[0] == _key(trial, sample)
        return self._last[1] if self._last and is_last else None

    def get(self, trial: Trial, sample: Sample) -> Build:
        self.keep_only(trial.label)
        if build := self.kept_for(trial, sample):
            return build
        source = Compilation(trial.toolchain).load(trial.model.value, trial.frozen_shapes(sample))
        if build := next((b for b in self._kept if _is_shareable(b.source, source)), None):
            self.shared += 1
        else:
            self._kept = self._kept[1 - _KEPT_BUILDS :]
            self._exposing.clear()
            release_memory()
            build = Build(source, source.program())
            self._kept.append(build)
        self._last = _key(trial, sample), build
        return build

    def exposing(self, trial: Trial, sample: Sample, exposed: ModelProto) -> Program:
        """Of the trial's model with more outputs, or of one of its branches.

        Each sample that differs asks for it again.
        """
        key = _key(trial, sample), hashlib.sha256(exposed.SerializeToString()).digest()
        kept = self._exposing[exposed.graph.node == trial.model.value.graph.node]
        if not (program := next((each for known, each in kept if known == key), None)):
            del kept[: 1 - _KEPT_BUILDS]
            program = compiled(trial, sample, exposed)
            kept.append((key, program))
        return program


def compiled(trial: Trial, sample: Sample, model: ModelProto) -> Program:
    return Compilation(trial.toolchain).load(model, trial.frozen_shapes(sample)).program()


def _sample_key(trial: Trial, index: int) -> object:
    """By the samples' content, since two workers may have stored them."""
    return trial.data.path.name, index


def _key(trial: Trial, sample: Sample) -> object:
    # What one sample's runs have overwritten must not count against the next.
    own = hash(pickle.dumps(sample.feed)) if trial.toolchain.steps.runs_twice else None
    return trial.model.path.name, trial.frozen_shapes(sample), trial.toolchain, own


def _is_shareable(one: Compilation, other: Compilation) -> bool:
    is_on = os.environ.get("PYTEST_TVM_NO_SHARING") != "1" and one.toolchain == other.toolchain
    is_on = is_on and not one.toolchain.steps.runs_twice
    return is_on and same_module([one.imported, one.weights], [other.imported, other.weights])
