"""pytest's end of the line to the host and its worker."""

import contextlib
import importlib.metadata
import os
import pickle
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pytest_tvm.core.case import Case
from pytest_tvm.core.device import DeviceError, KernelDiedError
from pytest_tvm.core.errors import PluginError, UsageError
from pytest_tvm.core.jobs import CheckInternals, Job
from pytest_tvm.core.locks import in_use, scratch_folder
from pytest_tvm.core.releases import ffi_advice
from pytest_tvm.core.toolchain import Installation
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.isolation.hosts import HostProcess
from pytest_tvm.isolation.machine import GB, memory_bytes
from pytest_tvm.isolation.protocol import Death, Hello, Pulse, Replace, Request, Response

#: Forking after the import is known to be safe on Linux only.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
#: Between models, a worker is replaced once it has grown or worked this much.
_WORN_BYTES, _WORN_JOBS = GB, 500

T = TypeVar("T")


class WorkerDiedError(Exception):
    """A job crashed or broke a limit."""

    def __init__(self, death: Death, log: str) -> None:
        super().__init__(death, log)
        self.death = death
        self.log = log


@dataclass(frozen=True)
class Reply(Generic[T]):
    """What came of one job."""

    body: T | Exception
    #: The end of what it wrote to stdout and stderr.
    log: str
    #: The time spent in each stage.
    seconds: dict[str, float]
    #: Whether TVM had run nothing else in its worker, and no other worker had a part in it.
    was_fresh: bool

    def answer(self) -> T:
        """Raises what the job raised, or WorkerDiedError."""
        if isinstance(self.body, Exception):
            raise self.body
        return self.body


