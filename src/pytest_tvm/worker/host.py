"""The host: a process that imports TVM once, starts workers, and watches them.

It runs no native code after that import. So it is safe to fork, and always free to notice a
limit or the death of pytest, even while a worker hangs holding the GIL.
"""

import contextlib
import gc
import importlib
import multiprocessing
import os
import pickle
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path
from typing import IO, Any

import psutil

from pytest_tvm.core.marker import Mark, Marker
from pytest_tvm.isolation.processes import kill_tree
from pytest_tvm.isolation.protocol import PID, Death, Hello, Pulse, Request, Response

_POLLS_IN_A_SECOND = 20
_LOG_BYTES = 8000


class OrphanedError(Exception):
    """pytest is gone."""


class Host:
    """Keeps one worker ready, and ends it when it breaks a limit."""

    def __init__(self, scratch: Path, parent: psutil.Process, start_method: str) -> None:
        self._context: Any = multiprocessing.get_context(start_method)
        self._parent = parent
        self._log = scratch / "worker.log"
        self._log.touch()
        self._marker = Marker(self._context.RawValue(Mark))
        self._start_worker()

    def run(self, request: Request, tell: Callable[[Pulse], None]) -> Response:
        if not self._worker.is_alive():
            self.replace_worker()
        os.truncate(self._log, 0)
        self._marker.restart(request.seconds)
        try:
            self._connection.send_bytes(request.job)
            body: bytes | Death = self._watch(request, tell) or self._connection.recv_bytes()
        except (EOFError, OSError):
            self._worker.join(5)
            body = Death("crash", _describe_exit(self._worker.exitcode), self._marker.position())
        resident = self._resident_bytes(with_children=False)
        mark, seconds = self._marker.mark, self._marker.seconds()
        reply = Response(body, self._read_log(), resident, seconds, mark.shares_kernels)
        if isinstance(body, Death) or mark.is_spent:
            self.replace_worker()
        return reply

    def replace_worker(self) -> None:
        self.stop()
        self._start_worker()

    def stop(self) -> None:
        kill_tree(self._worker.pid)
        self._worker.join()
        self._worker.close()
        self._connection.close()

    def _start_worker(self) -> None:
        from pytest_tvm.worker.serve import serve

        self._connection, theirs = self._context.Pipe()
        arguments = (theirs, self._connection, self._marker.mark, self._log)
        self._worker = self._context.Process(target=serve, args=arguments)
        self._worker.start()
        theirs.close()

    def _watch(self, request: Request, tell: Callable[[Pulse], None]) -> Death | None:
        """Wait until the worker answers, dies or breaks a limit."""
        polls, told = 0, ""
        while not wait([self._connection], 1 / _POLLS_IN_A_SECOND):
            if not self._worker.is_alive():
                raise EOFError
            if not self._parent.is_running() or self._parent.status() == psutil.STATUS_ZOMBIE:
                raise OrphanedError
            position = self._marker.position()
            if overdue := self._marker.overdue():
                return Death(overdue, "", position)
            polls += 1
            is_due = polls % _POLLS_IN_A_SECOND == 0
            if is_due or told != self._marker.progress():
                tell(Pulse(position.stage, told := self._marker.progress()))
            if self._resident_bytes(with_children=is_due) > request.memory_bytes:
                return Death("memory", "", position)
        return None

    def _resident_bytes(self, *, with_children: bool) -> int:
        try:
            worker = psutil.Process(self._worker.pid)
            family = [worker, *(worker.children(recursive=True) if with_children else ())]
            return sum(process.memory_info().rss for process in family)
        except psutil.Error:
            return 0

    def _read_log(self) -> str:
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - _LOG_BYTES))
            return file.read(_LOG_BYTES).decode(errors="replace")


def _describe_exit(code: int | None) -> str:
    with contextlib.suppress(ValueError):
        if code is not None and code < 0:
            return signal.Signals(-code).name
    return f"exit code {code}"


def _send(replies: IO[bytes], message: object) -> None:
    pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
    replies.flush()


def _serve(requests: IO[bytes], replies: IO[bytes], hello: Hello, nursery: int | None) -> None:
    parent = psutil.Process(hello.parent_pid)
    gc.disable()
    try:
        from pytest_tvm.backends.environment import versions
        from pytest_tvm.backends.internals import read_frontend
        from pytest_tvm.worker import serve  # noqa: F401
    except Exception as error:
        _send(replies, "".join(traceback.format_exception_only(error)).strip())
        return
    read_frontend()  # a failure spends its worker, so each would take a tenth of a second for it
    gc.freeze()  # collections in a worker then skip all of this, and copy none of its pages
    gc.enable()
    if nursery is not None:
        _open_nursery(socket.socket(fileno=nursery))
    host = Host(hello.scratch, parent, hello.start_method)
    try:
        _send(replies, versions())
        while True:
            request = pickle.load(requests)
            if isinstance(request, Request):
                _send(replies, host.run(request, lambda pulse: _send(replies, pulse)))
                continue
            with contextlib.suppress(Exception):  # the job that needs a module will say so
                list(map(importlib.import_module, request.imports))
            gc.freeze()
            host.replace_worker()
    finally:
        host.stop()


def _open_nursery(line: socket.socket) -> None:
    """A fork that stays as the host is now, and forks further hosts on the streams it is sent."""
    if os.fork():
        line.close()
        return
    try:
        while streams := socket.recv_fds(line, 1, 3)[1]:
            if not (pid := os.fork()):
                line.close()
                _become_host(streams)
            list(map(os.close, streams))
            line.send(PID.pack(pid))
    finally:
        os._exit(0)


def _become_host(streams: list[int]) -> None:
    os.setsid()
    for standard, stream in enumerate(streams):
        os.dup2(stream, standard)
        os.close(stream)
    main(None)


def main(nursery: int | None) -> None:
    """`nursery` is the socket on which further hosts are asked for."""
    # Libraries print, so the conversation moves off the standard streams.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # A worker that held these open would hide the host's death from pytest.
        null = os.open(os.devnull, os.O_RDWR)
        ends = (requests.fileno(), replies.fileno())
        os.register_at_fork(after_in_child=lambda: [os.dup2(null, end) for end in ends])
    with contextlib.suppress(EOFError):
        hello: Hello = pickle.load(requests)
        sys.path[:], tempfile.tempdir = hello.search_path, None
        os.environ.update(hello.variables)  # a fork has those of another host
        with contextlib.suppress(EOFError, BrokenPipeError, OrphanedError, psutil.NoSuchProcess):
            _serve(requests, replies, hello, nursery)
        shutil.rmtree(hello.scratch, ignore_errors=True)
    os._exit(0)  # TVM's destructors take time and can crash


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else None)
