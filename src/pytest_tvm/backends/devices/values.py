"""Values on their way to a device and back."""

from typing import Any

import numpy as np
import tvm
import tvm_ffi

from pytest_tvm.core.case import Value


def to_tvm(value: Value, device: Any) -> Any:
    if isinstance(value, list):
        return [to_tvm(each, device) for each in value]
    return None if value is None else tvm.runtime.tensor(value, device)


def from_tvm(value: Any) -> Value:
    """Arrays and lists of them. Python scalars stay, since they have no dtype to be wrong in."""
    if isinstance(value, tvm.runtime.Tensor):
        return value.numpy()
    if isinstance(value, tvm_ffi.Shape):
        return np.array(list(value), np.int64)
    if isinstance(value, list | tuple | tvm_ffi.Array):
        return [from_tvm(each) for each in value]
    return value if value is None or isinstance(value, int | float) else repr(value)
