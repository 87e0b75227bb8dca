"""The worker's side: a loop that runs jobs. Importing this imports TVM."""

import os
import pickle
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.marker import marker
from pytest_tvm.worker import ir as evidence
from pytest_tvm.worker.backends import compiler, environment
from pytest_tvm.worker.judge.mismatch import judge
from pytest_tvm.worker.run import check


def preflight(targets: list[str], pipelines: list[str]) -> None:
    for target in targets:
        environment.make_target(target)
    for pipeline in pipelines:
        compiler.check_pipeline(pipeline)


def run_script(script: Path) -> int:
    """As a child of the worker, the script ends with it."""
    command = [sys.executable, str(script)]
    return subprocess.run(command, cwd=script.parent.parent, check=False).returncode


def loaded_files() -> list[str]:
    """The code that this process has loaded, outside Python's own library."""
    modules = [m for name, m in list(sys.modules.items()) if not _is_standard(name)]
    files = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    if hasattr(psutil.Process, "memory_maps"):
        mapped = (each.path for each in psutil.Process().memory_maps())
        files.update(path for path in mapped if ".so" in path or path.endswith((".dll", ".pyd")))
    # macOS has no memory maps, so TVM's libraries are also looked for where it keeps them.
    folders = [Path(sys.modules[name].__file__ or "").parent for name in ("tvm", "tvm_ffi")]
    folders += [folders[0].parents[1] / "build", Path(os.environ.get("TVM_LIBRARY_PATH", "lib"))]
    for folder in folders:
        files.update(
            str(p) for place in (folder, folder / "lib") for p in place.glob("*tvm*.dylib")
        )
    return sorted(file for file in files if isinstance(file, str) and Path(file).is_file())


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


_JOBS: list[Callable[..., Any]] = [
    check,
    judge,
    evidence.subject,
    evidence.save_values,
    evidence.dump_ir,
    evidence.first_wrong_pass,
    evidence.simplify,
    preflight,
    run_script,
    loaded_files,
]


def serve(connection: Connection, hosts_end: Connection, mark: Any, log: Path) -> None:
    hosts_end.close()  # or the end of the host would go unnoticed
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # so that whatever a job starts can be killed with it
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    warnings.simplefilter("ignore")
    marker.mark = mark
    jobs = {job.__name__: job for job in _JOBS}
    while True:
        try:
            name, args, kwargs, sys.path[:] = pickle.loads(connection.recv_bytes())
        except EOFError:
            return
        try:
            reply = pickle.dumps(("value", jobs[name](*args, **kwargs)), pickle.HIGHEST_PROTOCOL)
        except UsageError as error:
            reply = pickle.dumps(("usage", str(error)))
        except MemoryError:
            reply = pickle.dumps(("memory", marker.position()))
        except Exception:
            reply = pickle.dumps(("bug", traceback.format_exc()))
        sys.stdout.flush()
        sys.stderr.flush()
        connection.send_bytes(reply)
