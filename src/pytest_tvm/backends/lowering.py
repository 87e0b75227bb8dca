"""What a model lowers to, so that two builds of TVM can be compared without running either."""

import contextlib
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from pytest_tvm.backends.compiler import Compilation, Module
from pytest_tvm.backends.passes import PassWatcher, has_relax_main, ir_text
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.rival import Stage
from pytest_tvm.core.trial import Trial

#: The VM's own functions, which are all native.
_BUILTIN = "vm.builtin."


class _Lowerer(PassWatcher):
    """Ends a compile where the Relax passes are over, and the kernels go on alone."""

    def __init__(self, source: Compilation, *, keeps_all: bool) -> None:
        super().__init__()
        self._keeps_all = keeps_all
        self.modules: list[tuple[str, Module]] = [("import", source.imported)]
        self.is_lowered = False
        try:
            source.compile(self)
            self.is_lowered = True
        except TvmError:  # the case's own fault
            pass
        except RuntimeError:  # TVM hands an instrument's error on under this type
            if not self.is_lowered:
                raise

    def before(self, module: Any, name: str) -> None:
        if not (self._running or has_relax_main(module)):
            self.is_lowered = True
            raise RuntimeError("the rest is the same on both builds")
        super().before(module, name)

    def after(self, module: Any, name: str) -> None:
        super().after(module, name)
        if has_relax_main(module) and self._keeps_all:
            self.modules.append((name, module.clone()))
        elif has_relax_main(module):
            self.modules = [(name, module)]


def digests(trial: Trial) -> tuple[int, ...] | None:
    """One for each set of frozen shapes."""
    found = []
    for shapes in {repr(s := trial.frozen_shapes(each)): s for each in trial.samples}.values():
        try:
            source = Compilation(trial.toolchain).load(trial.model.value, shapes)
        except TvmError:
            return None
        lowerer = _Lowerer(source, keeps_all=False)
        module = lowerer.modules[-1][1]
        if not lowerer.is_lowered or _calls_by_name(module):
            return None
        found.append(_digest([module, source.weights]))
    return tuple(found)


def stages(finding: Finding) -> list[Stage]:
    trial, found = finding.trial, list[Stage]()
    with contextlib.suppress(TvmError):  # it fails in the import
        shapes = trial.frozen_shapes(finding.sample)
        source = Compilation(trial.toolchain).load(finding.model, shapes)
        for name, module in _Lowerer(source, keeps_all=True).modules:
            if not found or found[-1].digest != _digest(module):
                found.append(Stage(name, _digest(module), ir_text(module)))
    return found


def _digest(value: Any) -> int:
    return int(tvm_ffi.structural_hash(value))


def _calls_by_name(module: Module) -> bool:
    """Whether it needs a function that is looked up as it runs, as NonZero's is."""
    names: set[str] = set()

    def visit(expression: Any) -> None:
        if isinstance(expression, relax.ExternFunc):
            names.add(str(expression.global_symbol))
        elif isinstance(expression, tvm.ir.Op) and expression.has_attr("FCallPacked"):
            names.add(str(expression.get_attr("FCallPacked") or _BUILTIN))

    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, visit)
    return not all(name.startswith(_BUILTIN) for name in names)
