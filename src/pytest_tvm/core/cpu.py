"""Which kind of CPU this is."""

import contextlib
import functools
import platform
import subprocess
from pathlib import Path

#: Widest first. onnxruntime picks its kernels by these, and a hypervisor may hide them.
_VECTOR_UNITS = ("amx_tile", "avx512f", "avx2", "avx", "sve2", "sve")


@functools.cache
def cpu_name() -> str:
    """Such as "AMD EPYC (25 17 avx512f)". Clouds give several models one name."""
    with contextlib.suppress(OSError):
        pairs = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        facts = {key.strip(): " ".join(value.split()) for key, _, value in pairs}
        flags = facts.get("flags", facts.get("Features", "")).split()
        model = [facts.get(key) for key in ("cpu family", "model", "CPU implementer", "CPU part")]
        details = filter(None, [*model, next((u for u in _VECTOR_UNITS if u in flags), None)])
        return f"{facts.get('model name', platform.machine())} ({' '.join(details)})"
    with contextlib.suppress(OSError, subprocess.SubprocessError):  # macOS
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    return platform.processor() or platform.machine()
