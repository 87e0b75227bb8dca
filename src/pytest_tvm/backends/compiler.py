"""TVM: import, compile, run."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import onnx
import tvm
from onnx import GraphProto, ModelProto
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from pytest_tvm.backends.devices.local import LocalRunner
from pytest_tvm.backends.devices.remote import RemoteRunner
from pytest_tvm.backends.devices.values import to_tvm
from pytest_tvm.backends.devices.watching import Sighted, Watch
from pytest_tvm.backends.exceptions import USERS_STEP
from pytest_tvm.backends.internals import without_converter
from pytest_tvm.backends.kernels import Kernels, kernel_store
from pytest_tvm.backends.passes import PassCounter, PassWatcher, same_module
from pytest_tvm.backends.targets import make_target
from pytest_tvm.backends.tuning_records import kept_records
from pytest_tvm.backends.tvm_error import TvmError, in_tvm
from pytest_tvm.core.case import Shapes, Value, Values
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.marker import marker
from pytest_tvm.core.pipelines import Pipeline
from pytest_tvm.core.result import PassCounts, Status
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.graph import all_nodes, called_functions
from pytest_tvm.models.weights import weight_bytes, weights_as_inputs, with_weights

Module = Any


class Compilation:
    """One model on its way through a pipeline's steps."""

    def __init__(self, toolchain: Toolchain) -> None:
        self.toolchain = toolchain
        self._steps = toolchain.steps
        self.transformed: Module | None = None
        #: Whether a user's pipeline has changed the module.
        self.was_changed: bool | None = None
        self._counter = PassCounter()
        self._kernels: Kernels = {}
        self.notes: list[str] = []
        self._names: dict[str, Any] = {"tvm": tvm, "relax": relax, "from_onnx": from_onnx}
        self._names |= {"target": make_target(toolchain), "weights": []}
        self._names["print"] = lambda text, flush: marker.say(text)
        try:
            exec(self._steps.setup, self._names)
        except Exception as error:  # importing runs the user's code
            raise UsageError(
                f"Cannot load the pipeline {toolchain.pipeline!r}: {type(error).__name__}: "
                f"{error}. {self._steps.setup_advice}"
            ) from None

    def load(self, model: ModelProto, shapes: Shapes | None) -> "Compilation":
        """Without `shapes`, the model's dims stay symbolic."""
        marker.stage("load")
        full = with_weights(model)
        marker.stage("import")
        with _checking_without_weights(model):
            self.imported: Module = self._run(self._steps.load, model=full, shapes=shapes)["mod"]
        self.weights = self._names["weights"]
        del self._names["model"]
        marker.stage("compile")
        return self

    @property
    def passes(self) -> PassCounts:
        """Those of a stock or user's pipeline, in the last transform."""
        return self._counter.counts

    def decomposed(self) -> Module:
        # A clone, because a user's pass may change its argument and the import is kept for sharing.
        return self._run(self._steps.decompose, mod=self.imported.clone())["mod"]

    def transform(self, watcher: PassWatcher) -> Module:
        """Everything between the import and `tvm.compile`."""
        name, is_users = self.toolchain.pipeline, self.toolchain.is_users
        before, self._counter = self.decomposed(), PassCounter()
        if self._steps.passes:
            *_, (_, self.transformed) = self.stock_steps()
            return self.transformed
        if is_users:  # a plain function is watched as if it were a pass
            watcher.before(before, name)
            watcher.counter = self._counter
        with kept_records(self.toolchain, before.script, tvm.__version__) as records:
            names = self._run(
                self._steps.transform, is_users=is_users, mod=before.clone(), records=records
            )
        watcher.counter = None
        module, self.notes = names["mod"], names.get("notes", [])
        if not isinstance(module, tvm.IRModule):
            raise TvmError(TypeError(f"{name} returned {type(module).__name__}, not an IRModule"))
        if is_users:
            self.was_changed = not same_module(before, module)
            watcher.after(module, name)
        self.transformed = module
        return module

    def stock_steps(self) -> Iterator[tuple[str, Module]]:
        """Runs the stock passes one by one. Gives each with the module that it leaves."""
        module = self.imported
        for name, line in self._steps.passes:
            if not hasattr(relax.transform, name):
                raise NoVerdictError(Status.SKIPPED, f"this TVM has no pass {name}")
            # TVM's own names for some differ, and the added pass is none of the list.
            if name in self.toolchain.passes:
                self._counter.before(module, name)
            try:
                module = self._run(line, mod=module.clone())["mod"]
            except TvmError:  # it may have raised in a pass that it runs itself
                marker.step(name)
                raise
            self._counter.after(module, name)
            yield name, module

    def compile(self, watcher: PassWatcher) -> "Program":
        try:
            with watcher.context():
                return self.build(self.transform(watcher), self._steps)
        except TvmError as raised:
            raised.passes = self.passes
            raise

    def program(self) -> "Program":
        """As `compile`, for a build that is only run. It shares its kernels with others."""
        with kernel_store.supplying(self.toolchain, self._names["target"]) as self._kernels:
            return self.compile(PassWatcher())

    def build(self, module: Module, steps: Pipeline) -> "Program":
        names = self._run(steps.build, mod=module)
        built = names["executable"], names["target"]
        runner = (
            RemoteRunner(*built, self.toolchain)
            if self.toolchain.place.is_remote
            else LocalRunner(*built, self._kernels)
        )
        return Program(runner, self.weights, runs_twice=steps.runs_twice)

    def _run(self, lines: str, *, is_users: bool = False, **names: Any) -> dict[str, Any]:
        """With `is_users`, even an error in the call itself is the pipeline's, and not ours."""
        self._names |= names
        code = compile(lines, USERS_STEP if is_users else f"{__file__}, a pipeline's step", "exec")
        with in_tvm():
            exec(code, self._names)
        return self._names


