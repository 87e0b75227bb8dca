"""The ways through TVM, as lines of Python. The worker runs the very lines that repro.py shows.

The lines can use `tvm`, `relax`, `from_onnx`, the ONNX `model`, its frozen `shapes` (or None),
the `target`, and whatever an earlier step has assigned.
"""

from dataclasses import dataclass

ADDED_PASS = "DecomposeOpsForInference"


@dataclass(frozen=True)
class Pipeline:
    """The steps from an ONNX model to an executable, in the order in which they run."""

    #: Imports what the other steps need. If it raises, the user is given `setup_advice`.
    setup: str = ""
    #: Assigns `mod`. It may also assign `weights`: arguments that follow the model's inputs.
    load: str = "mod = from_onnx(model, shape_dict=shapes)"
    #: As in TVM's ONNX tutorial and tests.
    decompose: str = f"mod = relax.transform.{ADDED_PASS}()(mod)"
    #: "{trials}" stands for --tvm-tune-trials.
    transform: str = ""
    build: str = "executable = tvm.compile(mod, target)"
    setup_advice: str = ""
    #: Whether it runs MetaSchedule, which is too slow to repeat and cannot take symbolic dims.
    tunes: bool = False


BUILT_IN_PIPELINES = {
    "default": Pipeline(),
    "fused": Pipeline(
        build="""\
lowering = relax.get_default_pipeline(target)
executable = tvm.compile(mod, target, relax_pipeline=lowering)""",
    ),
    "params": Pipeline(
        load="""\
mod = from_onnx(model, shape_dict=shapes, keep_params_in_input=True)
mod, params = relax.frontend.detach_params(mod)
weights = params.get("main", [])""",
    ),
    "tuned": Pipeline(
        setup="import os, tempfile, cloudpickle, xgboost",
        transform="""\
settings = dict(target.export())
if settings["kind"] == "llvm":
    settings.setdefault("num-cores", int(os.environ.get("TVM_NUM_THREADS", 1)))
with tempfile.TemporaryDirectory() as logs:
    options = dict(target=tvm.target.Target(settings), total_trials={trials}, work_dir=logs)
    mod = relax.get_pipeline("static_shape_tuning", **options)(mod)""",
        setup_advice='It needs the tune extra: pip install "pytest-tvm[tune]"',
        tunes=True,
    ),
}


def users_pipeline(name: str) -> Pipeline:
    """`name` is package.module:function."""
    return Pipeline(
        setup=f"""\
pipeline = __import__("pkgutil").resolve_name({name!a})
assert callable(pipeline), "it is not a function from IRModule to IRModule\"""",
        transform="with target:\n    mod = pipeline(mod)",
        setup_advice="Its module must be installed, on pytest's pythonpath, or in the current "
        "folder.",
    )
