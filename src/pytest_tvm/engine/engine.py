"""One case to one result."""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pytest_tvm.core.case import Case
from pytest_tvm.core.device import DeviceError
from pytest_tvm.core.errors import (
    OUR_BUG,
    CaseUsageError,
    UsageError,
    traceback_of,
)
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import CheckToolchain, ConvertedOperators, LoadedFiles, PrintIr
from pytest_tvm.core.known import Known
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Remedy, Result, Status
from pytest_tvm.core.rewrites import NO_REWRITE
from pytest_tvm.core.rival import Rival
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.trial import Sample, Trial
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.engine import results
from pytest_tvm.engine.ahead import Ahead
from pytest_tvm.engine.cache import PassCache, is_cacheable
from pytest_tvm.engine.latency import Timer, without_time
from pytest_tvm.engine.trials import Trials
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.machine import usable_memory
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.judging.downloaded_tolerance import noting_downloaded_tolerance
from pytest_tvm.judging.judge import Judge
from pytest_tvm.judging.own_comparison import OwnComparison
from pytest_tvm.zoo.plan import Model, read_model
from pytest_tvm.zoo.sources import ModelFile

if TYPE_CHECKING:
    from pytest_tvm.diagnosis.explanation import Explanation
    from pytest_tvm.engine.explaining import Explanations

#: A case peaks at about this many times its model's size.
_MEMORY_PER_MODEL_BYTE = 10
#: One core at a time works on a larger model, since each would hold its own copies.
_MOST_BYTES_TO_SPLIT = 200 * 10**6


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
    #: The most faults to look for in one case.
    findings: int = 1
    #: As in --tvm-against, with the folder from which a relative path counts.
    against: tuple[str, Path] | None = None


@dataclass(frozen=True)
class Checked:
    """A case with its verdict, before any failure is explained."""

    model: Model
    case: Case
    verdict: Verdict
    #: The one that gave the verdict, so that workarounds are held to the user's comparison too.
    judge: Judge
    #: What a spare core has begun, for a failure that was checked ahead of its turn.
    explanation: "Explanation | None" = None


