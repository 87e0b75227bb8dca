"""One case to one result."""

import contextlib
import hashlib
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_tvm.core.case import Case, Outcome
from pytest_tvm.core.errors import InvalidModelError, PluginError, UsageError
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Culprit, Result, Status
from pytest_tvm.engine.cache import PassCache
from pytest_tvm.engine.explain import Explainer, Explanation, Known
from pytest_tvm.engine.own_comparison import REJECTED, OwnComparison, overruled
from pytest_tvm.engine.reduce.reducer import Progress
from pytest_tvm.isolation.checker import Checker
from pytest_tvm.isolation.client import Worker, WorkerDiedError
from pytest_tvm.isolation.processes import GB, reserved_memory, usable_memory
from pytest_tvm.models.loading import digest_of
from pytest_tvm.zoo.plan import Model

_STAGES = ("import", "compile", "run")
#: A case peaks at about this many times its model's size.
_MEMORY_PER_MODEL_BYTE = 10
_BUG = "This is a bug in pytest-tvm, not in TVM or the model. Please report it"


@dataclass(frozen=True)
class EngineOptions:
    #: Where pytest runs.
    start: Path
    scratch: Path
    #: pytest's cache folder for this plugin, if there is one.
    memory: Path | None
    use_cache: bool
    reduce_seconds: float
    explore_nonfinite: bool
    #: How many xdist workers share this machine.
    processes: int


@dataclass(frozen=True)
class Checked:
    model: Model
    #: For an explore case that fails, the example as an ordinary case.
    case: Case
    outcome: Outcome
    seconds: float
    cached: bool = False


