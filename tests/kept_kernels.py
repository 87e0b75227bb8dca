"""Lets LLVM translate each kernel once in a run of the tests. The shared host imports this.

The tests compile the same few models again and again, and LLVM takes most of that time. TVM still
imports, transforms, lowers and runs each model. Only where it hands LLVM the very TIR that it has
handed it before, for this machine's CPU, is the earlier machine code loaded. LLVM does not optimize
that code, which would take five times as long. Reproducers' scripts still get TVM's usual build.
"""

import math
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import tvm
import tvm_ffi

from pytest_tvm.backends import kernels
from pytest_tvm.backends.compiler import Compilation

FOLDER = Path(os.environ["KEPT_KERNELS"])
CODEGEN = "target.build.llvm"

_generate, _build = tvm_ffi.get_global_func(CODEGEN), Compilation.build


def _generate_once(module, target):
    # Unless they are mapped, free variables count by their addresses.
    key = tvm_ffi.structural_hash([module, str(target)], map_free_vars=True)
    library = FOLDER / f"{key:x}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            plain = tvm.target.Target({**target.export(), "opt-level": 0})
            _generate(module, plain).write_to_file(f"{folder}/kernels.o")
            subprocess.run(["ld", "-shared", "kernels.o", "-o", "new.so"], cwd=folder, check=True)
            Path(folder, "new.so").replace(library)
    # Under a name that is gone at once, or --tvm-cache would take it for a newly built part of TVM.
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        return tvm_ffi.load_module(shutil.copy(library, folder))


def _build_with_kept_kernels(compilation, *arguments):
    toolchain = compilation.toolchain
    if (toolchain.target, toolchain.device) != ("llvm", "local"):
        return _build(compilation, *arguments)
    tvm_ffi.register_global_func(CODEGEN, _generate_once, override=True)
    try:
        return _build(compilation, *arguments)
    finally:
        tvm_ffi.register_global_func(CODEGEN, _generate, override=True)


Compilation.build = _build_with_kept_kernels
kernels.FEWEST_KERNELS = math.inf  # the plugin shares only within one run of it, and optimizes
