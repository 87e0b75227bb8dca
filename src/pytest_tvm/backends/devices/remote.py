"""Linking a module, running it through TVM's RPC, and telling whose fault a lost session is."""

import contextlib
import math
import re
import tempfile
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from tvm import relax

from pytest_tvm.backends.devices.calls import call_main, link, upload
from pytest_tvm.backends.devices.linker import linker_for
from pytest_tvm.backends.devices.servers import DeviceFailure, server_for
from pytest_tvm.backends.devices.values import from_tvm, to_tvm
from pytest_tvm.backends.devices.watching import Watch
from pytest_tvm.backends.targets import cpu_triple
from pytest_tvm.backends.tvm_error import TvmError, in_tvm
from pytest_tvm.core.case import Value
from pytest_tvm.core.errors import full_disk, is_disk_full, is_ours
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import shorten
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.verdict import NoVerdictError

#: A session lasts for what is left of the time limit, and for the copies at this speed.
_BYTES_PER_SECOND, _START_SECONDS = 500_000, 3
_CHECK_SECONDS = 60


class KernelDeath(BaseException):
    """A kernel crashed or hung on the device. It ends the job, as it would in the worker."""

    def __init__(self, kind: Literal["crash", "timeout"], how: str = "") -> None:
        super().__init__(kind, how)
        self.kind, self.how = kind, how


class _SessionLost(DeviceFailure):
    """The connection broke. Only trying again tells whether the module or the device did it."""

    def __init__(self, device: str, *, in_module: bool) -> None:
        super().__init__(f"The device {device} keeps dropping the connection.")
        self.in_module = in_module


class RemoteRunner:
    """Runs one executable on a remote device. It holds the device only during a run."""

    def __init__(self, executable: Any, target: Any, toolchain: Toolchain) -> None:
        self._executable = executable
        self._target = target
        self._name = toolchain.device
        self._cc = linker_for(toolchain)
        self._server = server_for(toolchain.place, self._cc)

    @cached_property
    def _library(self) -> Path:
        self._folder = tempfile.TemporaryDirectory()
        path = Path(self._folder.name, f"{Path(self._folder.name).name}.so")
        try:
            link(self._executable, self._cc, path)
        except RuntimeError as error:
            # Where TVM writes C, the compiler's complaint is about TVM's code.
            if self._target.kind.name == "c" or not str(error).startswith("Compilation error"):
                raise
            if is_disk_full(str(error)):
                raise full_disk() from None
            reason = " ".join(str(error).partition("Command line")[0].split()[2:])
            message = f"{Path(self._cc).name} cannot link the module: {shorten(reason, 300)}"
            raise NoVerdictError(Status.SKIPPED, message) from None
        return path

    @contextlib.contextmanager
    def loaded(self) -> Iterator[tuple[Any, Any]]:
        """The virtual machine and its device."""
        with self._session(0) as (_, machine, device):
            yield machine, device

    def run(self, arguments: list[Value], watch: Watch) -> tuple[Value, None]:
        """No call on a device can be watched from here."""
        return self._run_or_again(arguments), None

    def _run_or_again(self, arguments: list[Value]) -> Value:
        if any(isinstance(each, list) for each in arguments):
            raise NoVerdictError(Status.SKIPPED, "TVM's RPC cannot pass a sequence as an input")
        try:
            return self._run(arguments)
        except _SessionLost as lost:
            was_in_module = lost.in_module
        try:
            return self._run(arguments)
        except _SessionLost as lost:
            how = self._server.last_words() if was_in_module and lost.in_module else None
            if not how:
                raise
        except DeviceFailure:
            how = self._server.outlived_its_session() if was_in_module else None
            if not how:
                raise
        raise KernelDeath("crash", how)

    def kernel_seconds(self, arguments: list[Value]) -> dict[str, float]:
        return {}

    def _run(self, arguments: list[Value]) -> Value:
        size = sum(getattr(each, "nbytes", 0) for each in arguments)
        with self._session(size) as (session, machine, device):
            return from_tvm(call_main(session, machine, to_tvm(arguments, device)))

    @contextlib.contextmanager
    def _session(self, input_bytes: int) -> Iterator[tuple[Any, Any, Any]]:
        library = self._library
        copying = (2 * library.stat().st_size + input_bytes) / _BYTES_PER_SECOND
        seconds = math.ceil(marker.seconds_left + copying) + _START_SECONDS
        with self._server.session(seconds, is_first=False) as session:
            ends, module = time.monotonic() + seconds, None
            try:
                module, device = upload(session, library), _device_in(session, self._target)
                yield session, relax.VirtualMachine(module, device), device
            except Exception as error:
                if is_ours(error) and not isinstance(error, OSError):  # `upload` raises that one
                    raise
                raise self._explained(error, session, module is not None, ends) from None

    def _explained(
        self, error: Exception, session: Any, in_module: bool, ends: float
    ) -> BaseException:
        has_expired = "RPCSessionTimeoutError" in str(error)
        if has_expired or not _is_open(session):
            if in_module and (has_expired or time.monotonic() > ends - 1):
                return KernelDeath("timeout")
            return _SessionLost(self._name, in_module=in_module)
        error = _as_raised_there(error)
        if in_module or "undefined symbol" in str(error):
            return TvmError(error)
        advice = (
            ""
            if isinstance(error, OSError)
            else f"\nIt was compiled for {cpu_triple(self._target)}. For another kind of machine, "
            'name its triple, as in --tvm-target="llvm -mtriple=aarch64-linux-gnu". Its TVM '
            "must be of the same release as this one."
        )
        return DeviceFailure(f"The device {self._name} cannot take the module: {error}.{advice}")


def check_server(toolchain: Toolchain, target: Any) -> bool:
    """Whether it has the target's kind of device. Raises DeviceFailure if it is not up."""
    server = server_for(toolchain.place, linker_for(toolchain))
    with server.session(_CHECK_SECONDS, is_first=True) as session:
        try:
            with in_tvm():
                return bool(_device_in(session, target).exist)
        except TvmError:
            raise _SessionLost(toolchain.device, in_module=False) from None


def _device_in(session: Any, target: Any) -> Any:
    return session.device(int(target.get_target_device_type()), 0)


def _is_open(session: Any) -> bool:
    try:
        with in_tvm():
            session.get_function("tvm.rpc.server.remove")
    except TvmError:
        return False
    return True


def _as_raised_there(error: Exception) -> Exception:
    """RPC wraps every error alike, and so would give them all one cause."""
    _, is_wrapped, text = str(error).partition("Error caught from RPC call:\n")
    if not is_wrapped:
        return error
    last = re.search(r"^(\w+): (.*)", text, re.MULTILINE | re.DOTALL)
    kind, message = last.groups() if last else ("RuntimeError", text)
    unwrapped: Exception = type(kind, (RuntimeError,), {})(message.strip())
    return unwrapped
