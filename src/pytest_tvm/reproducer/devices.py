"""What a reproducer needs of its device. An address stays out of the script and the report."""

from pathlib import Path

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.zoo.targets import is_plain_cpu

#: The script's default arguments, a line each. It is never attached to a report.
FILE_NAME = "device.txt"
REMOTE = ("rpc", "qemu")
_WORKERS_CODE = Path(__file__).parents[1] / "backends" / "devices"


def device_in_script(finding: Finding) -> str:
    """One of "local", "qemu" and "rpc", or "none" for a script that anyone can run: it compiles."""
    toolchain = finding.trial.toolchain
    kind = toolchain.place.kind
    is_host = kind == "local" and is_plain_cpu(toolchain)
    can_run = is_host and finding.sample.expected
    if not can_run and finding.position.stage in ("import", "compile"):
        return "none"
    return "rpc" if kind == "tracker" else kind


def device_code(device: str) -> str:
    """The very functions with which the worker reaches such a device."""
    names = {"rpc": ("calls", "network"), "qemu": ("calls", "emulator")}.get(device, ())
    sources = ((_WORKERS_CODE / f"{name}.py").read_text(encoding="utf-8") for name in names)
    return "\n\n".join(source.partition('"""\n\n')[2] for source in sources).rstrip()


def write_arguments(toolchain: Toolchain, linker: str, folder: Path) -> None:
    lines = [linker] if toolchain.place.kind == "qemu" else [toolchain.device, linker]
    (folder / FILE_NAME).write_text("\n".join(lines) + "\n", encoding="utf-8")
