"""What is installed, and what this CPU can run."""

import os
import platform
import re
import sys
from pathlib import Path

import numpy
import onnx
import psutil
import tvm
import tvm_ffi
from tvm.target import codegen

from pytest_tvm import __version__
from pytest_tvm.backends import onnxruntime_session
from pytest_tvm.backends.kernels import kernel_store
from pytest_tvm.backends.targets import make_target
from pytest_tvm.core.rival import Whereabouts
from pytest_tvm.core.toolchain import Toolchain

#: LLVM lists tuning hints among a CPU's features. These add instructions that kernels use.
_EXTENSION = re.compile(r"avx.*|amx-.*|fma4?|xop|tbm|sse4a|f16c|bmi2|gfni|sve2?|sme2?|bf16|i8mm")


def versions() -> dict[str, str]:
    return {
        "tvm": tvm.__version__,
        "tvm_ffi": tvm_ffi.__version__,
        "onnx": onnx.__version__,
        "onnxruntime": onnxruntime_session.version(),
        "numpy": numpy.__version__,
        "python": platform.python_version(),
        "pytest_tvm": __version__,
        "platform": f"{platform.system()} {platform.machine()}",
    }


def missing_cpu_features(toolchain: Toolchain) -> list[str]:
    """The instruction sets that the target uses and this CPU lacks."""
    target = make_target(toolchain)
    if target.kind.name != "llvm" or toolchain.place.kind != "local":
        return []
    try:  # a hypervisor may hide features that the CPU's model has
        present = Path("/proc/cpuinfo").read_text().replace("_", "").split()
    except OSError:
        host = tvm.target.Target({"kind": "llvm", "mcpu": codegen.llvm_get_system_cpu()})
        present = [re.sub(r"\W", "", each) for each in codegen.llvm_get_cpu_features(host)]
    used = filter(_EXTENSION.fullmatch, map(str, codegen.llvm_get_cpu_features(target)))
    return sorted(each for each in used if re.sub(r"\W", "", each) not in present)


def loaded_files() -> list[str]:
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
    paths = (Path(file) for file in files if isinstance(file, str))
    return sorted(str(each) for each in paths if each.is_file() and not kernel_store.holds(each))


def whereabouts() -> Whereabouts:
    native = (Path(file) for file in loaded_files() if not file.endswith(".py"))
    ffi = Path(tvm_ffi.__file__).parent.resolve()
    own = (path for path in native if "tvm" in path.name or path.resolve().is_relative_to(ffi))
    return Whereabouts(Path(tvm.__file__).parent.resolve(), {path.name: path for path in own})


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names
