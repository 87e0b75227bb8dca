"""Watching TVM's passes: which one runs, and the IR before and after it."""

import collections
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from pytest_tvm.backends.tvm_error import TvmError, in_tvm
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import PassCount, PassCounts, added_counts
from pytest_tvm.core.text import slug

MAX_IR_BYTES = 20_000_000
#: What TVM calls a list of passes that has no name of its own.
_SEQUENCE = "sequential"


class PassCounter:
    """Counts how often each pass ran, and how often it changed the module."""

    def __init__(self) -> None:
        self.counts: PassCounts = {}
        self._given: dict[str, list[Any]] = collections.defaultdict(list)

    def before(self, module: Any, name: str) -> None:
        if name != _SEQUENCE:
            self._given[name].append(module.clone())
            self.counts = added_counts([self.counts, {name: PassCount(ran=1)}])

    def after(self, module: Any, name: str) -> None:
        if self._given[name] and not same_module(self._given[name].pop(), module):
            self.counts = added_counts([self.counts, {name: PassCount(changed=1)}])


class PassWatcher:
    """Keeps the running pass on the marker, so that it is known even after a segfault."""

    def __init__(self) -> None:
        self._running: list[tuple[str, int]] = []
        self._started = 0
        #: Hears of each pass too, while it is set.
        self.counter: PassCounter | None = None

    def context(self) -> Any:
        return tvm.transform.PassContext(instruments=[_Instrument(self)])

    def before(self, module: Any, name: str) -> None:
        self._running.append((name, self._started))
        marker.step(name, self._started)
        self._started += 1
        if self.counter:
            self.counter.before(module, name)

    def after(self, module: Any, name: str) -> None:
        # A pass whose exception was caught never reports its end.
        while self._running and self._running.pop()[0] != name:
            pass
        marker.step(*(self._running[-1] if self._running else (None, -1)))
        if self.counter:
            self.counter.after(module, name)


@tvm.instrument.pass_instrument
class _Instrument:
    """Tells a watcher of each pass."""

    def __init__(self, watcher: PassWatcher) -> None:
        self._watcher = watcher

    def run_before_pass(self, module: Any, info: Any) -> None:
        self._watcher.before(module, str(info.name))

    def run_after_pass(self, module: Any, info: Any) -> None:
        self._watcher.after(module, str(info.name))


class IrDumper(PassWatcher):
    """Writes the lowered modules, and the input of the pass with the given number."""

    def __init__(self, folder: Path, failing_pass: int | None) -> None:
        super().__init__()
        self._folder = folder
        self._failing_pass = failing_pass
        self._is_complete = False

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        try:
            with super().context():
                yield
        except RuntimeError:  # TVM hands an instrument's error on under this type
            if not self._is_complete:
                raise

    def before(self, module: Any, name: str) -> None:
        if self._started == self._failing_pass:
            write_ir(module, self._folder / f"before-{slug(name)}.py")
            self._is_complete = True
            raise RuntimeError("going on could crash or hang")
        super().before(module, name)

    def after(self, module: Any, name: str) -> None:
        super().after(module, name)
        if self._running:
            return
        if not has_relax_main(module):
            write_ir(module, self._folder / "lowered-tir.py")
        elif name not in ("DecomposeOps", _SEQUENCE) and "." not in name and ":" not in name:
            write_ir(module, self._folder / "lowered.py")


class Snapshots(PassWatcher):
    """The module after each pass that changed it."""

    def __init__(self, start: Any) -> None:
        super().__init__()
        self.taken: list[tuple[str, Any]] = [("import", start)]

    def after(self, module: Any, name: str) -> None:
        super().after(module, name)
        if has_relax_main(module) and not same_module(module, self.taken[-1][1]):
            self.taken.append((name, module.clone()))


def same_module(one: Any, other: Any) -> bool:
    """Equal in structure and in every weight."""
    return bool(tvm_ffi.structural_equal(one, other))


def has_relax_main(module: Any) -> bool:
    return "main" in module and isinstance(module["main"], relax.Function)


def ir_text(module: Any) -> str:
    """Without metadata: that holds the weights, and segfaults with a tvm-ffi that misfits."""
    try:
        with in_tvm():
            return str(module.script())
    except TvmError as raised:
        return f"# TVM cannot print this module: {type(raised.error).__name__}\n"


def without_kernels(module: Any) -> Any:
    """For printing: its Relax functions alone, which still call the kernels by name."""
    functions = {
        name: it for name, it in module.functions_items() if isinstance(it, relax.Function)
    }
    return tvm.IRModule(functions)


def write_ir(module: Any, path: Path) -> None:
    write_text(ir_text(module), path)


def write_text(text: str, path: Path) -> None:
    if len(text) > MAX_IR_BYTES:
        text = text[:MAX_IR_BYTES] + "\n# The rest is cut off.\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
