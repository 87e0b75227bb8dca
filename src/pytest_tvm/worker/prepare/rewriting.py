"""Calling a rewrite, built in or the user's, with the model in the form that it wants."""

import pkgutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import ModelProto

from pytest_tvm.backends.compiler import unsupported_ops
from pytest_tvm.core.errors import RewriteError, UsageError, foreign_errors
from pytest_tvm.core.rewrites import RewriteStep
from pytest_tvm.core.trial import Trial
from pytest_tvm.models.graph import all_nodes, copy_of, frozen
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.signature import signature_of
from pytest_tvm.models.weights import with_weights
from pytest_tvm.rewrites.opsets.conversion import Conversion


def load_rewrite(step: RewriteStep) -> Callable[..., ModelProto]:
    try:
        function: Callable[..., ModelProto] = pkgutil.resolve_name(step.rewriter.function)
        if not callable(function):
            raise TypeError("it is not a function from ModelProto to ModelProto")
    except Exception as error:  # importing runs the user's code
        if not step.is_users:
            raise
        raise UsageError(
            f"Cannot load the rewrite {step.name!r}: {type(error).__name__}: {error}. Its module "
            "must be installed, on pytest's pythonpath, or in the current folder."
        ) from None
    return function


def apply_rewrite(step: RewriteStep, trial: Trial, folder: Path) -> Conversion | None:
    """None if it changes nothing."""
    model, function = trial.model.value, load_rewrite(step)
    if step.rewriter.wants_sizes and trial.shape_mode == "static":
        shapes = [sample.shapes for sample in trial.samples]
        steady = {n: s for n, s in shapes[0].items() if all(each.get(n) == s for each in shapes)}
        model = frozen(model, steady)
    # A copy, because a function may change its argument.
    given = with_weights(model) if step.rewriter.wants_weights else copy_of(model)
    result = _called(function, step, given, *_arguments(step, model))
    result, replaced = result if isinstance(result, Conversion) else (result, None)
    if not isinstance(result, ModelProto):
        raise RewriteError(f"it returned {type(result).__name__}, not a ModelProto")
    if result == (with_weights(model) if step.rewriter.wants_weights else model):
        return None
    if step.rewriter.wants_weights:
        path = Path(tempfile.mkdtemp(dir=folder), "rewritten.onnx")
        onnx.save(result, path, save_as_external_data=True, location="rewritten.data")
        result = load_model(path)
    before, after = signature_of(model), signature_of(result)
    if (list(before.inputs), before.outputs) != (list(after.inputs), after.outputs):
        raise RewriteError("it must keep the names and the order of the inputs and the outputs")
    return Conversion(result, replaced)


def _called(function: Callable[..., ModelProto], step: RewriteStep, *arguments: object) -> object:
    """A rewrite of ours refuses by a RewriteError. Any other error in it is our bug."""
    if step.is_users:
        try:
            return function(*arguments)
        except Exception as error:
            raise RewriteError(f"{type(error).__name__}: {error}") from error
    if step.rewriter.function.startswith("pytest_tvm."):
        return function(*arguments)
    with foreign_errors(RewriteError):
        return function(*arguments)


def _arguments(step: RewriteStep, model: ModelProto) -> list[object]:
    if step.operator:
        used = {node.op_type.lower(): node.op_type for node in all_nodes(model.graph)}
        return [[used.get(step.operator.lower(), step.operator)]]
    if step.name == "expand":  # TVM's own Softmax is faster than ONNX's body for it
        return [unsupported_ops(model)]
    return [step.opset] if step.opset else []
