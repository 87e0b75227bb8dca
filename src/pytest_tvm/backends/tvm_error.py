"""The line between TVM's errors and ours."""

import contextlib

from pytest_tvm.core.errors import foreign_errors


class TvmError(Exception):
    """TVM, or a user's pipeline, raised `error`. Nothing else is ever charged to them."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


def in_tvm() -> contextlib.AbstractContextManager[None]:
    """For each block that calls TVM on a model."""
    return foreign_errors(TvmError)