class Worker:
    """Runs jobs in a child process, which it replaces whenever that can no longer be trusted."""

    def __init__(
        self,
        folder: Path,
        threads: int,
        tvm: Installation | None = None,
        like: "Worker | None" = None,
    ) -> None:
        """It starts in `folder`, from which relative paths in the environment count.

        `like` has the same TVM, whose import this one can take over.
        """
        self.threads = threads
        self._folder = folder
        self._tvm = tvm or Installation()
        self._like = like
        self._host: HostProcess | None = None
        self._environment: dict[str, str] | None = None
        self._degraded: list[str] | None = None
        self._preloaded: set[str] = set()
        self._last_subject: Case | Trial | None = None
        self._jobs_run = self._resident_bytes = 0
        #: Whether the present worker has yet to run TVM.
        self._is_fresh = True
        self._was_interrupted = False

    def start(self) -> None:
        """Begin importing TVM in the background."""
        if self._was_interrupted:
            self.close()
        if self._host:
            return
        self.scratch = scratch_folder(os.urandom(8).hex())
        self._held = contextlib.ExitStack()
        self._held.enter_context(in_use(self.scratch))
        variables = {
            "TVM_NUM_THREADS": str(self.threads),
            "TVM_BIND_THREADS": "0",
            # With torch installed, importing TVM would start CUDA, which a fork cannot inherit.
            "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
            "ORT_DISABLE_TELEMETRY": "1",
            # Huge pages: faulting in small ones takes longer than copying weights into them.
            # With a fixed threshold, glibc hands back each large block that is freed.
            "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=1048576",
            **os.environ,
            "OPENBLAS_NUM_THREADS": "1",  # a thread pool in the host would make forking unsafe
            "TMPDIR": str(self.scratch),
        }
        if self._tvm.has_libraries:
            variables.pop("TVM_LIBRARY_PATH", None)
        hello = Hello(os.getpid(), self.scratch, self._search_path(), variables, START_METHOD)
        self._host = HostProcess(hello, self._folder, self._like._host if self._like else None)

    @property
    def environment(self) -> dict[str, str]:
        self.start()
        if self._environment is None:
            greeting = self._line.receive()
            if not isinstance(greeting, dict):
                reason = greeting or self._line.last_words()
                self.close()
                reason = reason.strip() or "the import crashed"
                raise UsageError(reason if self._tvm.path else _import_failure(reason))
            self._environment = greeting
        return self._environment

    @property
    def is_up(self) -> bool:
        """Whether TVM has been imported."""
        return self._environment is not None

    @property
    def warning(self) -> str | None:
        """Says what is degraded, if this TVM's private code is not understood. It asks once."""
        if self._degraded is None:
            reply = self.run(CheckInternals(), self._folder, lambda pulse: None)
            failed = ["errors may get the wrong status or cause"]
            self._degraded = failed if isinstance(reply.body, Exception) else reply.body
        if not self._degraded:
            return None
        return (
            f"pytest-tvm does not fully understand TVM {self.environment['tvm']}, so "
            f"{'; '.join(self._degraded)}. A newer pytest-tvm may."
        )

    def run(
        self, job: Job[T], folder: Path, hear: Callable[[Pulse], None], kernels: Path | None = None
    ) -> Reply[T]:
        """The job runs in `folder`, and finds the user's pipelines there too.

        Its builds share machine code with all others that name the folder `kernels`.
        """
        self.start()
        for module in job.slow_imports:
            self.preload(module)
        if self._is_unfit_for(job):
            self.retire()
        was_fresh = self._is_fresh
        self._last_subject = job.subject or self._last_subject
        search_path = [*self._search_path(), str(folder)]
        payload = pickle.dumps((job, folder, search_path, kernels), pickle.HIGHEST_PROTOCOL)
        try:
            _ = self.environment
            self._line.send(Request(payload, job.limits.seconds, memory_bytes(job.limits)))
            response = self._await_response(hear)
        except BaseException:  # after Ctrl-C or pytest-timeout, its answer would come unasked
            self.close()
            raise
        if response is None:
            self.close()
            raise PluginError("The process that supervises TVM was killed.")
        was_fresh &= not response.shared_kernels
        return Reply(self._take(response, job), response.log, response.seconds, was_fresh)

    def retire(self) -> None:
        """Replace the worker, unless it is still unused."""
        if self._jobs_run:
            self._line.send(Replace())
        self._forget_worker()

    def preload(self, module: str) -> None:
        """Import a slow module once, for all later workers."""
        if self._host and module not in self._preloaded:
            self._preloaded.add(module)
            self._line.send(Replace((module,)))
            self._forget_worker()

    def interrupt(self) -> None:
        """End the job that another thread is waiting for."""
        if host := self._host:
            self._was_interrupted = True
            host.kill()

    def close(self) -> None:
        if self._host is None:
            return
        host, self._host, self._was_interrupted = self._host, None, False
        self._environment, self._preloaded = None, set()
        self._forget_worker()
        host.close()
        self._held.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _search_path(self) -> list[str]:
        """pytest adds to its own while it collects."""
        return [*map(str, self._tvm.path), *sys.path]

    def _take(self, response: Response, job: Job[T]) -> T | Exception:
        """The job's answer or exception. The worker is replaced if the job has spent it."""
        if isinstance(body := response.body, Death):
            self._forget_worker()
            if body.kind == "device":
                return DeviceError(
                    "The device went silent during a run: it is unplugged or frozen."
                )
            return WorkerDiedError(body, response.log)
        self._jobs_run += 1
        self._resident_bytes = response.resident_bytes
        self._is_fresh &= not job.uses_tvm
        answer: T | Exception = pickle.loads(body)
        if isinstance(answer, NoVerdictError):
            return answer
        if isinstance(answer, Exception) or job.spends_worker(answer):
            self.retire()
        if isinstance(answer, MemoryError):
            return WorkerDiedError(Death("memory", "", answer.args[0]), response.log)
        if isinstance(answer, KernelDiedError):
            return WorkerDiedError(Death(*answer.args), response.log)
        return answer

    def _is_unfit_for(self, job: Job[T]) -> bool:
        last, subject = self._last_subject, job.subject
        if job.alone and not self._is_fresh:
            return True
        if not (self._jobs_run and last and subject):
            return False
        is_worn = self._resident_bytes > _WORN_BYTES or self._jobs_run > _WORN_JOBS
        is_patched = last.toolchain.patches_tvm and last.toolchain != subject.toolchain
        return is_patched or (is_worn and last.label != subject.label)

    def _forget_worker(self) -> None:
        self._jobs_run, self._resident_bytes, self._is_fresh = 0, 0, True

    @property
    def _line(self) -> HostProcess:
        assert self._host is not None
        return self._host

    def _await_response(self, hear: Callable[[Pulse], None]) -> Response | None:
        message: Response | Pulse | None = self._line.receive()
        while isinstance(message, Pulse):
            hear(message)
            message = self._line.receive()
        return message


def _import_failure(reason: str) -> str:
    try:
        installed = map(importlib.metadata.version, ("apache-tvm", "apache-tvm-ffi"))
        advice = ffi_advice(*installed)
    except importlib.metadata.PackageNotFoundError:
        advice = "Install it with: pip install apache-tvm"
    check = 'Check it with: python -c "import tvm.relax, onnxruntime"'
    return f"TVM or onnxruntime cannot be imported: {reason}\n{advice or check}"
