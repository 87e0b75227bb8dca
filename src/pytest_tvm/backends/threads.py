"""How many threads TVM's kernels use."""

import contextlib
from collections.abc import Iterator

import tvm

_FASTEST_CORES, _ALL = 1, 0


@contextlib.contextmanager
def tvm_threads(threads: int) -> Iterator[None]:
    configure = tvm.get_global_func("runtime.config_threadpool")
    configure(_FASTEST_CORES, threads)
    try:
        yield
    finally:
        configure(_FASTEST_CORES, _ALL)
