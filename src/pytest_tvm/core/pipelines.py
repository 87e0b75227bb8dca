"""The ways through TVM, as lines of Python. The worker runs the very lines that repro.py shows.

The lines can use `tvm`, `relax`, `from_onnx`, the ONNX `model`, its frozen `shapes` (or None),
the `target`, and whatever an earlier step has assigned. What they print is shown as progress.
"""

from dataclasses import dataclass

from pytest_tvm.core.stock.table import ADDED_PASS, STOCK_PASSES, Phase


@dataclass(frozen=True)
class Pipeline:
    """The steps from an ONNX model to an executable, in the order in which they run."""

    #: Imports what the other steps need. If it raises, the user is given `setup_advice`.
    setup: str = ""
    #: Assigns `mod`.
    load: str = "mod = from_onnx(model, shape_dict=shapes)"
    #: Whether `load` also assigns `weights`: arguments that follow the model's inputs.
    detaches_weights: bool = False
    #: As in TVM's ONNX tutorial and tests.
    decompose: str = f"mod = relax.transform.{ADDED_PASS}()(mod)"
    #: "{trials}" stands for --tvm-tune-trials. It may assign `notes` for the result.
    transform: str = ""
    #: For stock passes, `transform` is these lines, each with its pass.
    passes: tuple[tuple[str, str], ...] = ()
    build: str = "executable = tvm.compile(mod, target)"
    setup_advice: str = ""
    #: Whether it runs MetaSchedule, which is too slow to repeat and cannot take symbolic dims.
    tunes: bool = False
    #: Whether it is the second run that is compared, since the first may overwrite a constant.
    runs_twice: bool = False


# `static_shape_tuning` does the same, but gives the first kernel 64 trials before the next has one.
_TUNING = """\
import os, tempfile, cloudpickle, xgboost
from tvm.s_tir import analysis, meta_schedule as ms

records = None  # or a folder, which keeps the trials for the next run

def build_candidate(kernel, target, params):  # TVM's own spends seconds on imports each time
    from tvm import s_tir, tirx
    return tirx.build(s_tir.transform.RemoveWeightLayoutRewriteBlock(True)(kernel), target)

def tune(mod, trials, folder):
    settings, cores = dict(target.export()), int(os.environ.get("TVM_NUM_THREADS", 1))
    if settings["kind"] == "llvm":
        settings.setdefault("num-cores", cores)
    tuning = tvm.target.Target(settings)
    with tuning:
        mod = relax.get_pipeline("zero")(relax.transform.CanonicalizeBindings()(mod))
    tasks = list(ms.relax_integration.extract_tasks(mod, tuning))
    tasks.sort(key=lambda task: -task.weight * analysis.estimate_tir_flops(task.dispatched[0]))
    database, tools, reused, untuned = ms.database.JSONDatabase(work_dir=folder), None, 0, []
    for index, task in enumerate(tasks[:trials]):
        kernel, share = task.dispatched[0], len(range(index, trials, len(tasks)))
        workload = database.commit_workload(kernel)
        done = sum(each.workload.same_as(workload) for each in database.get_all_tuning_records())
        reused += min(done, share)
        if done < share:
            print(f"tuning kernel {index + 1} of {len(tasks)}: {task.task_name}", flush=True)
            tools = tools or dict(
                builder=ms.builder.LocalBuilder(
                    max_workers=cores, timeout_sec=120, f_build=build_candidate
                ),
                runner=ms.runner.LocalRunner(timeout_sec=120),
            )
            learns = share > 64  # a cost model learns only from one batch to the next
            ms.tune_tir(
                kernel, tuning, folder, share - done, database=database, seed=done + 1,
                strategy="evolutionary" if learns else "replay-trace",
                cost_model="xgb" if learns else "random", num_tuning_cores=cores, **tools,
            )
        if not database.get_top_k(workload, 1):
            untuned.append(task.task_name)
    tuned = min(trials, len(tasks)) - len(untuned)
    notes = [f"tuned {tuned} of {len(tasks)} kernels; {reused} of {trials} trials were reused"]
    if trials < len(tasks):
        notes.append(f"fewer trials than kernels: all need --tvm-tune-trials={len(tasks)} or more")
    if untuned:
        notes.append(f"no trial could be built and run for {', '.join(untuned)}")
    with tuning, database:
        return relax.transform.MetaScheduleApplyDatabase()(mod), notes
"""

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
        detaches_weights=True,
    ),
    "tuned": Pipeline(
        setup=_TUNING,
        transform="""\
with tempfile.TemporaryDirectory() as scratch:
    mod, notes = tune(mod, {trials}, records or scratch)""",
        setup_advice='It needs the tune extra: pip install "pytest-tvm[tune]"',
        tunes=True,
    ),
}


def stock_pipeline(passes: tuple[str, ...], *, is_bare: bool) -> Pipeline:
    """The added pass waits until those that work on whole operators have seen them."""
    names = list(passes)
    if not is_bare and ADDED_PASS not in names:
        later = (at for at, n in enumerate(names) if min(STOCK_PASSES[n].phases) > Phase.OPERATORS)
        names.insert(next(later, len(names)), ADDED_PASS)
    lines = [f"mod = relax.transform.{n}({STOCK_PASSES[n].arguments})(mod)" for n in names]
    steps = tuple(zip(names, lines, strict=True))
    runs_twice = any(STOCK_PASSES[name].writes_in_place for name in names)
    return Pipeline(decompose="", transform="\n".join(lines), passes=steps, runs_twice=runs_twice)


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