class Engine:
    def __init__(
        self, options: EngineOptions, worker: Worker, out: OutDir, progress: Progress
    ) -> None:
        self._options = options
        self._progress = progress
        self._worker = worker
        self._checker = Checker(worker)
        folder = options.memory if options.use_cache else None
        self._cache = folder and PassCache(folder, options.start)
        self._last_digest: tuple[Model, str] | None = None
        self._environment: dict[str, str] = {}
        self._explainer = Explainer(
            self._checker, out, options.start, options.reduce_seconds, progress
        )

    @property
    def environment(self) -> dict[str, str]:
        self._environment = self._environment or self._worker.environment
        return self._environment

    def preflight(self, targets: set[str], pipelines: set[str]) -> None:
        """Refuse a mistyped target or pipeline once, before any case runs."""
        if targets - {"llvm"} or pipelines - {"default", "fused"}:
            try:
                self._checker.call_plain("preflight", sorted(targets), sorted(pipelines))
            except WorkerDiedError as error:
                raise UsageError(
                    f"Loading the targets and pipelines crashed: {error.log}"
                ) from None
            self._worker.retire()

    def check(
        self, model: Model, case: Case, *, keep_runs: bool, own: OwnComparison | None
    ) -> Checked:
        began = time.perf_counter()
        cached = False
        try:
            if case.settled:
                outcome = Outcome(*case.settled)
            elif case.explore:
                case, outcome = self._explore(model, case, own)
            elif self._cache and not (keep_runs or own):
                outcome, cached = self._through_cache(self._cache, model, case)
            else:
                with self._room_for(model):
                    outcome = self._checker.examine(case, keep_runs=keep_runs or bool(own))
                outcome = overruled(outcome, own)
        except PluginError as error:
            outcome = Outcome(Status.PLUGIN_ERROR, f"{_BUG}.", log=str(error))
        return Checked(model, case, outcome, time.perf_counter() - began, cached)

    def conclude(self, checked: Checked, case_id: str, known: Known | None) -> Result:
        began = time.perf_counter()
        model, case, outcome = checked.model, checked.case, checked.outcome
        signature = model.signature
        own_opset = signature.opset if signature else None
        found = Explanation()
        if outcome.symptom == REJECTED:
            found = Explanation("pytest_tvm_compare-mismatch")
        elif outcome.status.is_fault:
            try:
                with self._room_for(model):
                    found = self._explainer.explain(case, outcome, own_opset, known)
            except UsageError:
                raise
            except Exception:  # the verdict stands, whatever went wrong after it
                found = Explanation(culprit=outcome.culprit)
                found.notes.append(f"no reproducer. {_BUG}:\n{traceback.format_exc(-4)}")
        seconds = dict.fromkeys(_STAGES, 0.0) | outcome.seconds
        if outcome.status.is_fault:
            seconds["explain"] = time.perf_counter() - began
        seconds["total"] = checked.seconds + seconds.get("explain", 0.0)
        return Result(
            id=case_id,
            model=case.model,
            opset=case.opset or own_opset,
            shape_mode=case.shape_mode,
            shapes=found.shapes or outcome.shapes,
            target=case.target,
            pipeline=case.pipeline,
            status=outcome.status,
            message=_message(checked),
            notes=[*outcome.notes, *found.notes],
            cause=found.cause,
            culprit=found.culprit if found.culprit != Culprit() else None,
            reproducer=found.reproducer,
            cached=checked.cached,
            seconds={stage: round(spent, 4) for stage, spent in seconds.items()},
            shared_build=outcome.shared_build,
            tvm=self.environment["tvm"],
            model_sha256=self._digest(model),
            model_inputs={n: str(each) for n, each in signature.inputs.items()}
            if signature
            else {},
            unsupported_ops=list(outcome.unsupported_ops),
            differences=list(outcome.differences[:10]),
            log=outcome.log,
            reduction=found.reduction,
            remedies=found.remedies,
        )

    def close(self) -> None:
        if self._cache:
            self._cache.close()

    def _explore(self, model: Model, case: Case, own: OwnComparison | None) -> tuple[Case, Outcome]:
        from pytest_tvm.engine.explore import Explorer  # Hypothesis is slow to import

        folder, nonfinite = self._options.memory, self._options.explore_nonfinite
        memory = folder and folder / "explore" / hashlib.sha256(case.id.encode()).hexdigest()
        with self._room_for(model):
            return Explorer(self._checker, case, own, memory, nonfinite, self._progress).explore()

    def _through_cache(self, cache: PassCache, model: Model, case: Case) -> tuple[Outcome, bool]:
        digest = self._digest(model)
        key = cache.key(case, digest)
        if digest and (hit := cache.get(key)):
            self._environment = self._environment or hit[1]
            return hit[0], True
        with self._room_for(model):
            outcome = self._checker.examine(case)
        if outcome.status is Status.PASSED:
            with contextlib.suppress(WorkerDiedError):
                cache.put(key, outcome, self.environment, self._checker.call_plain("loaded_files"))
        return outcome, False

    def _digest(self, model: Model) -> str:
        if self._last_digest is None or self._last_digest[0] is not model:
            try:
                digest = "" if model.file.problem else digest_of(model.file.path)
            except (InvalidModelError, OSError):
                digest = ""
            self._last_digest = model, digest
        return self._last_digest[1]

    @contextlib.contextmanager
    def _room_for(self, model: Model) -> Iterator[None]:
        needed = _MEMORY_PER_MODEL_BYTE * model.size
        if self._options.processes == 1 or needed < GB / 2:
            yield
            return
        folder = self._options.scratch / "memory"
        with reserved_memory(needed, usable_memory(), folder, self._worker.retire):
            yield


def _message(checked: Checked) -> str:
    case, outcome, signature = checked.case, checked.outcome, checked.model.signature
    is_tuning = case.pipeline == "tuned" and outcome.position.stage == "compile"
    if is_tuning and outcome.status.is_fault and case.shape_mode == "dynamic" and signature:
        return (
            f"MetaSchedule cannot tune a model with symbolic dims ({', '.join(signature.dims)}). "
            f"Freeze them with shape_dict={outcome.shapes}. TVM said: {outcome.message}"
        )
    return outcome.message
