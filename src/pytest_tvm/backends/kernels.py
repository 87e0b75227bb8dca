"""Machine code that the builds of one run share, so that LLVM translates each kernel once.

LLVM takes most of a build's time, and a model is built again and again: rewritten, without its
faulty nodes, with its inner values exposed. Most kernels stay the same. They are kept as
`export_library` would write them, in libraries that any worker can load.
"""

import contextlib
import functools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import tvm
import tvm_ffi

from pytest_tvm.backends.tvm_error import TvmError, in_tvm
from pytest_tvm.core.marker import marker
from pytest_tvm.core.toolchain import Toolchain

#: A smaller module is quickly built, and is then built just as its reproducer will be.
FEWEST_KERNELS = 12
#: Few enough that two workers who need the same kernels divide them.
_KERNELS_IN_A_LIBRARY = 16
#: Of about 100 kB each. The oldest go first.
_MOST_LIBRARIES = 1000
#: With `now`, a symbol that nothing defines fails the loading, and not a later call.
_LINK = ("ld", "-shared", "-z", "now")

Module = Any
#: By the names that a build calls them by.
Kernels = dict[str, Any]


class KernelStore:
    """One worker's view of the run's libraries."""

    def __init__(self) -> None:
        #: None while a job must build everything itself.
        self.folder: Path | None = None
        self._contents: dict[Path, dict[int, str]] = {}
        self._libraries: dict[Path, Module] = {}

    @contextlib.contextmanager
    def supplying(self, toolchain: Toolchain, target: Any) -> Iterator[Kernels]:
        """An executable that is built within it may lack its kernels. Those are given instead."""
        kernels: Kernels = {}
        folder, usual = self.folder, getattr(tvm.tirx, "build", None)
        if not (folder and usual and _may_share(toolchain, target)):
            yield kernels
            return

        def build(module: Module, *arguments: Any, **options: Any) -> Module | None:
            def translate(part: Module) -> Module:
                with in_tvm():
                    return usual(part, *arguments, **options)

            if len(module.functions) >= FEWEST_KERNELS:
                marker.share_kernels()
                # A failure counts only if TVM's usual way meets it too.
                with contextlib.suppress(TvmError, OSError, subprocess.CalledProcessError):
                    setting = repr((tvm.__file__, arguments, options))
                    kernels.update(self._all_of(module, folder, translate, setting))
                    return None
            return usual(module, *arguments, **options)

        tvm.tirx.build = build
        try:
            yield kernels
        finally:
            tvm.tirx.build = usual

    def _all_of(
        self, module: Module, folder: Path, translate: Callable[[Module], Module], setting: str
    ) -> Kernels:
        keys = {name: _key(kernel, setting) for name, kernel in module.functions_items()}
        missing = {key: name for name, key in keys.items()}
        found: dict[int, Any] = {}

        def take_what_is_there() -> None:
            found.update(self._kept(folder, missing))
            for key in found:
                missing.pop(key, None)

        folder.mkdir(parents=True, exist_ok=True)
        take_what_is_there()
        while missing:
            with (folder / "claims").open("ab") as claims:  # closing it gives them up
                claimed = _claim(claims, list(missing))
                take_what_is_there()
                if names := {key: missing[key] for key in claimed if key in missing}:
                    part = tvm.IRModule({n: module[n] for n in names.values()}, module.attrs)
                    symbols = {key: _symbol(module[name]) for key, name in names.items()}
                    self._keep(translate(part), symbols, folder)
                    take_what_is_there()
        return {_symbol(module[name]): found[key] for name, key in keys.items()}

    def _kept(self, folder: Path, wanted: dict[int, Any]) -> dict[int, Any]:
        self._contents = {
            each: self._contents.get(each) or pickle.loads(each.read_bytes())
            for each in folder.glob("*.contents")
        }
        return {
            key: self._loaded(file.with_suffix(".so"))[symbols[key]]
            for file, symbols in self._contents.items()
            for key in symbols.keys() & wanted.keys()
        }

    def _keep(self, code: Module, symbols: dict[int, str], folder: Path) -> None:
        library = folder / f"{os.urandom(8).hex()}.so"
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            objects, contents = Path(scratch, "kernels.o"), Path(scratch, "contents")
            with in_tvm():
                code.write_to_file(str(objects))
            subprocess.run([*_LINK, objects, "-o", library], check=True, capture_output=True)
            self._loaded(library)  # or no other worker need try
            contents.write_bytes(pickle.dumps(symbols))
            contents.replace(library.with_suffix(".contents"))
        if len(self._contents) >= _MOST_LIBRARIES:
            oldest = min(self._contents, key=lambda each: each.stat().st_mtime)
            oldest.unlink()
            oldest.with_suffix(".so").unlink()

    def _loaded(self, library: Path) -> Module:
        if library not in self._libraries:
            with in_tvm():
                self._libraries[library] = tvm_ffi.load_module(str(library))
        return self._libraries[library]

    def holds(self, file: Path) -> bool:
        """Whether that loaded file is one of the libraries."""
        return any(file.name == each.name for each in self._libraries)


@contextlib.contextmanager
def linking(kernels: Kernels) -> Iterator[None]:
    """A VM looks among the global functions for what its executable lacks, as it starts."""
    for name, kernel in kernels.items():
        tvm_ffi.register_global_func(name, kernel, override=True)
    try:
        yield
    finally:
        for name in kernels:
            tvm_ffi.remove_global_func(name)


def _may_share(toolchain: Toolchain, target: Any) -> bool:
    """A user's pipeline could change how TIR is lowered, which a kernel's key does not show."""
    runs_here = target.kind.name == "llvm" and toolchain.place.kind == "local"
    return runs_here and toolchain.is_self_contained and _has_linker()


@functools.cache
def _has_linker() -> bool:
    return sys.platform == "linux" and bool(shutil.which(_LINK[0]))


def _symbol(kernel: Any) -> str:
    return str(kernel.attrs["global_symbol"])


def _key(kernel: Any, setting: str) -> int:
    """Without the number in its name, which depends on what else the model holds."""
    nameless = kernel.with_attr("global_symbol", _symbol(kernel).rstrip("0123456789"))
    # Unless they are mapped, free variables count by their addresses.
    return int(tvm_ffi.structural_hash([nameless, setting], map_free_vars=True))


def _claim(claims: IO[bytes], keys: list[int]) -> list[int]:
    """Some that no other worker is building. If there are none, it waits for the first."""
    import fcntl

    def lock(key: int, flags: int) -> None:
        fcntl.lockf(claims, fcntl.LOCK_EX | flags, 1, key % 2**62)

    claimed: list[int] = []
    for key in keys:
        if len(claimed) < _KERNELS_IN_A_LIBRARY:
            with contextlib.suppress(BlockingIOError, PermissionError):
                lock(key, fcntl.LOCK_NB)
                claimed.append(key)
    if not claimed:
        lock(keys[0], 0)
    return claimed or keys[:1]


#: A worker runs one job at a time, so it has one.
kernel_store = KernelStore()
