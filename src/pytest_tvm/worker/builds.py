"""One model's compiled modules. Opsets usually import to the same module, which compiles once."""

import gc
import os
from dataclasses import dataclass, field
from typing import Any

from onnx import ModelProto

from pytest_tvm.core.case import Case, Sample, Shapes, Value
from pytest_tvm.core.marker import marker
from pytest_tvm.models.weights import with_weights
from pytest_tvm.worker.backends import compiler
from pytest_tvm.worker.backends.passes import PassWatcher

_KEPT_BUILDS = 2


@dataclass
class Build:
    module: compiler.Module
    settings: tuple[object, ...]
    executable: Any
    target: str
    program: compiler.Program | None = None
    #: The last samples, each with what the program returned for it.
    returned: list[tuple[Sample, Value]] = field(default_factory=list)

    def run(self, sample: Sample, *, watch_kernels: bool = False) -> Value:
        marker.stage("run")
        for earlier, outputs in self.returned:
            if earlier is sample:
                return outputs
        self.program = self.program or compiler.Program(self.executable, self.target)
        if watch_kernels:
            self.program.watch_kernels()
        outputs = self.program.run(list(sample.feed.values()))
        self.returned = [*self.returned[-7:], (sample, outputs)]
        return outputs


class Builds:
    def __init__(self) -> None:
        self._kept: list[Build] = []
        self._last: tuple[ModelProto, Shapes | None, Build] | None = None
        #: How often a compile was spared because another opset gave the same module.
        self.shared = 0

    @staticmethod
    def release() -> None:
        gc.collect(0)
        compiler.release_memory()

    def get(self, model: ModelProto, shapes: Shapes | None, case: Case) -> Build:
        settings = (case.target, case.pipeline, case.tune_trials)
        if self._last and self._last[0] is model:
            _, last_shapes, build = self._last
            if (last_shapes, build.settings) == (shapes, settings):
                return build
        module = import_module(model, shapes)
        marker.stage("compile")
        equal = (b for b in self._kept if b.settings == settings and _is_shareable(b, module))
        if shared := next(equal, None):
            build = shared
            self.shared += 1
        else:
            self._kept = self._kept[1 - _KEPT_BUILDS :]
            build = Build(module, settings, compile_case(module, case, PassWatcher()), case.target)
            self._kept.append(build)
        self._last = model, shapes, build
        return build


def import_module(model: ModelProto, shapes: Shapes | None) -> compiler.Module:
    marker.stage("load")
    full = with_weights(model)
    marker.stage("import")
    return compiler.import_model(full, shapes)


def compile_case(module: compiler.Module, case: Case, watcher: PassWatcher) -> Any:
    module = compiler.transform(module, case, watcher)
    is_fused = case.pipeline == "fused"
    return compiler.compile_module(module, case.target, fused=is_fused, watcher=watcher)


def shapes_for(case: Case, sample: Sample) -> Shapes | None:
    return sample.shapes if case.shape_mode == "static" else None


def _is_shareable(build: Build, module: compiler.Module) -> bool:
    is_on = os.environ.get("PYTEST_TVM_NO_SHARING") != "1"
    return is_on and compiler.same_module(build.module, module)
