"""The jobs that gather evidence about a failure. They run in the worker."""

import contextlib
import pickle
from pathlib import Path
from typing import Any

import onnx

from pytest_tvm.core.case import Case, Position, Sample, Subject
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Difference
from pytest_tvm.core.text import slug
from pytest_tvm.models.compare import compare, name_outputs
from pytest_tvm.models.cutting import exposing, used_values
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.weights import weights_as_inputs, with_weights
from pytest_tvm.worker.backends import compiler
from pytest_tvm.worker.backends.passes import IrDumper, PassWatcher, Snapshots, write_ir
from pytest_tvm.worker.backends.reference import Reference, RefusalError
from pytest_tvm.worker.backends.simplifier import simplified
from pytest_tvm.worker.builds import Build, compile_case, import_module, shapes_for
from pytest_tvm.worker.prepare.samples import prepare


def subject(case: Case, position: Position) -> Subject:
    prepared = prepare(case)
    return Subject(prepared.model.SerializeToString(), prepared.data.samples[position.sample])


def save_values(case: Case, path: Path) -> tuple[dict[str, int], dict[str, list[Any]]]:
    """Pickle each value in the graph to one file. Gives their offsets and symbolic shapes."""
    prepared = prepare(case)
    model, feed = prepared.model, prepared.data.samples[0].feed
    try:
        values = Reference(exposing(model, used_values(model.graph))).run(feed)
    except RefusalError:
        values = {}
    offsets = {}
    with path.open("wb") as file:
        for name, value in (values | feed).items():
            offsets[name] = file.tell()
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    if case.shape_mode == "static":
        return offsets, {}
    inferred = onnx.shape_inference.infer_shapes(weights_as_inputs(model), data_prop=True)
    dims = {}
    for declared in (*inferred.graph.value_info, *inferred.graph.output):
        shape = getattr(values.get(declared.name), "shape", ())
        known = declared.type.tensor_type.shape.dim
        if len(known) == len(shape):
            dims[declared.name] = [
                size if dim.HasField("dim_value") else _dim_name(dim.dim_param, size)
                for dim, size in zip(known, shape, strict=True)
            ]
    return offsets, dims


def dump_ir(case: Case, position: Position, folder: Path) -> None:
    """Import and compile once more, writing the IR. It stops short of a pass that fails."""
    prepared = prepare(case)
    shapes = shapes_for(case, prepared.data.samples[position.sample])
    with contextlib.suppress(Exception):  # the fault itself, most of the time
        module = import_module(prepared.model, shapes)
        write_ir(module, folder / "imported.py")
        marker.stage("compile")
        failing = position.pass_number if position.stage == "compile" else None
        compile_case(module, case, IrDumper(folder, failing))


def first_wrong_pass(case: Case, position: Position, folder: Path | None) -> str | None:
    """The first pass of the case's pipeline after which the outputs are wrong.

    None if they are wrong with the default pipeline too.
    """
    prepared = prepare(case)
    sample = prepared.data.samples[position.sample]
    names = [output.name for output in prepared.model.graph.output]
    start = compiler.decomposed(import_module(prepared.model, shapes_for(case, sample)))
    if _is_wrong(start, case, sample, names):
        return None
    snapshots = Snapshots(start, compiler.same_module)
    compile_case(start, case, snapshots)
    for (_, before), (name, after) in zip(snapshots.taken, snapshots.taken[1:], strict=False):
        if _is_wrong(after, case, sample, names):
            if folder:
                write_ir(before, folder / f"before-{slug(name)}.py")
                write_ir(after, folder / f"after-{slug(name)}.py")
            return name
    return case.pipeline


def simplify(case: Case, position: Position, input_shapes: list[str], path: Path) -> bool:
    """Save the model as onnxslim leaves it. False if that fails or changes the results."""
    prepared = prepare(case)
    sample = prepared.data.samples[position.sample]
    try:
        model = simplified(with_weights(prepared.model), input_shapes)
        onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
        del model
        return not compare(sample.expected, Reference(load_model(path)).run(sample.feed))
    except Exception:  # onnxslim's failures are not the user's concern
        return False


def _is_wrong(module: compiler.Module, case: Case, sample: Sample, names: list[str]) -> bool:
    try:
        executable = compiler.compile_module(
            module, case.target, fused=False, watcher=PassWatcher()
        )
        actual = name_outputs(names, Build(module, (), executable, case.target).run(sample))
    except Exception:  # a module that is half lowered cannot be judged
        return False
    if isinstance(actual, Difference):
        return True
    return bool(compare(sample.expected, actual, case.tolerance, case.output_tolerances))


def _dim_name(inferred: str, size: int) -> str:
    """Inference invents a new name for each dim it loses track of. Equal sizes share one."""
    return inferred if inferred and not inferred.startswith("unk__") else f"d{size}"
