"""The worker's loop, and the function behind each job. Importing this imports TVM."""

import ctypes
import os
import pickle
import signal
import sys
import traceback
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from pytest_tvm.backends import environment, internals, lowering
from pytest_tvm.backends.availability import why_unavailable
from pytest_tvm.backends.builds import Builds
from pytest_tvm.backends.devices.linker import linker_for
from pytest_tvm.backends.devices.remote import KernelDeath
from pytest_tvm.backends.devices.servers import DeviceFailure, in_use
from pytest_tvm.backends.kernels import kernel_store
from pytest_tvm.backends.onnxruntime_session import contrib_inputs
from pytest_tvm.core import jobs
from pytest_tvm.core.device import DeviceError, KernelDiedError
from pytest_tvm.core.errors import (
    CaseUsageError,
    InvalidModelError,
    PluginError,
    UsageError,
    full_disk,
    is_disk_full,
)
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Status
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.judging.in_worker.mismatch import judge_mismatch
from pytest_tvm.judging.in_worker.outputs import run
from pytest_tvm.judging.in_worker.stale import naming_stale_memory
from pytest_tvm.worker import imports, inner_values, ir
from pytest_tvm.worker.converted import converted_operators
from pytest_tvm.worker.look_inside import Looker
from pytest_tvm.worker.measure import measure
from pytest_tvm.worker.prepare import variations
from pytest_tvm.worker.prepare.preparer import Preparer
from pytest_tvm.worker.prepare.resample import resample
from pytest_tvm.worker.prepare.step_past import step_past
from pytest_tvm.worker.script import run_script
from pytest_tvm.worker.split.cutting import cut_chain
from pytest_tvm.worker.split.joining import join_chain
from pytest_tvm.worker.split.weighing import weigh

_PR_SET_PDEATHSIG = 1


class _Handlers:
    """Answers jobs. What it keeps between them only saves time: any worker can take any job."""

    def __init__(self) -> None:
        self._builds = Builds()
        self._preparer = Preparer()
        self._looker = Looker(self._builds)

    def answer(self, job: jobs.Job[Any]) -> object:
        match job:
            case jobs.CheckToolchain(toolchain):
                return why_unavailable(toolchain)
            case jobs.Prepare():
                self._builds.keep_only(job.case.label)
                return self._preparer.prepare(job)
            case jobs.Vary():
                return variations.vary(job)
            case jobs.StepPast():
                return step_past(job)
            case jobs.Rewrite():
                return variations.rewrite(job)
            case jobs.Resample():
                return resample(job)
            case jobs.Weigh(trial):
                return weigh(trial)
            case jobs.CutChain():
                return cut_chain(job)
            case jobs.JoinChain():
                return join_chain(job)
            case jobs.SaveValues(finding, path):
                inner_values.save_values(finding, path)
                return None
            case jobs.SymbolicShapes(finding):
                return inner_values.symbolic_shapes(finding)
            case jobs.RunTrial():
                return run(job, self._builds)
            case jobs.LookInside():
                return self._looker.look_inside(job)
            case jobs.Measure():
                return measure(job, self._builds)
            case jobs.JudgeNodes(finding):
                return naming_stale_memory(judge_mismatch(finding, self._builds), self._builds)
            case jobs.DumpIr():
                ir.dump_ir(job)
                return None
            case jobs.FirstWrongPass(finding, folder):
                return ir.first_wrong_pass(finding, folder)
            case jobs.ImportedTypes(finding):
                return imports.relax_types(finding)
            case jobs.FindSource():
                return imports.find_source(job)
            case jobs.ContribInputs(domain, op):
                return contrib_inputs(domain, op)
            case jobs.IsDecomposed(finding):
                return ir.is_decomposed(finding)
            case jobs.PrintIr():
                return ir.print_ir(job, self._builds)
            case jobs.MissingCpuFeatures(finding):
                return environment.missing_cpu_features(finding.trial.toolchain)
            case jobs.RunScript():
                with in_use(job.device):
                    return run_script(job)
            case jobs.FindLinker(toolchain):
                return linker_for(toolchain)
            case jobs.ConvertedOperators(others):
                return converted_operators(others)
            case jobs.IgnoredAttributes(finding, op, names):
                return ir.ignored_attributes(finding, op, names)
            case jobs.Lower(trial):
                return lowering.digests(trial)
            case jobs.Stages(finding):
                return lowering.stages(finding)
            case jobs.FindPackage():
                return environment.whereabouts()
            case jobs.CheckInternals():
                return internals.degraded()
            case jobs.LoadedFiles():
                return environment.loaded_files()
        raise TypeError(f"no handler for {job}")

    def pickled_answer(self, job: jobs.Job[Any]) -> bytes:
        """An exception is an answer too, which the client raises."""
        try:
            return pickle.dumps(self.answer(job), pickle.HIGHEST_PROTOCOL)
        except NoVerdictError as error:
            return pickle.dumps(error)
        except InvalidModelError as error:
            return pickle.dumps(NoVerdictError(Status.INVALID_MODEL, str(error)))
        except (DeviceFailure, DeviceError) as error:
            return pickle.dumps(DeviceError(str(error)))
        except KernelDeath as death:
            return pickle.dumps(KernelDiedError(death.kind, death.how, marker.position()))
        except UsageError as error:
            return pickle.dumps(CaseUsageError(str(error)))
        except MemoryError:
            return pickle.dumps(MemoryError(marker.position()))
        except Exception as error:
            is_full = is_disk_full(str(error))
            return pickle.dumps(full_disk() if is_full else PluginError(traceback.format_exc()))


def serve(connection: Connection, hosts_end: Connection, mark: Any, log: Path) -> None:
    hosts_end.close()  # or the end of the host would go unnoticed
    if sys.platform == "linux":  # a worker that hangs inside TVM would not notice even so
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # so that whatever a job starts can be killed with it
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    warnings.simplefilter("ignore")
    marker.mark = mark
    handlers = _Handlers()
    while True:
        try:
            job, folder, sys.path[:], kernel_store.folder = pickle.loads(connection.recv_bytes())
        except EOFError:
            return
        os.chdir(folder)
        reply = handlers.pickled_answer(job)
        sys.stdout.flush()
        sys.stderr.flush()
        connection.send_bytes(reply)
