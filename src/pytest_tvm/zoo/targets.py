"""What `tvm.target.Target` is given for a toolchain, in the worker and in repro.py."""

from typing import Any

from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.zoo.settings import parse_target

QEMU_TRIPLE = "aarch64-linux-gnu"


def target_config(toolchain: Toolchain) -> str | dict[str, Any]:
    """Under qemu, an llvm target without a triple gets the emulator's."""
    config = parse_target(toolchain.target)
    settings = {"kind": config} if isinstance(config, str) else dict(config)
    if toolchain.place.kind == "qemu" and settings.get("kind") == "llvm":
        return {"kind": "llvm", "mtriple": QEMU_TRIPLE} | settings
    if isinstance(config, dict) and "/" in str(settings.get("kind")):  # a tag, with options
        return {"tag": settings.pop("kind")} | settings
    return config


def kind_of(toolchain: Toolchain) -> str:
    """Such as "llvm" or "cuda". For a tag, which only TVM can read, the tag."""
    config = target_config(toolchain)
    return config if isinstance(config, str) else str(config.get("kind") or config.get("tag"))


def is_plain_cpu(toolchain: Toolchain) -> bool:
    """Whether the target is known to be the CPU of whichever machine compiles."""
    config = target_config(toolchain)
    return kind_of(toolchain) in ("llvm", "c") and "mtriple" not in config
