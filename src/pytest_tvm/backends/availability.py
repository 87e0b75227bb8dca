"""Whether a toolchain's cases can run, found out once, before the first of them."""

import platform
import shutil
from dataclasses import replace
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from pytest_tvm.backends import exceptions, targets
from pytest_tvm.backends.compiler import Compilation
from pytest_tvm.backends.devices.cuda import why_no_cuda
from pytest_tvm.backends.devices.local import local_device
from pytest_tvm.backends.devices.remote import KernelDeath, check_server
from pytest_tvm.backends.passes import PassWatcher
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.device import DeviceError
from pytest_tvm.core.releases import ffi_advice
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.loading import parse_text

_COMPILE_ONLY = "--tvm-device=none compiles for it without running"
_TRIVIAL = '<ir_version: 8, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { y = Neg(x) }'


def why_unavailable(toolchain: Toolchain) -> str | None:
    """Why its cases are skipped. What is mistyped, or a device that fails, is a UsageError."""
    Compilation(toolchain)
    target = targets.make_target(toolchain)
    targets.refuse_unknown_cpu(target)
    if toolchain.steps.tunes:
        if toolchain.place.kind != "local":
            return "tuning times its kernels on this machine, so it needs --tvm-device=local"
        if advice := ffi_advice(tvm.__version__, tvm_ffi.__version__):
            return f"tuning would crash, because {advice}"
    if toolchain.only_compiles:
        return None
    return _why_not_there(toolchain, target) if toolchain.place.is_remote else _why_not_here(target)


def _why_not_here(target: Any) -> str | None:
    kind, triple = target.kind.name, targets.cpu_triple(target)
    if not targets.is_this_machine(triple):
        machine = targets.machine_of(triple)
        is_emulated = machine == "aarch64" and targets.is_cpu(target)
        return (
            f"code for {machine} cannot run on this {platform.machine()} machine: "
            f"--tvm-device={'qemu' if is_emulated else 'rpc://host:port'} runs it, "
            f"and {_COMPILE_ONLY}"
        )
    if not local_device(target).exist:
        if kind == "cuda":
            return f"{why_no_cuda()}. {_COMPILE_ONLY}"
        return f"there is no {kind} device, or this TVM was built without it: {_COMPILE_ONLY}"
    if kind == "c" and not any(map(shutil.which, ("g++", "clang++", "c++", "cl"))):
        return "the c target needs a C++ compiler, and none is on PATH"
    return None


def _why_not_there(toolchain: Toolchain, target: Any) -> str | None:
    kind, triple = target.kind.name, targets.cpu_triple(target)
    is_emulated = targets.is_cpu(target) and (
        kind == "c" or targets.machine_of(triple) == "aarch64"
    )
    if toolchain.place.kind == "qemu" and not is_emulated:
        return f"qemu runs code for an AArch64 CPU, and this target's is not: {_COMPILE_ONLY}"
    if not check_server(toolchain, target):
        return f"the server has no {kind} device, or its TVM was built without it: {_COMPILE_ONLY}"
    try:
        source = Compilation(replace(toolchain, pipeline="default"))
        program = source.load(parse_text(_TRIVIAL), None).compile(PassWatcher())
    except TvmError:  # the cases will show whose fault that is
        return None
    try:
        program.run({"x": np.ones(4, "float32")})
    except KernelDeath as death:
        reason = death.how or "it hangs"
    except NoVerdictError as error:
        reason = error.verdict.message
    except TvmError as raised:
        reason = exceptions.summary(raised.error)
    else:
        return None
    raise DeviceError(
        f"Even a trivial model fails on the device {toolchain.device}: {reason}\n"
        "Check that --tvm-target and --tvm-cc fit the device, and that its TVM is of the "
        "same release as this one."
    )
