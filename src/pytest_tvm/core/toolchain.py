"""How a model is compiled, and for what."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvm.core.device import Device, parse_device
from pytest_tvm.core.pipelines import BUILT_IN_PIPELINES, Pipeline, stock_pipeline, users_pipeline
from pytest_tvm.core.stock.lists import DRAWN, Passes, draw_passes, parse_passes
from pytest_tvm.core.stock.table import STOCK_PASSES, Rounding

#: LLVM makes machine code only when a module is run or written.
_MACHINE_CODE = """
with __import__("tempfile").TemporaryDirectory() as folder:
    for part in executable.mod.imports:
        if part.kind == "llvm":
            part.write_to_file(folder + "/part.o")"""
#: These targets link their kernels with the vendor's libraries, which only running needs.
_WITHOUT_VENDOR_KIT = {
    "rocm": """\
tvm.register_global_func("tvm_callback_rocm_bitcode_path", lambda: [], override=True)
tvm.register_global_func("tvm_callback_rocm_link", lambda code: code, override=True)
""",
    "nvptx": """\
tvm.register_global_func("tvm_callback_libdevice_path", lambda arch: "", override=True)
""",
}


@dataclass(frozen=True)
class Installation:
    """Where a build of TVM is found. The default is the one beside pytest."""

    #: Folders to search for packages, before the usual ones.
    path: tuple[Path, ...] = ()
    #: Whether it brings native libraries, which TVM_LIBRARY_PATH must not replace.
    has_libraries: bool = False


@dataclass(frozen=True)
class Toolchain:
    """A pipeline, a target and a device, spelled as in the options."""

    pipeline: str = "default"
    target: str = "llvm"
    device: str = "local"
    #: The compiler that links for another architecture. None finds it from the target's triple.
    cc: str | None = None
    tune_trials: int = 8
    #: Where the records of tuning are kept for the next compile.
    records: Path | None = None
    #: Whether to leave out the pass that the plugin adds to every pipeline.
    is_bare: bool = False
    tvm: Installation = Installation()
    #: This case's list, if the pipeline draws one.
    drawn: Passes = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", str(self.place))  # one spelling for each

    @property
    def is_users(self) -> bool:
        return ":" in self.pipeline

    @property
    def passes(self) -> Passes:
        """The stock passes that the pipeline runs, if it is a list of those."""
        if self.is_users or self.pipeline in BUILT_IN_PIPELINES:
            return ()
        return self.drawn if self.pipeline == DRAWN else parse_passes(self.pipeline)

    @property
    def rounding(self) -> Rounding:
        """The most that one of those may do to the digits of a result."""
        return max((STOCK_PASSES[name].rounding for name in self.passes), default=Rounding.KEPT)

    def with_passes(self, passes: Passes) -> "Toolchain":
        return replace(self, pipeline="+".join(passes) or "default", drawn=())

    def drawing(self, seed: int, case_id: str, lead: str | None = None) -> "Toolchain":
        """With that case's list, if the pipeline draws one. It holds `lead`."""
        is_drawn = self.pipeline == DRAWN
        return replace(self, drawn=draw_passes(seed, case_id, lead)) if is_drawn else self

    @property
    def place(self) -> Device:
        return parse_device(self.device)

    @property
    def only_compiles(self) -> bool:
        return self.place.kind == "none"

    @property
    def is_cuda(self) -> bool:
        """Whether the target is of that kind, or one of NVIDIA's tags."""
        return bool(re.search(r"\bcuda\b|\bnvidia/", self.target))

    @property
    def on_host(self) -> "Toolchain":
        """The same pipeline on this machine's CPU, which needs nothing outside TVM."""
        return replace(self, target="llvm", device="local", cc=None)

    @property
    def hardware(self) -> dict[str, str]:
        """The options that say where it runs, as far as they are not the defaults."""
        given = {"target": self.target, "device": self.device, "cc": self.cc}
        return {k: v for k, v in given.items() if v and v != getattr(self.on_host, k)}

    @property
    def patches_tvm(self) -> bool:
        """Whether it may leave a worker unfit for any other toolchain."""
        return self.is_users or self.only_compiles

    @property
    def is_self_contained(self) -> bool:
        """Whether it touches nothing outside its worker: no device, user's code or records."""
        is_on_this_cpu = self.place.kind == "local" and "llvm" in self.target
        return (is_on_this_cpu or self.only_compiles) and not (self.is_users or self.steps.tunes)

    @property
    def is_slow_to_repeat(self) -> bool:
        """Whether a compile takes so long that no experiment may ask for another."""
        return self.steps.tunes

    @property
    def steps(self) -> Pipeline:
        if self.is_users:
            steps = users_pipeline(self.pipeline)
        elif self.pipeline in BUILT_IN_PIPELINES:
            steps = BUILT_IN_PIPELINES[self.pipeline]
        else:
            steps = stock_pipeline(self.passes, is_bare=self.is_bare)
        transform, build = steps.transform.replace("{trials}", str(self.tune_trials)), steps.build
        if self.only_compiles:
            stubs = (lines for kind, lines in _WITHOUT_VENDOR_KIT.items() if kind in self.target)
            build = "".join(stubs) + build + _MACHINE_CODE
        decompose = "" if self.is_bare else steps.decompose
        return replace(steps, transform=transform, decompose=decompose, build=build)
