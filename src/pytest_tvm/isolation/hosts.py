"""Starting a host: as a new interpreter, or as a fork of one that has imported TVM already."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import psutil

from pytest_tvm.isolation.processes import kill_tree
from pytest_tvm.isolation.protocol import PID, Hello


class HostProcess:
    """A running host, and the pipes to it."""

    def __init__(self, hello: Hello, folder: Path, like: "HostProcess | None") -> None:
        """It is a fork of `like` if that can be had. Otherwise it starts in `folder`."""
        (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
        self._requests, self._replies = os.fdopen(ours_out, "wb"), os.fdopen(ours_in, "rb")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._interpreter: subprocess.Popen[bytes] | None = None
        self._nursery: socket.socket | None = None
        self._forks: list[psutil.Process] = []
        self._forking = threading.Lock()
        streams = [theirs_in, theirs_out, self._log.fileno()]
        try:
            self._process = (like and like._fork(streams)) or self._start(hello, folder, streams)
        finally:
            os.close(theirs_in)
            os.close(theirs_out)
        self.send(hello)

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # the next read shows that the host is gone
            pickle.dump(message, self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()

    def receive(self) -> Any:
        """None if the host is gone."""
        try:
            return pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            return None

    def last_words(self) -> str:
        self._log.seek(0)
        return self._log.read()[-1000:].decode(errors="replace")

    def kill(self) -> None:
        """Its forks work for other threads, and live on."""
        if self._process.is_running():  # or the number may be another's by now
            kill_tree(self._process.pid, sparing=self._forks)

    def close(self) -> None:
        self.kill()
        for stream in (self._requests, self._replies, self._log):
            with contextlib.suppress(OSError):
                stream.close()
        if self._nursery:
            self._nursery.close()
        if self._interpreter:
            self._interpreter.wait()

    def _start(self, hello: Hello, folder: Path, streams: list[int]) -> psutil.Process:
        with contextlib.ExitStack() as stack:
            passed = []
            if hello.start_method == "fork":
                self._nursery, theirs = socket.socketpair()
                passed.append(stack.enter_context(theirs).fileno())
            self._interpreter = subprocess.Popen(
                [sys.executable, "-P", "-m", "pytest_tvm.worker.host", *map(str, passed)],
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                pass_fds=passed,
                cwd=folder,
                env=hello.variables,
                start_new_session=True,  # Ctrl-C is for pytest, which then closes this
            )
        return psutil.Process(self._interpreter.pid)

    def _fork(self, streams: list[int]) -> psutil.Process | None:
        """Waits until TVM is imported. None if this host has ended, or cannot fork."""
        with self._forking, contextlib.suppress(OSError, psutil.NoSuchProcess):
            if self._nursery:
                socket.send_fds(self._nursery, [b"\0"], streams)
                if answer := self._nursery.recv(PID.size):
                    self._forks.append(psutil.Process(*PID.unpack(answer)))
                    return self._forks[-1]
        return None
