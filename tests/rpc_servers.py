"""TVM's own RPC server and tracker, on 127.0.0.1. Run as a script, this is the one that forks them.

Importing TVM takes longer than most tests do, so one process imports it and forks each server.
"""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as held:
        return held.getsockname()[1]


@dataclass
class Server:
    pid: int
    port: int
    #: Its temporary folder, where uploads go.
    folder: Path

    @property
    def address(self):
        return f"rpc://{HOST}:{self.port}"

    @property
    def option(self):
        return f"--tvm-device={self.address}"

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def wait_for_its_port(self):
        """A session's process has the listening socket too, and may die later than the server."""
        for _ in range(1000):
            with contextlib.suppress(OSError), socket.create_server((HOST, self.port)):
                return
            time.sleep(0.01)


class Servers:
    def __init__(self, folder):
        self._folder, self._started = folder, []
        self._forker = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"TVM_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )

    def start(self, **settings):
        """See `_serve` for the settings."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        settings = {"port": free_port(), "folder": str(folder)} | settings
        print(json.dumps(settings), file=self._forker.stdin, flush=True)
        answer = self._forker.stdout.readline().strip()
        assert answer.isdecimal(), f"The server did not start: {answer}"
        self._started.append(Server(int(answer), settings["port"], folder))
        return self._started[-1]

    def kill_all(self):
        for server in self._started:
            server.kill()

    def close(self):
        self.kill_all()
        self._forker.communicate()


def _serve(port, folder, is_tracker=False, tracker=None, key="", restarts=True, file_limit=None):
    """Without `restarts`, it is what `python -m tvm.exec.rpc_server` runs."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answer = os.fdopen(os.dup(1), "w")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    tempfile.tempdir = folder
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    while True:
        os.chdir(folder)  # a crash leaves it in a folder that is gone
        try:
            if is_tracker:
                state = PopenTrackerServerState(HOST, port, port + 1)
            else:
                joined = tracker and (HOST, tracker)
                state = PopenRPCServerState(HOST, port, port + 1, tracker_addr=joined, key=key)
        except (OSError, ValueError) as error:  # without a line, `start` would wait for ever
            print(error, file=answer, flush=True)
            raise
        if not answer.closed:
            with answer:
                print(os.getpid(), file=answer)
        state.thread.join()
        if not restarts:
            signal.pause()
        state.sock.close()


if __name__ == "__main__":
    import tvm.relax  # noqa: F401
    from tvm.rpc.server import PopenRPCServerState

    with contextlib.suppress(ImportError):
        from tvm.rpc.tracker import PopenTrackerServerState

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if os.fork() == 0:
            try:
                _serve(**json.loads(line))
            finally:
                os._exit(1)
