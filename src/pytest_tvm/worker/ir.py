"""Looking into a compile: the IR along the way, and the pass that makes it wrong."""

import contextlib
import itertools
from pathlib import Path

from onnx import ModelProto

from pytest_tvm.backends.builds import Builds
from pytest_tvm.backends.compiler import Compilation, Module
from pytest_tvm.backends.exceptions import raised
from pytest_tvm.backends.internals import strings_of_converter
from pytest_tvm.backends.passes import (
    IrDumper,
    PassWatcher,
    Snapshots,
    ir_text,
    same_module,
    without_kernels,
    write_ir,
    write_text,
)
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import DumpIr, PrintIr
from pytest_tvm.core.pipelines import Pipeline
from pytest_tvm.core.result import Difference
from pytest_tvm.core.text import slug
from pytest_tvm.models.compare import compare, name_outputs
from pytest_tvm.models.graph import all_nodes, copy_of
from pytest_tvm.worker.imports import declared_inputs, ir_until_the_error


def dump_ir(job: DumpIr) -> None:
    trial, finding, imported = job.trial, job.finding, job.folder / "imported.py"
    if finding and finding.position.stage == "import":
        write_text(declared_inputs(finding), imported)  # it stays if TVM crashes next
        write_text(ir_until_the_error(finding), imported)
        return
    sample = finding.sample if finding else trial.samples[0]
    in_compile = finding and finding.position.stage == "compile"
    with contextlib.suppress(TvmError):  # the fault itself
        source = Compilation(trial.toolchain).load(trial.model.value, trial.frozen_shapes(sample))
        write_ir(source.imported, imported)
        failing = finding.position.pass_number if finding and in_compile else None
        if finding and finding.stock_pass:
            _dump_around(source, finding.stock_pass, job.folder)
        source.compile(IrDumper(job.folder, failing))


def _dump_around(source: Compilation, name: str, folder: Path) -> None:
    """Raises TvmError if that stock pass does, and then only its input is written."""
    steps = source.toolchain.steps.passes
    last = max(at for at, (each, _) in enumerate(steps) if each == name)
    modules = itertools.chain([source.imported], (module for _, module in source.stock_steps()))
    around = itertools.islice(modules, last, None)
    for side, module in zip(("before", "after"), around, strict=False):
        write_ir(module, folder / f"{side}-{name}.py")
        if len((short := without_kernels(module)).functions) < len(module.functions):
            write_ir(short, folder / f"{side}-{name}-relax.py")


def first_wrong_pass(finding: Finding, folder: Path | None) -> str | None:
    """The pass that takes a module which is right, and gives one that is wrong.

    It is the pipeline's name where modules that cannot be built lie between the two. It is None
    if no module is seen to be right.
    """
    source, pipeline = _loaded(finding), finding.trial.toolchain.pipeline
    start = source.decomposed()
    if is_wrong := _is_wrong(source, start, finding):
        return None
    right = None if is_wrong is None else start
    snapshots = Snapshots(start)
    source.compile(snapshots)
    for (_, before), (name, after) in itertools.pairwise(snapshots.taken):
        if is_wrong := _is_wrong(source, after, finding):
            if right is None:
                return None
            name = name if before is right else pipeline
            if folder:
                write_ir(right, folder / f"before-{slug(name)}.py")
                write_ir(after, folder / f"after-{slug(name)}.py")
            return name
        right = right if is_wrong is None else after
    return None if right is None else pipeline


def print_ir(job: PrintIr, builds: Builds) -> dict[str, str]:
    trial, sample, texts = job.trial, job.trial.samples[0], {}
    with contextlib.suppress(TvmError):  # the case's own fault
        build = builds.kept_for(trial, sample)
        source = build.source if build else Compilation(trial.toolchain)
        source = source if build else source.load(trial.model.value, trial.frozen_shapes(sample))
        texts["imported"] = ir_text(source.imported)
        if job.until == "pipeline":
            module: Module = source.transformed if build else source.transform(PassWatcher())
            texts["after_pipeline"] = ir_text(module)
    return texts


def is_decomposed(finding: Finding) -> bool:
    try:
        source = _loaded(finding)
        return not same_module(source.imported, source.decomposed())
    except TvmError:  # the fault lies in that very pass
        return True


def ignored_attributes(finding: Finding, op: str, names: frozenset[str]) -> frozenset[str]:
    """Those without which the import ends just as it does with them.

    That alone would also hold of an attribute that an error keeps the converter from reading,
    or that only repeats a shape. So the converter's code must not know the name either.
    """
    known = strings_of_converter(op, lambda: _outcome(finding, finding.model))
    unknown = frozenset() if known is None else names - known
    before = unknown and _outcome(finding, finding.model)

    def is_ignored(name: str) -> bool:
        model = copy_of(finding.model)
        for node in (each for each in all_nodes(model.graph) if each.op_type == op):
            for attribute in [each for each in node.attribute if each.name == name]:
                node.attribute.remove(attribute)
        return same_module(before, _outcome(finding, model))

    return frozenset(filter(is_ignored, unknown))


def _outcome(finding: Finding, model: ModelProto) -> Module | str:
    """The imported module, or the error."""
    trial = finding.trial
    try:
        return (
            Compilation(trial.toolchain).load(model, trial.frozen_shapes(finding.sample)).imported
        )
    except TvmError as error:
        return str(raised(error.error, model))


def _loaded(finding: Finding) -> Compilation:
    trial = finding.trial
    return Compilation(trial.toolchain).load(finding.model, trial.frozen_shapes(finding.sample))


def _is_wrong(source: Compilation, module: Module, finding: Finding) -> bool | None:
    """None if it cannot be built and run, as one that is half lowered."""
    trial, sample = finding.trial, finding.sample
    try:
        actual = name_outputs(finding.model, source.build(module, Pipeline()).run(sample.feed))
    except TvmError:
        return None
    if isinstance(actual, Difference):
        return True
    return bool(compare(sample.expected, actual, trial.tolerance, trial.output_tolerances))
