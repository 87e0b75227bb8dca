"""Why TVM finds no CUDA device. It loads its CUDA runtime on import, and hides any failure."""

import ctypes
from collections.abc import Iterable
from pathlib import Path

import tvm

from pytest_tvm.backends.environment import whereabouts

_RUNTIME = "*tvm_runtime_cuda.*"
#: By the start of a library's name, which the loader's error has in any language.
_SOURCES = {
    "libcuda.so": "It comes with NVIDIA's driver",
    "libcudart.so": "Install that release of the CUDA toolkit, and put it on LD_LIBRARY_PATH",
}


def why_no_cuda() -> str:
    if tvm.runtime.enabled("cuda"):
        return "CUDA loads but finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return why_not_loaded({path.parent for path in whereabouts().libraries.values()})


def why_not_loaded(folders: Iterable[Path]) -> str:
    """Loads TVM's CUDA runtime from among its other libraries again, to hear the loader's error."""
    for library in (each for folder in folders for each in folder.glob(_RUNTIME)):
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            advice = [text for name, text in _SOURCES.items() if name in str(error)]
            return ". ".join([f"TVM's CUDA runtime does not load ({error})", *advice[:1]])
    return "this TVM was built without CUDA"
