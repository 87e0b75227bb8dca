"""The hooks that a conftest.py may implement. They run in pytest's process."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_tvm.plugin.fixtures import TvmCase


@pytest.hookspec(firstresult=True)
def pytest_tvm_inputs(case: "TvmCase") -> Mapping[str, Any] | Sequence[Mapping[str, Any]] | None:
    """Give arrays by input name, or a list of such sets. Inputs left out are generated."""


@pytest.hookspec(firstresult=True)
def pytest_tvm_compare(
    case: "TvmCase", expected: Mapping[str, Any], actual: Mapping[str, Any]
) -> bool | None:
    """Return True to accept TVM's outputs, False or raise AssertionError to reject them.

    None leaves the verdict to the built-in comparison.
    """
