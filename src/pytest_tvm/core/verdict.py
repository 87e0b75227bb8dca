"""Ending a check early."""

from pytest_tvm.core.result import Status


class NoVerdictError(Exception):
    """The case cannot say anything about TVM."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status
