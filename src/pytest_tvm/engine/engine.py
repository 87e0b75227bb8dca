"""One case to one result."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from pytest_tvm.core.case import Case
from pytest_tvm.core.device import DeviceError
from pytest_tvm.core.errors import (
    OUR_BUG,
    CaseUsageError,
    InvalidModelError,
    UsageError,
    traceback_of,
)
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.jobs import CheckToolchain, ConvertedOperators, LoadedFiles, PrintIr
from pytest_tvm.core.known import Known
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Culprit, Fault, Result, Status
from pytest_tvm.core.rewrites import NO_REWRITE
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.diagnosis.explain import Explainer
from pytest_tvm.diagnosis.search import FaultSearch, Survey
from pytest_tvm.engine.cache import PassCache, is_cacheable
from pytest_tvm.engine.latency import Timer
from pytest_tvm.engine.lookahead import Lookahead
from pytest_tvm.engine.trials import Trials
from pytest_tvm.isolation.client import Worker, WorkerDiedError
from pytest_tvm.isolation.processes import GB, reserved_memory, threads_each, usable_memory
from pytest_tvm.isolation.turns import Turns
from pytest_tvm.judging.acquittals import Blame
from pytest_tvm.judging.downloaded_tolerance import noting_downloaded_tolerance
from pytest_tvm.judging.own_comparison import OwnComparison, review_by
from pytest_tvm.judging.runs import Checker
from pytest_tvm.models.loading import digest_of
from pytest_tvm.reduce.reducer import Progress
from pytest_tvm.zoo.plan import Model

_STAGES = ("import", "compile", "run")
#: A case peaks at about this many times its model's size.
_MEMORY_PER_MODEL_BYTE = 10


@dataclass(frozen=True)
class EngineOptions:
    """The settings that hold for a whole run."""

    #: Where pytest runs.
    start: Path
    scratch: Path
    #: pytest's cache folder for this plugin, if there is one.
    cache_folder: Path | None
    use_cache: bool
    reduce_seconds: float
    explore_nonfinite: bool
    #: How many xdist workers share this machine.
    processes: int
    #: The most faults to look for in one case.
    findings: int = 1


class Engine:
    """Checks cases, and explains those that fail."""

    def __init__(
        self, options: EngineOptions, worker: Worker, out: OutDir, progress: Progress
    ) -> None:
        self._options = options
        self._progress = progress
        self._worker = worker
        worker.progress = progress
        worker.turns = Turns(options.scratch / "turns") if options.processes > 1 else None
        self._checker = Checker(worker)
        self._trials = Trials(self._checker)
        self._lookahead = Lookahead(self._trials, worker)
        self._upcoming: Case | None = None
        self._blame = Blame(self._checker)
        self._unavailable: dict[Toolchain, str | None] = {}
        #: Why a device that failed while a fault was explained is not waited for again.
        self._lost_devices: dict[str, DeviceError] = {}
        folder = options.cache_folder if options.use_cache else None
        self._cache = folder and PassCache(folder)
        self._tuning_records = (folder or options.scratch) / "tuning"
        self._timer = Timer(worker, keeps_tuning=bool(folder))
        self._last_digest: tuple[Model, str] | None = None
        self._environment: dict[str, str] = {}
        explainer = Explainer(self._checker, out, options.start, options.reduce_seconds, progress)
        self._search = FaultSearch(
            self._checker, self._blame, explainer, options.findings, progress
        )

    @property
    def environment(self) -> dict[str, str]:
        self._environment = self._environment or self._worker.environment
        return self._environment

    def why_unavailable(self, toolchain: Toolchain) -> str | None:
        """Why its cases are skipped here. A mistyped target or pipeline is a UsageError."""
        if toolchain == toolchain.on_host and not toolchain.steps.setup:
            return None
        if toolchain not in self._unavailable:
            try:
                self._unavailable[toolchain] = self._worker.run(CheckToolchain(toolchain))
            except WorkerDiedError:
                log = self._worker.reply.log
                raise CaseUsageError(f"Loading the target and pipeline crashed: {log}") from None
        return self._unavailable[toolchain]

    def converted_operators(self) -> frozenset[str]:
        if operators := self._worker.run(ConvertedOperators()):
            return operators
        raise UsageError(
            f"--tvm-generate cannot read which operators TVM {self.environment['tvm']} converts. "
            "Update pytest-tvm, or use a release of TVM that it supports."
        )

    def expect(self, upcoming: tuple[Model, Case] | None) -> None:
        """Say which case follows the next that is checked."""
        self._upcoming = None
        if upcoming and self._options.processes == 1 and threads_each(1) > 1 and not self._cache:
            model, case = upcoming
            has_room = 2 * _MEMORY_PER_MODEL_BYTE * model.size < usable_memory()
            if has_room and not (case.settled or case.explore or case.is_example):
                self._upcoming = self._with_records(case)

    def check(
        self, model: Model, case: Case, *, keep_runs: bool, own: OwnComparison | None
    ) -> Verdict:
        began, case = time.perf_counter(), self._with_records(case)
        try:
            if case.settled:
                verdict = Verdict(*case.settled)
            elif case.explore:
                verdict = self._explore(model, case, own)
            elif self._cache and not (keep_runs or own or case.measure or is_generated(case.label)):
                verdict = self._through_cache(self._cache, model, case)
            else:
                verdict = self._examine(model, case, keep_runs, own)
        except NoVerdictError as error:
            verdict = error.verdict
        except UsageError:
            raise
        except Exception as error:
            verdict = Verdict(Status.PLUGIN_ERROR, f"{OUR_BUG}.", log=traceback_of(error))
        verdict = noting_downloaded_tolerance(
            case, verdict, lambda strict: self.check(model, strict, keep_runs=False, own=own)
        ).noting(*case.notes)
        return replace(verdict, seconds=verdict.seconds | {"total": time.perf_counter() - began})

    def conclude(
        self,
        model: Model,
        case: Case,
        verdict: Verdict,
        case_id: str,
        known: Known | None,
        announce: Callable[[Result], None],
    ) -> Result:
        """`announce` hears of a failure that is news before it is explained, which takes long."""
        signature = model.signature
        seconds = dict.fromkeys(_STAGES, 0.0) | verdict.seconds
        result = Result(
            id=case_id,
            model=case.label,
            opset=case.opset or (signature.opset if signature else None),
            shape_mode=verdict.shape_mode or case.shape_mode,
            shapes=verdict.shapes,
            target=case.toolchain.target,
            pipeline=case.toolchain.pipeline,
            rewrite=case.rewrite,
            device=case.toolchain.device,
            status=verdict.status,
            message=verdict.message,
            notes=list(verdict.notes),
            pipeline_changed=verdict.pipeline_changed,
            cached=verdict.cached,
            seconds={stage: round(spent, 4) for stage, spent in seconds.items()},
            shared_build=verdict.shared_build,
            tvm=self.environment["tvm"],
            model_sha256=self._digest(model),
            model_inputs={n: str(each) for n, each in signature.inputs.items()}
            if signature
            else {},
            log=verdict.log,
            operators=list(case.operators),
            provisional=model.has_changed(),
            checked=float(verdict.status in (Status.PASSED, Status.INCONCLUSIVE)),
        )
        if case.measure and verdict.trial and verdict.status.is_green:
            try:
                with self._room_for(model):
                    return self._timer.timed(result, verdict.trial, case, known)
            except UsageError:
                raise
            except Exception as error:
                return _broken(result, traceback_of(error))
        if verdict.finding is None:
            return result
        # Whether a generated graph's failure is news, only its cause can tell.
        is_quiet = is_generated(case.label) or (known and known.status is verdict.status)
        if not verdict.finding.cause and not is_quiet:
            notes = [*result.notes, "the test ended before this failure was explained"]
            announce(msgspec.structs.replace(result, notes=notes, provisional=True))
        began = time.perf_counter()
        try:
            survey = self._survey(model, case, verdict.finding, known)
        except DeviceError as error:
            self._lost_devices[case.toolchain.device] = error
            survey = self._survey_without_device(model, case, verdict.finding, known)
            is_open = result.provisional or not survey.findings[0].cause
            result = msgspec.structs.replace(result, provisional=is_open)
        faults = [_fault(model, each) for each in survey.findings]
        finding, first = survey.findings[0], faults[0]
        spent = round(time.perf_counter() - began, 4)
        result = msgspec.structs.replace(
            result,
            status=first.status,
            message=first.message,
            notes=[*result.notes, *first.notes, *survey.notes],
            cause=first.cause,
            former_causes=first.former_causes,
            culprit=first.culprit,
            reproducer=first.reproducer,
            findings=faults,
            checked=round(survey.checked, 4),
            searched=survey.searched,
            seconds=result.seconds
            | {"explain": spent, "total": round(seconds["total"] + spent, 4)},
            unsupported_ops=list(finding.unsupported_ops),
            differences=list(finding.differences[:10]),
            log=finding.log,
            reduction=finding.reduction,
            remedies=list(finding.remedies),
        )
        return _broken(result, survey.bug) if survey.bug else result

    def relax_text(self, case: Case) -> dict[str, str]:
        """The module after the import and after the pipeline, as far as TVM comes."""
        with contextlib.suppress(NoVerdictError):
            if not case.settled and not self.why_unavailable(case.toolchain):
                trial = self._trials.for_case(self._with_records(case))
                for job in (PrintIr(trial, "pipeline"), PrintIr(trial, "import")):
                    with contextlib.suppress(WorkerDiedError):
                        return self._worker.run(job)
        return {}

    def close(self) -> None:
        self._lookahead.close()
        if self._cache:
            self._cache.close()

    def _with_records(self, case: Case) -> Case:
        if not case.toolchain.steps.tunes:
            return case
        return replace(case, toolchain=replace(case.toolchain, records=self._tuning_records))

    def _examine(
        self, model: Model, case: Case, keep_runs: bool, own: OwnComparison | None
    ) -> Verdict:
        with self._ready_for(model, case):
            if case.toolchain.steps.tunes and not (self._cache and self._tuning_records.exists()):
                self._worker.preload("tvm.s_tir.tensor_intrin")  # 20 s in each worker that tunes
            began = time.perf_counter()
            # A measurement needs the machine to itself.
            trial = self._lookahead.for_case(case, None if case.measure else self._upcoming)
            preparing = {"reference": time.perf_counter() - began}
            verdict = self._checker.examine(trial, review_by(own, trial), keep_runs=keep_runs)
            verdict = self._blame.reviewed(verdict)
        if trial.rewrite != case.rewrite:
            verdict = verdict.noting(f"the rewrite {case.rewrite} changes nothing in this model")
        elif verdict.finding and case.rewrite != NO_REWRITE:
            note = (
                f"the model was rewritten with {case.rewrite}, so its nodes may not be the file's"
            )
            verdict = verdict.noting(note)
        return replace(verdict, seconds=preparing | verdict.seconds, trial=trial)

    def _survey(self, model: Model, case: Case, first: Finding, known: Known | None) -> Survey:
        if first.cause:
            return Survey([first], checked=1.0)
        with self._room_for(model):
            return self._search.survey(first, case, known)

    def _survey_without_device(
        self, model: Model, case: Case, first: Finding, known: Known | None
    ) -> Survey:
        """A fault that the host shows too can still get its cause and its reproducer there."""
        on_host = self._blame.on_host(first).finding
        if on_host and on_host.status is first.status:
            note = f"the device was lost after this fault ({first.message}), so the host shows it"
            survey = self._survey(model, case, on_host.noting(note), known)
            # The host cannot tell what else the device gets wrong.
            searched = "some" if survey.searched == "all" else survey.searched
            return replace(survey, searched=searched, checked=0.0)
        return Survey([first.noting("no reproducer: the device was lost after this fault")])

    def _explore(self, model: Model, case: Case, own: OwnComparison | None) -> Verdict:
        from pytest_tvm.engine.explore import Explorer  # Hypothesis is slow to import

        folder, nonfinite = self._options.cache_folder, self._options.explore_nonfinite
        file = folder and folder / "explore" / hashlib.sha256(case.id.encode()).hexdigest()
        explorer = Explorer(self._checker, self._trials, case, own, file, nonfinite, self._progress)
        with self._ready_for(model, case):
            return explorer.explore()

    def _through_cache(self, cache: PassCache, model: Model, case: Case) -> Verdict:
        if not is_cacheable(case):
            return self._examine(model, case, keep_runs=False, own=None)
        digest = self._digest(model)
        key = cache.key(case, digest)
        if digest and not model.has_changed() and (hit := cache.get(key)):
            self._environment = self._environment or hit[1]
            return hit[0]
        verdict = self._examine(model, case, keep_runs=False, own=None)
        if verdict.status is Status.PASSED:
            with contextlib.suppress(WorkerDiedError):
                cache.put(key, verdict, self.environment, self._worker.run(LoadedFiles()))
        return verdict

    def _digest(self, model: Model) -> str:
        if self._last_digest is None or self._last_digest[0] is not model:
            try:
                digest = (
                    "" if model.file.problem or model.has_changed() else digest_of(model.file.path)
                )
            except (InvalidModelError, OSError):
                digest = ""
            self._last_digest = model, digest
        return self._last_digest[1]

    @contextlib.contextmanager
    def _ready_for(self, model: Model, case: Case) -> Iterator[None]:
        if lost := self._lost_devices.get(case.toolchain.device):
            raise lost
        if reason := self.why_unavailable(case.toolchain):
            raise NoVerdictError(Status.SKIPPED, reason)
        _refuse_if_changed(model)
        try:
            with self._room_for(model):
                yield
        except NoVerdictError:
            _refuse_if_changed(model)
            raise
        _refuse_if_changed(model)

    @contextlib.contextmanager
    def _room_for(self, model: Model) -> Iterator[None]:
        needed = _MEMORY_PER_MODEL_BYTE * model.size
        if self._options.processes == 1 or needed < GB / 2:
            yield
            return
        folder = self._options.scratch / "memory"
        with reserved_memory(needed, usable_memory(), folder, self._worker.retire):
            yield


def _broken(result: Result, log: str) -> Result:
    """The result of a case in which our own code raised. What was found until then stays."""
    found = f" Before it, TVM gave {result.status}: {result.message}" if result.findings else ""
    return msgspec.structs.replace(
        result, status=Status.PLUGIN_ERROR, message=f"{OUR_BUG}.{found}", log=log, cause=None
    )


def _refuse_if_changed(model: Model) -> None:
    """The ids were made from the file as it was, so another file must not run under them."""
    if model.has_changed():
        message = "The model's file was replaced or removed during this run. Run it again."
        raise NoVerdictError(Status.INVALID_MODEL, message)


def _fault(model: Model, finding: Finding) -> Fault:
    return Fault(
        status=finding.status,
        message=_message(model, finding),
        notes=list(finding.notes),
        cause=finding.cause,
        former_causes=list(finding.former_causes),
        culprit=finding.culprit if finding.culprit != Culprit() else None,
        count=finding.nodes,
        reproducer=finding.reproducer,
        reduction=finding.reduction,
    )


def _message(model: Model, finding: Finding) -> str:
    trial, signature = finding.trial, model.signature
    is_tuning = trial.toolchain.steps.tunes and finding.position.stage == "compile"
    if is_tuning and trial.shape_mode == "dynamic" and signature:
        return (
            f"MetaSchedule cannot tune a model with symbolic dims ({', '.join(signature.dims)}). "
            f"Freeze them with shape_dict={finding.sample.shapes}. TVM said: {finding.message}"
        )
    return finding.message
