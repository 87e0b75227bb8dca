"""A pytest plugin that checks Apache TVM against onnxruntime.

Public are the names in ``__all__``, ``pytest_tvm.strategies`` and the hooks. All other
modules are private.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_tvm.plugin.fixtures import TvmCase, TvmCheck, TvmResult

__version__ = "0.2.0"
__all__ = ["TvmCase", "TvmCheck", "TvmResult"]


def __getattr__(name: str) -> object:
    # pytest imports this package in every run, so the heavy part loads on first use.
    if name in __all__:
        from pytest_tvm.plugin import fixtures

        return getattr(fixtures, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
