"""This machine's CPU or GPU, in the worker's own process."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import tvm
from tvm import relax

from pytest_tvm.backends.devices.values import from_tvm, to_tvm
from pytest_tvm.backends.devices.watching import Sighted, Watch, Watcher
from pytest_tvm.backends.kernels import Kernels, linking
from pytest_tvm.backends.targets import is_cpu
from pytest_tvm.core.case import Value
from pytest_tvm.core.marker import marker


def local_device(target: Any) -> Any:
    return tvm.runtime.device(int(target.get_target_device_type()), 0)


class LocalRunner:
    """Runs one executable here."""

    def __init__(self, executable: Any, target: Any, kernels: Kernels) -> None:
        """`kernels` are those that the executable lacks."""
        # With no machine code of its own, it has an empty C file, which the VM would compile.
        self._executable = executable.mod if kernels else executable
        self._kernels = kernels
        self._target = target
        self._device = local_device(target)

    @contextlib.contextmanager
    def loaded(self) -> Iterator[tuple[Any, Any]]:
        """A new virtual machine, since an instrument stays, and its device.

        LLVM's JIT runs when the first is made.
        """
        try:
            with linking(self._kernels):
                machine = relax.VirtualMachine(self._executable, self._device)
            yield machine, self._device
        except Exception:
            # After a CUDA error, every later call of that process fails too.
            if not is_cpu(self._target):
                marker.spend_worker()
            raise

    def run(self, arguments: list[Value], watch: Watch) -> tuple[Value, Sighted | None]:
        watcher = Watcher(watch, is_cpu=is_cpu(self._target))
        with self.loaded() as (machine, device), watcher.running():
            machine.set_instrument(watcher)
            return from_tvm(machine["main"](*to_tvm(arguments, device))), watcher.sighted

    def kernel_seconds(self, arguments: list[Value]) -> dict[str, float]:
        spent: dict[str, float] = defaultdict(float)

        def clock(function: Any, name: str, is_before: bool, *_: Any) -> int:
            self._device.sync()
            spent[str(name)] += time.perf_counter() * (-1 if is_before else 1)
            return 0

        with self.loaded() as (machine, device):
            machine.set_instrument(clock)
            machine["main"](*to_tvm(arguments, device))
        return dict(spent)
