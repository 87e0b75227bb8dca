"""Finding the compiler that links a module for a device."""

import os
import re
import shutil

from tvm.support import cc

from pytest_tvm.backends.targets import cpu_triple, is_this_machine, machine_of, make_target
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.zoo.targets import QEMU_TRIPLE


def linker_for(toolchain: Toolchain) -> str:
    if toolchain.cc:
        if not shutil.which(toolchain.cc):
            raise UsageError(
                f"--tvm-cc: there is no program {toolchain.cc!r}. Give one name or path, "
                "without options."
            )
        return toolchain.cc
    if toolchain.place.kind == "qemu":  # the emulator says what to install
        return f"{QEMU_TRIPLE}-g++"
    triple = cpu_triple(make_target(toolchain))
    if "android" in triple:
        names, advice = [os.environ.get("TVM_NDK_CC", "")], "Name the NDK's clang++ with --tvm-cc."
    elif is_this_machine(triple):
        names, advice = [cc.get_cc() or ""], "Install g++, or name a compiler with --tvm-cc."
    else:
        debian = _debian_triple(triple)
        names = [f"{prefix}-{tool}" for prefix in (triple, debian) for tool in ("g++", "gcc")]
        package = f"g++-{debian.replace('_', '-')}"
        advice = f"Install one (on Debian: apt install {package}), or name it with --tvm-cc."
    if found := next(filter(shutil.which, names), None):
        return found
    raise UsageError(f"No compiler on PATH links for {triple}. {advice}")


def _debian_triple(triple: str) -> str:
    """Such as arm-linux-gnueabihf for armv7l-unknown-linux-gnueabihf."""
    machine = re.sub(r"^armv\d.*", "arm", machine_of(triple))
    _, linux, abi = triple.partition("-linux")
    return f"{machine}-linux{abi or '-gnu'}" if linux else triple
