"""Following one fault after another through rewrites, and freezing dims only where that fails."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_tvm.adapt.empty_cache import spoiled_cache
from pytest_tvm.adapt.leads import leads
from pytest_tvm.adapt.stubborn import StubbornNodes
from pytest_tvm.core.case import Case, SizeRange
from pytest_tvm.core.chain import Chain, Joined
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import CutChain, Resample, Rewrite
from pytest_tvm.core.result import Status
from pytest_tvm.core.rewrites import RewriteStep, Steps, spelled
from pytest_tvm.core.text import Progress, quoted
from pytest_tvm.core.trial import Sample, Trial, store
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import frozen
from pytest_tvm.models.signature import signature_of

_OUT_OF_TIME = "time ran out"
_MOST_STEPS, _MOST_ATTEMPTS, _MOST_FLOORS = 10, 80, 16
#: How far TVM has come when it fails in this way. Any other failure lies further.
_STAGES = {Status.UNSUPPORTED: 0, Status.IMPORT_ERROR: 1, Status.COMPILE_ERROR: 2}
#: Gives a sample with the sizes at which these dims are to be frozen.
Sizing = Callable[[Collection[str]], Sample]


@dataclass(frozen=True)
class Attempt:
    """A changed model, and how TVM did on it."""

    trial: Trial
    steps: Steps = ()
    #: The size of each frozen dim. None if even the inputs of unknown rank are as they were.
    frozen: dict[str, int] | None = None
    #: One that is neither red nor a pass says why the change could not be tried.
    verdict: Verdict = field(default_factory=lambda: Verdict(Status.SKIPPED))
    #: The least size that is asked of each dim at whose smaller sizes TVM fails.
    floors: dict[str, int] = field(default_factory=dict)
    #: How TVM fails if a frozen dim is left symbolic.
    forced_by: dict[str, Finding] = field(default_factory=dict)
    #: Set if `trial` is TVM's part of a split.
    chain: Chain | None = None
    #: How the written parts of a split did together.
    joined: Joined | None = None

    @property
    def whole(self) -> Trial:
        """The trial with the model's own inputs. Sizes are chosen and frozen on that."""
        return self.chain.whole if self.chain else self.trial

    @property
    def works(self) -> bool:
        """No rewrite mends rounding, so only a tolerance of the user's own rules that out."""
        has_limit = self.trial.tolerance is not None or bool(self.trial.output_tolerances)
        return self.verdict.status.is_green or (self.verdict.is_rounding and not has_limit)

    @property
    def obstacle(self) -> str:
        return "" if self.works or self.verdict.finding else self.verdict.message

    @property
    def stage(self) -> int:
        finding = self.verdict.finding
        if finding and (lacked := set(finding.unsupported_ops)):
            # TVM misses an operator in a branch only when its import gets there.
            return int(lacked.isdisjoint(node.op_type for node in finding.model.graph.node))
        if finding or self.verdict.status is Status.INCONCLUSIVE:
            return _STAGES.get(self.verdict.status, len(_STAGES))
        return -1

    @property
    def reach(self) -> tuple[int, int]:
        """How far TVM has come: its stage, and then how few operators it lacks."""
        finding = self.verdict.finding
        return self.stage, -len(finding.unsupported_ops if finding else ())

    @property
    def name(self) -> str:
        return self.named("frozen dims")

    def named(self, freezing: str) -> str:
        """Its rewrites, and then those words if it freezes dims."""
        parts = [spelled(self.steps)] * bool(self.steps) + [freezing] * (self.frozen is not None)
        return " with ".join(parts)


def furthest(attempts: Iterable[Attempt]) -> Attempt:
    """The one with which TVM came furthest."""
    return max(attempts, key=lambda each: (each.reach, len(each.steps)))