@contextlib.contextmanager
def _checking_without_weights(model: ModelProto) -> Iterator[None]:
    """`from_onnx` calls ONNX's checker, which would copy all weights twice and look at none."""
    check = onnx.checker.check_model
    if weight_bytes(model):
        onnx.checker.check_model = lambda *_, **__: check(weights_as_inputs(model))
    try:
        yield
    finally:
        onnx.checker.check_model = check


def unsupported_ops(model: ModelProto) -> list[str]:
    """TVM itself names only those outside If branches. Empty if that is not known."""
    graphs = [model.graph, *(GraphProto(node=f.node) for f in called_functions(model, model.graph))]
    return without_converter(node.op_type for graph in graphs for node in all_nodes(graph)) or []


class Program:
    """A compiled module on its device."""

    def __init__(
        self, runner: LocalRunner | RemoteRunner, weights: list[Any], *, runs_twice: bool
    ) -> None:
        self._runner = runner
        self._weights = weights
        self._runs_twice = runs_twice

    def run(self, feed: Values) -> Value:
        return self.watched(feed, Watch())[0]

    def watched(self, feed: Values, watch: Watch) -> tuple[Value, Sighted | None]:
        """What it returns, and what was seen on the way, where the device allows that."""
        with in_tvm():
            if self._runs_twice:
                self._runner.run(self._arguments(feed), Watch(names_kernels=watch.names_kernels))
            return self._runner.run(self._arguments(feed), watch)

    @contextlib.contextmanager
    def stopwatch(self, feed: Values) -> Iterator[Callable[[], float]]:
        """Copies the inputs once. Each call then runs the model once, and gives its seconds.

            with program.stopwatch(feed) as time_a_run:
                fastest = min(time_a_run() for _ in range(30))

        The clock is the device's, so neither copies nor the network count. TVM runs the model
        once more before each timed run, to warm it up. A remote device is held for the whole
        block: run nothing else on it there.
        """
        with in_tvm(), self._runner.loaded() as (machine, device):
            machine.module["set_input"]("main", *to_tvm(self._arguments(feed), device))
            timer = machine.time_evaluator("invoke_stateful", device, number=1)
            yield lambda: float(timer("main").mean)

    def kernel_seconds(self, feed: Values) -> dict[str, float]:
        """The time in each kernel and builtin, over one run. Empty on a remote device."""
        with in_tvm():
            return self._runner.kernel_seconds(self._arguments(feed))

    def _arguments(self, feed: Values) -> list[Value]:
        return [*feed.values(), *(weight.numpy() for weight in self._weights)]