class Engine:
    """Checks cases, and explains those that fail."""

    def __init__(self, options: EngineOptions, pool: Pool, out: OutDir) -> None:
        self._options = options
        self._pool = pool
        self._judge = Judge(pool)
        self._trials = Trials(pool)
        self._ahead = Ahead(pool, _work_ahead)
        self._unavailable: dict[Toolchain, str | None] = {}
        #: Why a device that failed while a fault was explained is not waited for again.
        self._lost_devices: dict[str, DeviceError] = {}
        folder = options.cache_folder if options.use_cache and not options.against else None
        self._cache = folder and PassCache(folder)
        self._tuning_records = (folder or options.scratch) / "tuning"
        self._timer = Timer(self._judge, keeps_tuning=bool(folder))
        self._last_digest: tuple[Model, str] | None = None
        self._environment: dict[str, str] = {}
        #: What is degraded on the builds of TVM that have been used.
        self.warnings: set[str] = set()
        self._out = out

    @cached_property
    def _explanations(self) -> "Explanations":
        # It imports onnx, which a run of cached passes does without.
        from pytest_tvm.engine.explaining import Explanations

        options = self._options
        return Explanations(self._out, options.start, options.reduce_seconds, options.findings)

    @property
    def environment(self) -> dict[str, str]:
        self._environment = self._environment or self._pool.environment()
        return self._environment

    @cached_property
    def rival(self) -> Rival | None:
        """The other build. One that cannot serve is a UsageError."""
        if self._options.against is None:
            return None
        from pytest_tvm.engine.against import find_rival

        links = self._options.scratch / f"against-{os.urandom(4).hex()}"
        return find_rival(self._judge, *self._options.against, links, self._pool.tell)

    @cached_property
    def rivals_environment(self) -> dict[str, str] | None:
        return self._pool.environment(self.rival.installation) if self.rival else None

    def read_model(self, file: ModelFile) -> Model:
        return (self._cache and self._cache.recall(file)) or read_model(file)

    def why_unavailable(self, toolchain: Toolchain) -> str | None:
        """Why its cases are skipped here. A mistyped target or pipeline is a UsageError."""
        if toolchain == toolchain.on_host and not toolchain.steps.setup:
            return None
        if toolchain not in self._unavailable:
            try:
                self._unavailable[toolchain] = self._judge.ask(CheckToolchain(toolchain))
            except WorkerDiedError as died:
                problem = f"Loading the target and pipeline crashed: {died.log}"
                raise CaseUsageError(problem) from None
        return self._unavailable[toolchain]

    def converted_operators(self, others: frozenset[str]) -> frozenset[str]:
        if operators := self._judge.ask(ConvertedOperators(others)):
            return operators
        raise UsageError(
            f"--tvm-generate cannot read which operators TVM {self.environment['tvm']} converts. "
            "Update pytest-tvm, or use a release of TVM that it supports."
        )

    def expect(
        self, upcoming: Iterable[tuple[Model, Case]], known: Callable[[str, Verdict], Known | None]
    ) -> None:
        """Says which cases are checked next, the present one first, if no hook has a say in them.

        `known` gives what the baseline expects of a case's id.
        """

        def check(trials: Trials, model: Model, case: Case) -> Checked:
            checked = self._check(trials, model, case, keep_runs=False, own=None)
            if not (first := checked.verdict.finding):
                return checked
            explanation = self._begin(checked, first, known(case.id, checked.verdict))
            return replace(checked, explanation=explanation)

        if not self._cache:
            self._ahead.expect(upcoming, check, self._fit_side_by_side)

    def check(
        self, model: Model, case: Case, *, keep_runs: bool, own: OwnComparison | None
    ) -> Checked:
        self._pool.tell("")
        ahead = None if keep_runs or own else self._ahead.take(case)
        # A spare worker that was interrupted looks like a bug of ours.
        if ahead and ahead.verdict.status is not Status.PLUGIN_ERROR and not model.has_changed():
            return ahead
        return self._check(self._trials, model, case, keep_runs=keep_runs, own=own)

    def _check(
        self,
        trials: Trials,
        model: Model,
        case: Case,
        *,
        keep_runs: bool,
        own: OwnComparison | None,
    ) -> Checked:
        began, case = time.perf_counter(), self._with_records(case)
        judge = self._judge.for_case(own, self.rival)
        try:
            if case.settled:
                verdict = Verdict(*case.settled)
            elif case.explore:
                verdict = self._explore(judge, model, case)
            elif self._cache and case.wants.caching and not (keep_runs or own or case.needs_build):
                verdict = self._through_cache(self._cache, model, case)
            else:
                verdict = self._examine(judge, trials, model, case, keep_runs=keep_runs)
        except NoVerdictError as error:
            verdict = error.verdict
        except UsageError:
            raise
        except Exception as error:
            verdict = Verdict(Status.PLUGIN_ERROR, f"{OUR_BUG}.", log=traceback_of(error))
        verdict = noting_downloaded_tolerance(
            case,
            verdict,
            lambda strict: self._check(trials, model, strict, keep_runs=False, own=own).verdict,
        ).noting(*case.notes)
        seconds = verdict.seconds | {"total": time.perf_counter() - began}
        return Checked(model, case, replace(verdict, seconds=seconds), judge)

    def conclude(
        self,
        checked: Checked,
        case_id: str,
        known: Known | None,
        announce: Callable[[Result], None],
    ) -> Result:
        """`announce` hears at once of a failure that is news, and again when its cure is known."""
        model, case, verdict = checked.model, checked.case, checked.verdict
        tvm, digest = self.environment["tvm"], self._digest(model)
        result = results.result_of(model, case, verdict, case_id=case_id, tvm=tvm, digest=digest)
        if case.dump_ir and verdict.trial:
            result = self._with_ir(result, verdict.trial, verdict.finding)
        if case.measure and verdict.trial and verdict.status.is_green:
            try:
                with self._room_for(model):
                    return self._timer.timed(result, verdict.trial, case, known, self.rival)
            except UsageError:
                raise
            except Exception as error:
                return results.broken(result, traceback_of(error))
        if case.measure:
            result = without_time(result, case)
        if (first := verdict.finding) is None:
            return result
        explanation = checked.explanation
        if not explanation or explanation.has_gone_wrong:
            explanation = self._begin(checked, first, known)
        notes = [*result.notes, "the test ended before this failure was explained"]
        early = msgspec.structs.replace(result, notes=notes, provisional=True)

        def tell_cure(remedy: Remedy) -> None:
            announce(msgspec.structs.replace(early, remedies=[remedy]))

        if case.wants.early_word and not (explanation.failure.may_be_known or first.is_objection):
            announce(early)
        try:
            faults = self._explanations.finish(explanation, first, tell_cure)
        except DeviceError as error:
            self._lost_devices[case.toolchain.device] = error
            room = partial(self._room_for, model)
            faults = self._explanations.without_device(checked.judge, explanation.failure, room)
            is_open = result.provisional or not faults.diagnoses[0].cause
            result = msgspec.structs.replace(result, provisional=is_open)
        is_own = explanation.failure.first is first
        return results.with_faults(result, model, faults, explanation.seconds * is_own)

    def relax_text(self, case: Case) -> dict[str, str]:
        """The module after the import and after the pipeline, as far as TVM comes."""
        with contextlib.suppress(NoVerdictError):
            if not case.settled and not self.why_unavailable(case.toolchain):
                trial = self._trials.for_case(self._with_records(case))
                for job in (PrintIr(trial, "pipeline"), PrintIr(trial, "import")):
                    with contextlib.suppress(WorkerDiedError):
                        return self._judge.ask(job)
        return {}

    def with_rejected(self, result: Result, case: Case, samples: list[Sample]) -> Result:
        """With a folder for the samples on which a user's own test has rejected TVM's outputs."""
        from pytest_tvm.reproducer.whole_case import keep_rejected  # a cached pass needs no onnx

        try:
            trial = self._trials.for_case(self._with_records(case))
            name = keep_rejected(self._judge, self._out, result, trial, samples)
        except (NoVerdictError, OSError) as error:
            return results.noting(result, f"its IR and inputs could not be kept: {error}")
        return msgspec.structs.replace(result, reproducer=name)

    def _with_ir(self, result: Result, trial: Trial, finding: Finding | None) -> Result:
        from pytest_tvm.reproducer.whole_case import keep_ir

        try:
            name = keep_ir(self._judge, self._out, result.id, trial, finding)
        except OSError as error:
            return results.noting(result, f"its IR could not be kept: {error}")
        return msgspec.structs.replace(result, ir=name)

    def close(self) -> None:
        if self._cache:
            self._cache.close()

    def _with_records(self, case: Case) -> Case:
        if not case.toolchain.steps.tunes:
            return case
        return replace(case, toolchain=replace(case.toolchain, records=self._tuning_records))

    def _examine(
        self, judge: Judge, trials: Trials, model: Model, case: Case, *, keep_runs: bool
    ) -> Verdict:
        with self._ready_for(model, case):
            if case.toolchain.steps.tunes and not (self._cache and self._tuning_records.exists()):
                # It takes 20 s in each worker that tunes.
                self._pool.preload("tvm.s_tir.tensor_intrin", case.toolchain.tvm)
            began = time.perf_counter()
            trial = trials.for_case(case)
            preparing = {"reference": time.perf_counter() - began}
            verdict = judge.compare(trial, keep_runs=keep_runs)
        if trial.replaced:
            verdict = verdict.noting(results.note_on_replaced(trial.replaced))
        if trial.rewrite != case.rewrite:
            verdict = verdict.noting(f"the rewrite {case.rewrite} changes nothing in this model")
        elif verdict.finding and case.rewrite != NO_REWRITE:
            note = (
                f"the model was rewritten with {case.rewrite}, so its nodes may not be the file's"
            )
            verdict = verdict.noting(note)
        seconds = preparing | verdict.seconds
        return replace(verdict, seconds=seconds, trial=trial, operators=trial.operators)

    def _begin(self, checked: Checked, first: Finding, known: Known | None) -> "Explanation":
        model = checked.model
        room, is_split = partial(self._room_for, model), self._fit_side_by_side(model, model)
        return self._explanations.begin(
            checked.judge, checked.case, first, known, room, is_split=is_split
        )

    def _fit_side_by_side(self, one: Model, other: Model) -> bool:
        needed = self._pool.cores * _MEMORY_PER_MODEL_BYTE * max(one.size, other.size)
        return needed < usable_memory() and (one is not other or one.size < _MOST_BYTES_TO_SPLIT)

    def _explore(self, judge: Judge, model: Model, case: Case) -> Verdict:
        from pytest_tvm.engine.explore import Explorer  # Hypothesis is slow to import

        folder, nonfinite = self._options.cache_folder, self._options.explore_nonfinite
        file = folder and folder / "explore" / hashlib.sha256(case.id.encode()).hexdigest()
        explorer = Explorer(judge, self._trials, case, file, nonfinite)
        with self._ready_for(model, case):
            verdict = explorer.explore()
            return (
                judge.beside_rival(verdict, verdict.finding.whole) if verdict.finding else verdict
            )

    def _through_cache(self, cache: PassCache, model: Model, case: Case) -> Verdict:
        if not is_cacheable(case):
            return self._examine(self._judge, self._trials, model, case, keep_runs=False)
        digest = self._digest(model)
        cache.remember(model, digest)
        key = cache.key(case, digest)
        if digest and not model.has_changed() and (hit := cache.get(key)):
            self._environment = self._environment or hit[1]
            return hit[0]
        verdict = self._examine(self._judge, self._trials, model, case, keep_runs=False)
        if verdict.status is Status.PASSED:
            with contextlib.suppress(WorkerDiedError):
                cache.put(key, verdict, self.environment, self._judge.ask(LoadedFiles()))
        return verdict

    def _digest(self, model: Model) -> str:
        if self._last_digest is None or self._last_digest[0] is not model:
            self._last_digest = model, model.digest()
        return self._last_digest[1]

    @contextlib.contextmanager
    def _ready_for(self, model: Model, case: Case) -> Iterator[None]:
        if lost := self._lost_devices.get(case.toolchain.device):
            raise lost
        if reason := self.why_unavailable(case.toolchain):
            raise NoVerdictError(Status.SKIPPED, reason)
        builds = [case.toolchain.tvm, *([self.rival.installation] if self.rival else [])]
        self.warnings.update(filter(None, map(self._pool.warning, builds)))
        _refuse_if_changed(model)
        try:
            with self._room_for(model):
                yield
        except NoVerdictError:
            _refuse_if_changed(model)
            raise
        _refuse_if_changed(model)

    def _room_for(self, model: Model) -> contextlib.AbstractContextManager[None]:
        return self._pool.reserving(_MEMORY_PER_MODEL_BYTE * model.size)


def _work_ahead(checked: Checked) -> None:
    if checked.explanation:
        checked.explanation.work_ahead()


def _refuse_if_changed(model: Model) -> None:
    """The ids were made from the file as it was, so another file must not run under them."""
    if model.has_changed():
        message = "The model's file was replaced or removed during this run. Run it again."
        raise NoVerdictError(Status.INVALID_MODEL, message)
