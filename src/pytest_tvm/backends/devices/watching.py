"""Watching the VM's calls in a build that is left as it would be shipped."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm

from pytest_tvm.backends.internals import is_allocation, is_kernel
from pytest_tvm.core.marker import marker
from pytest_tvm.core.trial import DIRT, MALLOC_PERTURB
from pytest_tvm.models.compare import Array
from pytest_tvm.models.sketches import Sketch, sketch

_DTYPES = frozenset(
    "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
)
#: A constant that is any larger is a weight, which no node has computed.
MOST_FOLDED_ELEMENTS = 2**18
_M_PERTURB = -6
_in_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class Watch:
    """What to do during one run."""

    #: Whether memory is dirtied before a kernel gets it. Otherwise it is zeroed.
    dirties: bool = True
    #: Whether the running kernel's name is kept on the marker.
    names_kernels: bool = False
    sketches: bool = False


@dataclass(frozen=True)
class Sighted:
    """The tensors of one run. They have no names: TVM does not keep those of ONNX."""

    results: list[Sketch]
    constants: list[Sketch]
    #: For each of the results, the kernel that gave it.
    kernels: list[str]


class Watcher:
    """The VM's instrument for one run."""

    def __init__(self, watch: Watch, *, is_cpu: bool) -> None:
        self._watch = watch
        self._is_cpu = is_cpu
        self._unwritten: list[Any] = []
        self._addresses: set[int] = set()
        self.sighted = Sighted([], [], [])

    def __call__(self, function: Any, name: str, is_before: bool, result: Any, *given: Any) -> int:
        if is_before:
            if self._watch.names_kernels:
                marker.step(str(name))
        elif is_kernel(name):
            self._after_kernel(str(name), result, given)
        elif is_allocation(name) and _is_plain(result):
            result.copyfrom(np.full(result.shape, DIRT * self._watch.dirties, str(result.dtype)))
            self._unwritten.append(result)
        return 0  # let the call go ahead

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """glibc fills what kernels allocate for themselves, which the VM never sees."""
        mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
        if mallopt:
            mallopt(_M_PERTURB, MALLOC_PERTURB if self._watch.dirties else 0xFF)
        try:
            yield
        finally:
            if mallopt:
                mallopt(_M_PERTURB, 0)

    def _after_kernel(self, name: str, returned: Any, given: tuple[Any, ...]) -> None:
        results, self._unwritten = [*self._unwritten, *filter(_is_plain, [returned])], []
        if not self._watch.sketches:
            return
        self.sighted.results.extend(sketch(self._array(each)) for each in results)
        self.sighted.kernels.extend([name] * len(results))
        self._addresses.update(map(_address, results))
        for each in filter(_is_plain, given):
            if (address := _address(each)) not in self._addresses:
                self._addresses.add(address)
                if np.prod(each.shape) <= MOST_FOLDED_ELEMENTS:
                    self.sighted.constants.append(sketch(self._array(each)))

    def _array(self, tensor: Any) -> Array:
        array: Array = np.from_dlpack(tensor) if self._is_cpu else tensor.numpy()
        return array


def _address(tensor: Any) -> int:
    """Of its data, which is DLPack's first field. TVM 0.25 has no `data_ptr`."""
    capsule = tensor.__dlpack__()
    return ctypes.c_size_t.from_address(_in_capsule(capsule, b"dltensor")).value


def _is_plain(value: Any) -> bool:
    return isinstance(value, tvm.runtime.Tensor) and str(value.dtype) in _DTYPES
