"""Reaching an RPC server. repro.py holds a copy, so it needs nothing of the plugin."""

import contextlib
import os
import queue
import socket
import struct
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit


def patience() -> float:
    """How many seconds a device may take to be free, or to come back."""
    return float(os.environ.get("PYTEST_TVM_DEVICE_WAIT") or 60)


def connect(
    address: str,
    seconds: int,
    *,
    may_be_down: bool = True,
    is_worth_waiting: Callable[[], bool] = lambda: False,
    found: Callable[[str, int], None] = lambda host, port: None,
) -> Any:
    """A session that the server ends after `seconds`, so that a hang cannot keep the device."""
    answers: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def ask() -> None:  # in a thread, because TVM's own connect waits for ever
        from tvm import rpc

        try:
            url = urlsplit(address)
            host, port, key = url.hostname or "", url.port or 0, url.path.strip("/")
            if url.scheme == "tracker":
                host, port, key = ask_tracker(host, port, key)
            found(host, port)
            answers.put(rpc.connect(host, port, key, session_timeout=seconds))
        except (OSError, RuntimeError, ValueError) as error:  # TVM's own are RuntimeErrors
            answers.put(error)

    deadline, answer = time.monotonic() + patience(), None
    threading.Thread(target=ask, daemon=True).start()
    while time.monotonic() < deadline:
        with contextlib.suppress(queue.Empty):
            answer = answers.get(timeout=0.2)
            if not isinstance(answer, Exception):
                return answer
            if not may_be_down:
                break
            time.sleep(0.2)
            threading.Thread(target=ask, daemon=True).start()
        if is_worth_waiting():
            deadline = time.monotonic() + patience()
    raise ConnectionError(str(answer)) if answer else TimeoutError()


def ask_tracker(host: str, port: int, key: str) -> tuple[str, int, str]:
    """The address and the one-time key of a free server."""
    from tvm.rpc import base

    with socket.create_connection((host, port)) as tracker:
        magic = struct.pack("<i", base.RPC_TRACKER_MAGIC)
        tracker.sendall(magic)
        if tracker.recv(4) != magic:
            raise ConnectionError("what listens there is not an RPC tracker")
        base.sendjson(tracker, [base.TrackerCode.REQUEST, key, "", 1])
        host, port, key = base.recvjson(tracker)[1]
        return host, port, key