class RewriteSearch:
    """Tries what the findings suggest, and stops at the first change that works."""

    def __init__(
        self,
        judge: Judge,
        case: Case,
        scratch: Path,
        progress: Progress,
        seconds: float = math.inf,
        preferred: Collection[str] = (),
    ) -> None:
        """With no limit on `seconds`, it also tries what no finding suggests, and lower bounds.

        The dims in `preferred` are the first choice where some must be frozen.
        """
        self._preferred = preferred
        self._attempts: list[Attempt] = []
        self._most_attempts = _MOST_ATTEMPTS
        self._stubborn = StubbornNodes()
        self._judge = judge
        self._case = case
        self._scratch = scratch
        self._progress = progress
        self._is_thorough = seconds == math.inf
        self._deadline = time.monotonic() + seconds
        self._rewritten: dict[tuple[Path, Path, RewriteStep], Trial | NoVerdictError] = {}

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """All that changed the model or could not be tried, in order."""
        return tuple(self._attempts)

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def allow(self, seconds: float) -> None:
        """Lets a search that has a time limit go on for so long, from now."""
        self._deadline = time.monotonic() + seconds

    def examined(self, attempt: Attempt, *, keep_runs: bool = False) -> Attempt:
        """With a verdict that may be reported, where `tried` gives a quick one."""
        verdict = self._judge.examine(attempt.trial, keep_runs=keep_runs)
        self._attempts.append(replace(attempt, verdict=verdict))
        return self._attempts[-1]

    def mend(self, start: Attempt, at: Sizing, keep: Collection[str] = ()) -> Attempt | None:
        """`start` fails. The dims in `keep` are never frozen."""
        return self.rewritten_or_bounded(start) or self.with_fewest_frozen(start, at, keep)

    def with_fewest_frozen(
        self, start: Attempt, at: Sizing, keep: Collection[str]
    ) -> Attempt | None:
        """Once no rewrite has helped: freezes all dims, and then thaws each that it can."""
        signature, symbolic = signature_of(start.whole.model.value), [start, *self._attempts]
        if self._is_thorough:
            is_hopeless = _spoil_a_cache(symbolic)
        else:  # frozen dims bring no converter, unless a rewrite has been waiting for them
            is_hopeless = not any(each.stage > 0 or each.obstacle for each in symbolic)
        if start.trial.shape_mode == "static" or not signature.is_symbolic or is_hopeless:
            return None
        dims = [dim for dim in signature.dims if dim not in keep]
        if keep and not dims:
            return None
        best = self.rewritten(self.tried(self.frozen(start, at, dims)))
        # The batch comes first in a model and last here: it is the easiest to do without.
        given, forced_by = {*self._case.shape_sets[0].dims, *self._preferred}, dict[str, Finding]()
        for dim in sorted(dims, key=lambda dim: (dim in given, -dims.index(dim))):
            failed, earlier = symbolic, len(self._attempts)
            if best and best.frozen and (rest := [each for each in best.frozen if each != dim]):
                thawed = self.tried(self._applied(self.frozen(start, at, rest), best.steps))
                best = self.rewritten_or_bounded(thawed, is_brief=True) or best
                failed = [e for e in self._attempts[earlier:] if e.verdict.finding] or symbolic
            if best and dim in (best.frozen or ()) and (fault := furthest(failed).verdict.finding):
                forced_by[dim] = fault
        return best and replace(best, forced_by=forced_by)

    def frozen(self, start: Attempt, sizing: Sizing, dims: Collection[str]) -> Attempt:
        """`start` has no rewrites. The result has samples in which the other dims vary."""
        trial, at = start.whole, sizing(dims)
        model, data = trial.model.value, trial.data.value
        signature = signature_of(model)
        sizes = {d: min(s) for d, s in signature.sizes_in(at.shapes).items() if d in dims}
        shapes = {
            name: [s if d in dims else d for d, s in zip(declared, shape, strict=True)]
            if (declared := signature.inputs[name].dims)
            else shape
            for name, shape in at.shapes.items()
        }
        model = frozen(model, shapes)
        inputs = signature_of(model).inputs
        fitting = [
            each
            for each in data.samples
            if not any(inputs[name].misfit(shape) for name, shape in each.shapes.items())
        ]
        has_ordinary = any(not each.edge for each in fitting)
        data = replace(data, samples=fitting if has_ordinary else [at, *fitting])
        trial = replace(trial, model=store(model, self._scratch), data=store(data, self._scratch))
        attempt = Attempt(start.trial, frozen=sizes, chain=start.chain)
        if sizes.keys() < set(signature.dims):
            trial = self._with_edges(trial, attempt)
        return self.on(attempt, trial)

    def resampled(self, attempt: Attempt, seed: int = 0, *, is_thorough: bool = False) -> Attempt:
        """With the edges of the dims that it leaves symbolic. `seed` is added to the case's."""
        return self.on(attempt, self._with_edges(attempt.whole, attempt, seed, is_thorough))

    def on(self, attempt: Attempt, whole: Trial) -> Attempt:
        """The attempt with another whole, from which a split's part is cut anew."""
        if attempt.chain is None:
            return replace(attempt, trial=whole)
        chain = self._judge.make(CutChain(whole, self._scratch, attempt.chain.split))
        if not isinstance(chain, Chain):
            raise NoVerdictError(Status.SKIPPED, "a value between the parts changes its rank")
        if chain.part.model == attempt.chain.part.model:
            return replace(attempt, trial=replace(attempt.trial, data=chain.part.data), chain=chain)
        plain = replace(attempt, trial=chain.part, steps=(), chain=chain)
        return self._applied(plain, attempt.steps)

    def rewritten(self, start: Attempt, *, is_brief: bool = False) -> Attempt | None:
        """Depth first: a rewrite is kept if TVM then comes as far, and fails in another way."""
        if not is_brief:  # so that frozen dims get each rewrite, however many were tried before
            self._most_attempts = len(self._attempts) + _MOST_ATTEMPTS
        return self._follow(start, {_fault_of(start)}, self._is_thorough and not is_brief)

    def without_needless_steps(self, start: Attempt, found: Attempt, at: Sizing) -> Attempt:
        """A later step may mend an earlier one's fault too."""
        trial = found.chain.part if found.chain else start.trial
        if (
            not found.chain
            and start.frozen is None
            and found.frozen is not None
            and found.steps[1:]
        ):
            trial = self.frozen(start, at, found.frozen).trial
        plain = replace(found, trial=replace(trial, data=found.trial.data), steps=())
        for index in reversed(range(len(found.steps) - 1)):
            fewer = self._applied(plain, found.steps[:index] + found.steps[index + 1 :])
            if (fewer := self.tried(fewer)).works:
                found = fewer
        return found

    def tried(self, attempt: Attempt) -> Attempt:
        """With TVM's verdict, unless something has stood in its way already."""
        same = (attempt.trial.model, attempt.trial.data)
        earlier = (
            a for a in self._attempts if a.stage >= 0 and (a.trial.model, a.trial.data) == same
        )
        if not attempt.obstacle and (known := next(earlier, None)):
            return replace(attempt, verdict=known.verdict)
        if not attempt.obstacle:
            self._progress(f"trying {_described(attempt)}")
            attempt = replace(attempt, verdict=self._probe(attempt.trial))
        self._attempts.append(attempt)
        return attempt

    def rewritten_or_bounded(self, start: Attempt, *, is_brief: bool = False) -> Attempt | None:
        """If no rewrite works at every size, one that fails only below some size will do."""
        earlier = len(self._attempts)
        found = self.rewritten(start, is_brief=is_brief)
        if found or not self._is_thorough or _spoil_a_cache(self._attempts[earlier:]):
            return found
        near = [each for each in (start, *self._attempts[earlier:]) if self._higher_floor(each)]
        # The edges run from large to small, so the one that came furthest needs the lowest bound.
        near.sort(key=lambda each: (-(each.verdict.stopped_at or 0), len(each.steps)))
        for attempt in near[:1]:
            for _ in range(_MOST_FLOORS):
                if floor := self._higher_floor(attempt):
                    bounded = replace(attempt, floors=attempt.floors | floor)
                    attempt = self.tried(self.resampled(bounded))
            found = attempt if attempt.works else None
        return found

    def _with_edges(
        self, whole: Trial, attempt: Attempt, seed: int = 0, is_thorough: bool = False
    ) -> Trial:
        first, *others = self._case.shape_sets
        ranges = first.ranges | {dim: SizeRange(low) for dim, low in attempt.floors.items()}
        sets = (replace(first, ranges=ranges), *others)
        case = replace(self._case, seed=self._case.seed + 100 * seed, shape_sets=sets)
        frozen = tuple(attempt.frozen or ())
        return self._judge.with_edges(Resample(whole, self._scratch, case, frozen, is_thorough))

    def _higher_floor(self, attempt: Attempt) -> dict[str, int]:
        """A lower bound that leaves out the failing edge, if that is below the ordinary sizes."""
        finding = attempt.verdict.finding
        if not finding or not (edge := finding.whole_sample.edge) or not edge.dims:
            return {}
        signature, samples = signature_of(attempt.whole.original.value), attempt.whole.samples
        usual = [signature.sizes_in(each.shapes) for each in samples if not each.edge]
        sizes = signature.sizes_in(samples[finding.whole_index].shapes)
        for dim in (*reversed(edge.dims), *reversed(sizes)):
            size, least = min(sizes[dim]), min(min(each[dim]) for each in usual)
            if size < least and dim not in self._case.shape_sets[0].ranges:
                return {dim: min(size + 1 + size // 8, least)}
        return {}

    def _follow(self, start: Attempt, seen: set[object], is_thorough: bool) -> Attempt | None:
        finding = start.verdict.finding
        if start.works or not finding or len(start.steps) >= _MOST_STEPS:
            return start if start.works else None
        idle, is_stubborn = list[Steps](), True
        for steps in (*leads(finding, is_thorough=is_thorough), None):
            if len(self._attempts) >= self._most_attempts or start.steps[-1:] == steps:
                continue
            # Two faults with one symptom hide each other's cure, so those go together at last.
            chosen = sum(idle, ()) if steps is None and len(idle) > 1 else steps or ()
            if is_stubborn and any(step.rewriter.wants_weights for step in chosen):
                self._stubborn.add(finding)  # the rewrites that aim at it have all been tried
            attempt = self._applied(start, chosen)
            if attempt.steps[len(start.steps) :][-1:] != chosen[-1:] or not chosen:
                continue
            if not attempt.obstacle and self._stubborn.are_in(attempt.trial):
                continue
            attempt = self.tried(attempt)
            if attempt.works:
                return attempt
            is_stubborn &= attempt.stage < 0 or _fault_of(attempt) == _fault_of(start)
            if attempt.stage >= start.stage and _fault_of(attempt) not in seen:
                seen.add(_fault_of(attempt))
                if found := self._follow(attempt, seen, is_thorough):
                    return found
            elif _fault_of(attempt) == _fault_of(start) and not _is_sweeping(chosen):
                idle.append(chosen)
        return None

    def _applied(self, start: Attempt, steps: Steps) -> Attempt:
        """A step that changes nothing is left out."""
        attempt = start if start.obstacle else replace(start, verdict=Verdict(Status.SKIPPED))
        for step in steps if not start.obstacle else ():
            result = self._rewrite(attempt.trial, step)
            if isinstance(result, NoVerdictError):
                return replace(attempt, steps=(*start.steps, *steps), verdict=result.verdict)
            if result.model != attempt.trial.model:
                attempt = replace(attempt, trial=result, steps=(*attempt.steps, step))
        return attempt

    def _rewrite(self, trial: Trial, step: RewriteStep) -> Trial | NoVerdictError:
        key = trial.model.path, trial.data.path, step
        if key not in self._rewritten:
            try:
                timed = self._within_time(trial)
                self._progress(f"rewriting with {step}")
                made = self._judge.make(Rewrite(timed, self._scratch, step))
                self._rewritten[key] = replace(made, limits=trial.limits)
            except NoVerdictError as error:
                self._rewritten[key] = error
        return self._rewritten[key]

    def _probe(self, trial: Trial) -> Verdict:
        try:
            timed = self._within_time(trial)
        except NoVerdictError as error:
            return error.verdict
        verdict = self._judge.probe(timed)
        was_cut_short = verdict.status is Status.TIMEOUT and timed.limits != trial.limits
        return Verdict(Status.SKIPPED, _OUT_OF_TIME) if was_cut_short else verdict

    def _within_time(self, trial: Trial) -> Trial:
        if (seconds := min(trial.limits.seconds, self._deadline - time.monotonic())) <= 0:
            raise NoVerdictError(Status.SKIPPED, _OUT_OF_TIME)
        return replace(trial, limits=replace(trial.limits, seconds=seconds))


def _fault_of(attempt: Attempt) -> object:
    finding: Finding | None = attempt.verdict.finding
    return finding and (finding.symptom, finding.unsupported_ops)


def _spoil_a_cache(attempts: list[Attempt]) -> bool:
    return any(spoiled_cache(each.verdict.finding) for each in attempts)


def _is_sweeping(steps: Steps) -> bool:
    return any(step.opset or step.rewriter.wants_weights for step in steps)


def _described(attempt: Attempt) -> str:
    dims = ", ".join(map(quoted, attempt.frozen or ()))
    return attempt.named(f"{dims} frozen") if dims else attempt.name or "it as it is"
