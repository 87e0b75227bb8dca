"""pytest's end of the line to the host and its worker."""

import contextlib
import importlib.metadata
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from pytest_tvm.core.errors import CaseUsageError, PluginError, UsageError
from pytest_tvm.core.releases import ffi_advice
from pytest_tvm.isolation.processes import kill_tree
from pytest_tvm.isolation.protocol import Death, Replace, Reply, Request

#: Forking after the import is known to be safe on Linux only.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class WorkerDiedError(Exception):
    def __init__(self, death: Death, log: str) -> None:
        super().__init__(death)
        self.death = death
        self.log = log


class Worker:
    def __init__(self, folder: Path, threads: int) -> None:
        """The worker runs in `folder`, and finds the user's pipelines there too."""
        self._folder = folder
        self._threads = threads
        self._host: subprocess.Popen[bytes] | None = None
        self._environment: dict[str, str] | None = None
        self._preloaded: set[str] = set()
        #: How many jobs the present worker has run.
        self.jobs_run = 0
        self.resident_bytes = 0
        #: What the last job printed.
        self.log = ""

    def start(self) -> None:
        """Begin importing TVM in the background."""
        if self._host:
            return
        self.scratch = Path(tempfile.mkdtemp(prefix="pytest-tvm-"))
        variables = {
            "TVM_NUM_THREADS": str(self._threads),
            "TVM_BIND_THREADS": "0",
            "ORT_DISABLE_TELEMETRY": "1",
            **os.environ,
            "OPENBLAS_NUM_THREADS": "1",  # a thread pool in the host would make forking unsafe
            "TMPDIR": str(self.scratch),
        }
        self._host_log = tempfile.TemporaryFile()  # noqa: SIM115
        self._host = subprocess.Popen(
            [sys.executable, "-P", "-m", "pytest_tvm.isolation.host", str(self.scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._host_log,
            cwd=self._folder,
            env=variables,
            start_new_session=True,  # Ctrl-C is for pytest, which then closes this
        )
        self._send((os.getpid(), sys.path, START_METHOD))

    @property
    def environment(self) -> dict[str, str]:
        self.start()
        if self._environment is None:
            greeting = self._receive()
            if not isinstance(greeting, dict):
                self._host_log.seek(0)
                reason = greeting or self._host_log.read()[-1000:].decode(errors="replace")
                self.close()
                raise UsageError(_import_failure(reason.strip() or "the import crashed"))
            self._environment = greeting
        return self._environment

    def call(self, job: str, *args: Any, seconds: float, memory: int, **kwargs: Any) -> Any:
        """Run a function of `worker.jobs`. Raises WorkerDiedError if it never returns."""
        search_path = [*sys.path, str(self._folder)]  # pytest adds to it while it collects
        payload = pickle.dumps((job, args, kwargs, search_path), pickle.HIGHEST_PROTOCOL)
        try:
            _ = self.environment
            self._send(Request(payload, seconds, memory))
            reply: Reply | None = self._receive()
        except BaseException:  # after Ctrl-C or pytest-timeout, its answer would come unasked
            self.close()
            raise
        if reply is None:
            self.close()
            raise PluginError("The process that supervises TVM was killed.")
        self.log, self.resident_bytes = reply.log, reply.resident_bytes
        if isinstance(reply.body, Death):
            self.jobs_run = self.resident_bytes = 0
            raise WorkerDiedError(reply.body, reply.log)
        self.jobs_run += 1
        kind, content = pickle.loads(reply.body)
        if kind == "value":
            return content
        self.retire()
        if kind == "memory":
            raise WorkerDiedError(Death("memory", "", content), reply.log)
        raise CaseUsageError(content) if kind == "usage" else PluginError(content)

    def retire(self) -> None:
        """Replace the worker, unless it is still unused."""
        if self.jobs_run:
            self._send(Replace())
        self.jobs_run = self.resident_bytes = 0

    def preload(self, module: str) -> None:
        """Import a slow module once, for all later workers."""
        if self._host and module not in self._preloaded:
            self._preloaded.add(module)
            self._send(Replace((module,)))
            self.jobs_run = self.resident_bytes = 0

    def close(self) -> None:
        if self._host is None:
            return
        host, self._host = self._host, None
        self._environment = None
        self.jobs_run = self.resident_bytes = 0
        kill_tree(host.pid)
        with contextlib.suppress(OSError), host:
            self._host_log.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _send(self, message: object) -> None:
        assert self._host is not None
        assert self._host.stdin is not None
        with contextlib.suppress(OSError):  # the next read shows that the host is gone
            pickle.dump(message, self._host.stdin, pickle.HIGHEST_PROTOCOL)
            self._host.stdin.flush()

    def _receive(self) -> Any:
        assert self._host is not None
        assert self._host.stdout is not None
        try:
            return pickle.load(self._host.stdout)
        except (EOFError, pickle.UnpicklingError):
            return None


def _import_failure(reason: str) -> str:
    try:
        installed = map(importlib.metadata.version, ("apache-tvm", "apache-tvm-ffi"))
        advice = ffi_advice(*installed)
    except importlib.metadata.PackageNotFoundError:
        advice = "Install it with: pip install apache-tvm"
    check = 'Check it with: python -c "import tvm.relax, onnxruntime"'
    return f"TVM or onnxruntime cannot be imported: {reason}\n{advice or check}"
