"""TVM: import, compile, run."""

import os
import pkgutil
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from onnx import ModelProto
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx, onnx_frontend

from pytest_tvm.core.case import BUILT_IN_PIPELINES, Case, Shapes, Value
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.marker import marker
from pytest_tvm.models.graph import all_nodes
from pytest_tvm.worker.backends.environment import device_for, make_target, require_tune_extra
from pytest_tvm.worker.backends.passes import PassWatcher

Module = Any


def import_model(model: ModelProto, shapes: Shapes | None) -> Module:
    """`model` must hold its weights. Without `shapes` its dims stay symbolic."""
    return from_onnx(model, shape_dict=shapes)


def unsupported_ops(model: ModelProto) -> list[str]:
    """TVM itself names only those outside If branches. Empty if its table has moved."""
    converters = getattr(onnx_frontend, "_get_convert_map", None)
    if converters is None:
        return []
    used = {node.op_type for node in all_nodes(model.graph)}
    return sorted(used - set(converters()) - {"If", "Constant"})


def same_module(one: Module, other: Module) -> bool:
    """Equal in structure and in every weight."""
    return bool(tvm_ffi.structural_equal(one, other))


def check_pipeline(name: str) -> None:
    if name == "tuned":
        require_tune_extra()
    elif name not in BUILT_IN_PIPELINES:
        users_pipeline(name)


def users_pipeline(name: str) -> Callable[[Module], Module]:
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code
        raise UsageError(
            f"Cannot load the pipeline {name!r}: {type(error).__name__}: {error}. Its module must "
            "be installed, on pytest's pythonpath, or in the current folder."
        ) from None
    if not callable(function):
        raise UsageError(f"The pipeline {name!r} is not a function from IRModule to IRModule.")
    return function  # type: ignore[no-any-return]


def decomposed(module: Module) -> Module:
    # A clone, because a user's pass may change its argument and the import is kept for sharing.
    return relax.transform.DecomposeOpsForInference()(module.clone())


def transform(module: Module, case: Case, watcher: PassWatcher) -> Module:
    """Everything that comes before `tvm.compile`."""
    with watcher.context():
        module = decomposed(module)
        if case.pipeline == "tuned":
            return _tuned(module, case)
        if case.pipeline not in BUILT_IN_PIPELINES:
            return watcher.as_pass(case.pipeline, users_pipeline(case.pipeline), module)
        return module


def compile_module(module: Module, target_text: str, *, fused: bool, watcher: PassWatcher) -> Any:
    target = make_target(target_text)
    with watcher.context():
        lowering = relax.get_default_pipeline(target) if fused else "default"
        return tvm.compile(module, target=target, relax_pipeline=lowering)


class Program:
    """A compiled module on its device. LLVM's JIT runs when this is made."""

    def __init__(self, executable: Any, target_text: str) -> None:
        self._device = device_for(make_target(target_text))
        self._machine = relax.VirtualMachine(executable, self._device)

    def watch_kernels(self) -> None:
        def note(function: Any, name: str, is_before: bool, *_: Any) -> int:
            if is_before:
                marker.step(str(name))
            return 0  # let the call go ahead

        self._machine.set_instrument(note)

    def run(self, arguments: list[Value]) -> Value:
        return _from_tvm(self._machine["main"](*map(self._to_tvm, arguments)))

    def _to_tvm(self, value: Value) -> Any:
        if isinstance(value, list):
            return [self._to_tvm(each) for each in value]
        return None if value is None else tvm.runtime.tensor(value, self._device)


def release_memory() -> None:
    """The VM's pool keeps old results, which a kernel that writes nothing would hand back."""
    if clear := tvm.get_global_func("vm.builtin.memory_manager.clear", allow_missing=True):
        clear()


def _from_tvm(value: Any) -> Value:
    """Arrays and lists of them. Python scalars stay, since they have no dtype to be wrong in."""
    if isinstance(value, tvm.runtime.Tensor):
        return value.numpy()
    if isinstance(value, tvm_ffi.Shape):
        return np.array(list(value), np.int64)
    if isinstance(value, list | tuple | tvm_ffi.Array):
        return [_from_tvm(each) for each in value]
    return value if value is None or isinstance(value, int | float) else repr(value)


def _tuned(module: Module, case: Case) -> Module:
    settings = dict(make_target(case.target).export())
    if settings["kind"] == "llvm":
        settings.setdefault("num-cores", int(os.environ.get("TVM_NUM_THREADS", 1)))
    with tempfile.TemporaryDirectory() as logs:
        tune = relax.get_pipeline(
            "static_shape_tuning",
            target=tvm.target.Target(settings),
            total_trials=case.tune_trials,
            work_dir=logs,
        )
        return tune(module)
