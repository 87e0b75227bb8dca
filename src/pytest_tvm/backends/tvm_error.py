"""The line between TVM's errors and ours."""

import contextlib

from pytest_tvm.core.errors import foreign_errors
from pytest_tvm.core.result import PassCounts


class TvmError(Exception):
    """TVM, or a user's pipeline, raised `error`. Nothing else is ever charged to them."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error
        #: The pipeline's passes that had run until then.
        self.passes: PassCounts = {}


def in_tvm() -> contextlib.AbstractContextManager[None]:
    """For each block that calls TVM on a model."""
    return foreign_errors(TvmError)
