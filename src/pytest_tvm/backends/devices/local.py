"""This machine's CPU or GPU, in the worker's own process."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import tvm
from tvm import relax

from pytest_tvm.backends.devices.values import from_tvm, to_tvm
from pytest_tvm.backends.targets import is_cpu
from pytest_tvm.core.case import Value
from pytest_tvm.core.marker import marker


def local_device(target: Any) -> Any:
    return tvm.runtime.device(int(target.get_target_device_type()), 0)


class LocalRunner:
    """Runs one executable here."""

    def __init__(self, executable: Any, target: Any) -> None:
        self._executable = executable
        self._target = target
        self._device = local_device(target)

    @cached_property
    def _machine(self) -> Any:
        """LLVM's JIT runs when this is made."""
        return relax.VirtualMachine(self._executable, self._device)

    @contextlib.contextmanager
    def loaded(self) -> Iterator[tuple[Any, Any]]:
        """The virtual machine and its device."""
        try:
            yield self._machine, self._device
        except Exception:
            # After a CUDA error, every later call of that process fails too.
            if not is_cpu(self._target):
                marker.spend_worker()
            raise

    def run(self, arguments: list[Value]) -> Value:
        with self.loaded() as (machine, device):
            return from_tvm(machine["main"](*to_tvm(arguments, device)))

    def watch_kernels(self) -> None:
        def note(function: Any, name: str, is_before: bool, *_: Any) -> int:
            if is_before:
                marker.step(str(name))
            return 0  # let the call go ahead

        self._machine.set_instrument(note)

    def kernel_seconds(self, arguments: list[Value]) -> dict[str, float]:
        spent: dict[str, float] = defaultdict(float)

        def clock(function: Any, name: str, is_before: bool, *_: Any) -> int:
            self._device.sync()
            spent[str(name)] += time.perf_counter() * (-1 if is_before else 1)
            return 0

        machine = relax.VirtualMachine(self._executable, self._device)  # an instrument stays
        machine.set_instrument(clock)
        machine["main"](*to_tvm(arguments, self._device))
        return dict(spent)
