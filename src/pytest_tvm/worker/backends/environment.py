"""What is installed, and what it can run here."""

import importlib.util
import platform
import shutil
from typing import Any

import numpy
import onnx
import tvm
import tvm_ffi

from pytest_tvm import __version__
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.releases import ffi_advice
from pytest_tvm.worker.backends import reference
from pytest_tvm.zoo.settings import parse_target

_MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}


def versions() -> dict[str, str]:
    return {
        "tvm": tvm.__version__,
        "tvm_ffi": tvm_ffi.__version__,
        "onnx": onnx.__version__,
        "onnxruntime": reference.version(),
        "numpy": numpy.__version__,
        "python": platform.python_version(),
        "pytest_tvm": __version__,
        "platform": f"{platform.system()} {platform.machine()}",
    }


def make_target(text: str) -> Any:
    try:
        return tvm.target.Target(parse_target(text))
    except Exception as error:
        reason = str(error).strip().splitlines()[0]
        raise UsageError(f"TVM does not accept the target {text!r}: {reason}") from None


def device_for(target: Any) -> Any:
    return tvm.runtime.device(int(target.get_target_device_type()), 0)


def why_unavailable(target_text: str, pipeline: str) -> str | None:
    """Why this machine cannot run such a case, if it cannot."""
    if target_text != "llvm":
        target = make_target(target_text)
        if not device_for(target).exist:
            return f"there is no {target.kind.name} device, or this TVM was built without it"
        wanted = str(target.attrs.get("mtriple", "")).partition("-")[0]
        if wanted and _machine(wanted) != _machine(platform.machine()):
            return f"code for {wanted} cannot run on this {platform.machine()} machine"
        if target.kind.name == "c" and not any(map(shutil.which, ("g++", "clang++", "c++", "cl"))):
            return "the c target needs a C++ compiler, and none is on PATH"
    if pipeline == "tuned" and (advice := ffi_advice(tvm.__version__, tvm_ffi.__version__)):
        return f"tuning would crash, because {advice}"
    return None


def require_tune_extra() -> None:
    if not all(map(importlib.util.find_spec, ("xgboost", "cloudpickle"))):
        raise UsageError('The tuned pipeline needs the tune extra: pip install "pytest-tvm[tune]"')


def _machine(name: str) -> str:
    return _MACHINE_ALIASES.get(name.lower(), name.lower())
