"""The other end of a session: a new emulator, or a server on the network."""

import contextlib
import functools
import hashlib
import math
import os
import select
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from pytest_tvm.backends.devices import emulator, network
from pytest_tvm.backends.tvm_error import TvmError, in_tvm
from pytest_tvm.core.device import SERVER_DIED, SESSION_DIED, Device
from pytest_tvm.core.locks import locked
from pytest_tvm.core.marker import marker

_HEARTBEAT_SECONDS = 0.5


class DeviceFailure(BaseException):
    """The device's own. Not an Exception, since the worker takes those for TVM's."""


class Server(Protocol):
    """Gives one session at a time, each in a new process."""

    def session(self, seconds: int, *, is_first: bool) -> contextlib.AbstractContextManager[Any]:
        """`seconds` is how long it may last. If `is_first`, nothing can have brought it down."""

    def last_words(self) -> str:
        """How the process of the last session died."""

    def outlived_its_session(self) -> str | None:
        """For one that answers no more: how it died, if a kernel did that and nothing else."""


def server_for(device: Device, cc: str) -> Server:
    return Emulator(cc) if device.kind == "qemu" else NetworkServer(device)


class Emulator:
    """qemu-user, as a child of the worker, under the worker's own limits."""

    def __init__(self, cc: str) -> None:
        self._cc = cc
        self._words = SESSION_DIED

    @contextlib.contextmanager
    def session(self, seconds: int, *, is_first: bool) -> Iterator[Any]:
        with tempfile.TemporaryDirectory() as folder:
            try:
                with marker.waiting_for_device(math.inf), in_tvm():
                    session = emulator.start_emulator(_emulator_command(self._cc), folder)
                    pid = session.get_function("server.pid")()
            except (OSError, TvmError) as error:
                raise DeviceFailure(f"The emulator cannot start: {error}") from None
            try:
                yield session
            finally:
                os.kill(pid, signal.SIGKILL)  # one that is dying already keeps its own signal
                status = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
                if status and status.si_code != os.CLD_EXITED:
                    self._words = signal.Signals(status.si_status).name
                _close(session)  # which signals the pid too, so it must still be ours
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, 0)

    def last_words(self) -> str:
        return self._words

    def outlived_its_session(self) -> str | None:
        return None


@functools.cache
def _emulator_command(cc: str) -> list[str]:
    with locked(_shared_file("qemu")):  # so that xdist's workers download it once
        return emulator.emulator_command(cc)


class NetworkServer:
    """An RPC server, or any that a tracker hands out for a key."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._address = device.host, device.port
        with contextlib.suppress(ValueError):
            if 0 < network.patience() < math.inf:
                return
        raise DeviceFailure("PYTEST_TVM_DEVICE_WAIT must be a number of seconds, such as 120.")

    @contextlib.contextmanager
    def session(self, seconds: int, *, is_first: bool) -> Iterator[Any]:
        with marker.waiting_for_device(math.inf):
            session = self._connect(seconds, is_first)
        # The server ends a hang by itself, so a longer silence means that it is unplugged.
        with marker.waiting_for_device(seconds + network.patience()), in_use(str(self._device)):
            try:
                yield session
            finally:
                _close(session)

    def last_words(self) -> str:
        return SESSION_DIED

    def outlived_its_session(self) -> str | None:
        """TVM's Python server stops answering after a crash, but keeps its port open."""
        with contextlib.suppress(OSError), socket.create_connection(self._address, 2) as link:
            # A tunnel accepts too, and hangs up once it finds nothing at its other end.
            is_silent = not select.select([link], [], [], 2)[0]
            return SERVER_DIED if is_silent else None
        return None

    def _connect(self, seconds: int, is_first: bool) -> Any:
        device = self._device

        def found(host: str, port: int) -> None:
            self._address = host, port

        try:
            return network.connect(
                str(device),
                seconds,
                may_be_down=not is_first,
                is_worth_waiting=lambda: _is_in_use(device),
                found=found,
            )
        except TimeoutError:
            is_refusal = False
            reason = (
                f"the tracker had no free server with the key {device.key!r}"
                if device.kind == "tracker"
                else "it did not answer: it is unplugged, is busy with another client, or has "
                "stopped serving after a crash"
            )
        except ConnectionError as error:
            is_refusal, reason = is_first, _plain(str(error))
        waited = f" within {network.patience():g} s (PYTEST_TVM_DEVICE_WAIT)"
        raise DeviceFailure(
            f"The device {device} cannot be reached{'' if is_refusal else waited}: {reason}. "
            "Start or free its server, or compile without running: --tvm-device=none."
        )


def _plain(reason: str) -> str:
    meanings = {
        "Connect to": "nothing listens there",
        "refused": "nothing listens there",
        "matches key": "its server wants another key, as in rpc://host:port/key",
        "not TVM RPC server": "what listens there is not an RPC server",
        "cannot obtain address": "its host name is unknown",
        "RecvAll": "it hung up, as a tracker or any other kind of server would",
    }
    known = (meaning for words, meaning in meanings.items() if words in reason)
    return next(known, reason.strip().rpartition("\n")[2])


def _close(session: Any) -> None:
    """At once, although a traceback may still hold some of its objects."""
    with contextlib.suppress(TvmError), in_tvm():
        session.get_function("CloseRPCConnection")()


@contextlib.contextmanager
def in_use(device: str) -> Iterator[None]:
    """Tells this machine's other workers that the device is busy with one of us, and alive."""
    file, done = _shared_file(device), threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                file.touch()

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        with contextlib.suppress(OSError):
            file.unlink()


def _is_in_use(device: Device) -> bool:
    try:
        return time.time() - _shared_file(str(device)).stat().st_mtime < 4 * _HEARTBEAT_SECONDS
    except OSError:
        return False


def _shared_file(name: str) -> Path:
    """Beside the worker's own temporary folder."""
    digest = hashlib.sha256(f"{Path.home()} {name}".encode()).hexdigest()[:16]
    return Path(tempfile.gettempdir()).with_name(f"pytest-tvm-device-{digest}")
