"""Reading a target as TVM does, and refusing one that TVM would take for another in silence."""

import platform
import re
from typing import Any

import tvm
from tvm.target import codegen

from pytest_tvm.core.errors import UsageError, suggest
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.zoo.targets import target_config

_MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
#: What a triple may begin with, besides the names that LLVM lists.
_OTHER_SPELLINGS = re.compile(r"i[3-9]86|ppc(32|64)?(le)?|(arm|thumb)(eb)?v\d.*|sparc64|systemz")


def make_target(toolchain: Toolchain) -> Any:
    config = target_config(toolchain)
    try:
        return tvm.target.Target(config)
    except Exception as error:  # its type varies with the mistake, and with the release
        reason = str(error).strip().splitlines()[0].rstrip(".")
    name = config if isinstance(config, str) else str(config.get("tag") or config.get("kind"))
    names = list(map(str, (*tvm.target.Target.list_kinds(), *tvm.target.list_tags())))
    hint = "" if name in names else suggest(name, names)
    raise UsageError(f"TVM does not accept the target {toolchain.target!r}: {reason}.{hint}")


def refuse_unknown_cpu(target: Any) -> None:
    """LLVM would compile generic code for an unknown CPU, and crash on an unknown triple."""
    for part in (target, target.host):
        if part is None or part.kind.name != "llvm":
            continue
        triple, cpu = _triple(part), str(part.attrs.get("mcpu", "generic"))
        machine, machines = machine_of(triple), list(map(str, codegen.llvm_get_targets()))
        if machine not in machines and not _OTHER_SPELLINGS.fullmatch(machine):
            raise UsageError(
                f"LLVM does not know the architecture {machine!r} of the triple {triple!r}."
                + suggest(machine, machines)
            )
        if cpu != "generic" and not codegen.llvm_is_valid_cpu(cpu, triple):
            plain = tvm.target.Target({"kind": "llvm", "mtriple": triple})
            hint = suggest(cpu, map(str, codegen.llvm_get_cpu_archlist(plain)))
            if cpu == "native" and is_this_machine(triple):
                hint = f" This machine's is {codegen.llvm_get_system_cpu()!r}."
            raise UsageError(
                f"LLVM does not know the CPU {cpu!r} for {triple}, and would compile generic "
                f"code.{hint} Another architecture's CPU needs its -mtriple too."
            )


def unused_mcpu(target: Any) -> str:
    """This machine's `mcpu`, if the target compiles generic code for it."""
    is_chosen = target.attrs.get("mattr") or str(target.attrs.get("mcpu", "generic")) != "generic"
    own = str(codegen.llvm_get_system_cpu())
    return "" if is_chosen or target.kind.name != "llvm" or own == "generic" else own


def cpu_triple(target: Any) -> str:
    """What the code for the CPU is compiled for. A GPU target may have a triple of its own."""
    return _triple(target if target.kind.name == "llvm" else target.host)


def machine_of(triple: str) -> str:
    name = triple.partition("-")[0]
    return _MACHINE_ALIASES.get(name, name)


def is_this_machine(triple: str) -> bool:
    return machine_of(triple) == machine_of(platform.machine().lower())


def is_cpu(target: Any) -> bool:
    return bool(target.get_target_device_type() == tvm.cpu().dlpack_device_type())


def _triple(part: Any) -> str:
    named = part is not None and part.attrs.get("mtriple")
    return str(named or codegen.llvm_get_system_triple())
