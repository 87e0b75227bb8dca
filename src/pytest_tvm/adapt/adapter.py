"""The one way in which a model, or TVM's part of it, is adapted: search, write, verify."""

import functools
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pytest_tvm.adapt.blocking import Blame
from pytest_tvm.adapt.destination import Staging
from pytest_tvm.adapt.outcome import Blocked
from pytest_tvm.adapt.search import Attempt, RewriteSearch
from pytest_tvm.adapt.sizes import FrozenDim, Source, wanted_sizes
from pytest_tvm.adapt.splitting import MayFreeze, SplitSearch
from pytest_tvm.core.case import Case, ShapeSet
from pytest_tvm.core.jobs import JoinChain, Prepare
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Sample, Trial, store
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.judging.downloaded_tolerance import held_to, noting_downloaded_tolerance
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.compare import describe
from pytest_tvm.models.graph import count_nodes
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.signature import signature_of

#: If the written file fails on fresh inputs, the search starts again with those too.
_ROUNDS = 3
#: A larger part may take minutes to compile, so it is offered untried.
_MOST_NODES_TO_OFFER = 200


def varied_dims(case: Case) -> list[str]:
    """Those that were given several sizes or a range, which must therefore stay symbolic."""
    signature, sizes = signature_of(load_model(case.path)), dict[str, set[int]]()
    for each in case.shape_sets:
        given = signature.sizes_in(each.shapes) | {dim: {n} for dim, n in each.dims.items()}
        for dim, more in given.items():
            sizes.setdefault(dim, set()).update(more)
    ranges = [dim for dim, each in case.shape_sets[0].ranges.items() if each.low != each.high]
    return ranges + [d for d, each in sizes.items() if len(each) > 1 and len(case.shape_sets) > 1]


class Adapter:
    """Adapts one model. What it finds lies in `staging`, and has been verified there."""

    def __init__(
        self, judge: Judge, case: Case, staging: Staging, scratch: Path, *, freeze: bool
    ) -> None:
        """Finds the inputs. Raises NoVerdictError if there are none."""
        self._judge = judge
        self._case = case
        self._staging = staging
        self._scratch = scratch
        self._varied = varied_dims(case)
        judge.tell("finding inputs, and running onnxruntime")
        trial = self._prepared(case)
        self._signature = signature_of(trial.model.value)
        self._first = trial.samples[0]
        self._wanted = wanted_sizes(case, trial.model.value)
        self._sample_with = functools.cache(self._new_sample)
        search, start = self._new_search(), Attempt(trial)
        if freeze:
            start = search.frozen(start, self._at, self._signature.dims)
        self._start = search.resampled(start)

    def run(self, *, may_split: bool) -> Attempt | Blocked:
        """Without `may_split`, a split is only offered."""
        is_frozen = self._start.frozen is not None
        self._judge.tell("trying frozen dims" if is_frozen else "trying the model as it is")
        whole = self._adapted(self._start, lambda _: True)
        if isinstance(whole, Attempt) or not whole.furthest.verdict.finding:
            return whole
        search = SplitSearch(self._judge, self._start, self._scratch)
        part = search.run(whole, self._adapted if may_split else self._offered)
        if isinstance(part, Attempt):
            return part if may_split else replace(whole, offer=part)
        return replace(whole, no_part=part) if may_split else whole

    def frozen_dims(self, found: Attempt) -> dict[str, FrozenDim]:
        """Who chose each size, and which node needs it."""
        blame, dims = Blame(self._judge, self._start.trial.original.value, self._scratch), {}
        for dim, size in (found.frozen or {}).items():
            wanted, fault = self._wanted.get(dim), found.forced_by.get(dim)
            source = wanted.source if wanted and wanted.size == size else Source.GUESS
            dims[dim] = FrozenDim(size, source, blame.culprit(fault) if fault else None)
        return dims

    def _prepared(self, case: Case) -> Trial:
        job = Prepare(case, self._scratch, keeps_defaults=True, needs_reference=True)
        return self._judge.make(job)

    def _at(self, dims: Collection[str]) -> Sample:
        """The sample at whose sizes these dims are frozen. The model may refuse a usual size, and
        a declared one that is stale."""
        wanted = {dim: each for dim, each in self._wanted.items() if dim in dims}
        for doubted in ((), (Source.GUESS,), (Source.GUESS, Source.DECLARED)):
            sizes = tuple(
                (d, each.size) for d, each in wanted.items() if each.source not in doubted
            )
            if sample := self._sample_with(sizes):
                return sample
        return self._first

    def _new_sample(self, sizes: tuple[tuple[str, int], ...]) -> Sample | None:
        given = self._case.shape_sets[0]
        wanted = replace(given, dims=dict(sizes) | given.dims)
        if self._signature.meets(self._first.shapes, wanted):
            return self._first
        try:
            return self._prepared(replace(self._case, shape_sets=(wanted,))).samples[0]
        except NoVerdictError:
            return None

    def _new_search(self) -> RewriteSearch:
        # A dim's one size is for freezing it. If it stays symbolic, its edges must work too.
        first = self._case.shape_sets[0]
        listed = dict.fromkeys((dim for dim in self._varied if dim not in first.ranges), 0)
        opened = replace(self._case, shape_sets=(ShapeSet(listed, ranges=first.ranges),))
        judge = self._judge
        return RewriteSearch(judge, opened, self._scratch, judge.tell, preferred=first.dims)

    def _offered(self, start: Attempt, may_freeze: MayFreeze) -> Attempt | Blocked:
        if count_nodes(start.trial.model.value) > _MOST_NODES_TO_OFFER:
            return start
        search = self._new_search()
        return self._cured(search, search.tried(start), may_freeze) or Blocked(search.attempts)

    def _cured(
        self, search: RewriteSearch, start: Attempt, may_freeze: MayFreeze
    ) -> Attempt | None:
        found = search.rewritten_or_bounded(start)
        if found or not may_freeze(search.attempts):
            return found
        return search.with_fewest_frozen(start, self._at, self._varied)

    def _adapted(self, start: Attempt, may_freeze: MayFreeze) -> Attempt | Blocked:
        search = self._new_search()
        for number in range(_ROUNDS):
            start = search.examined(start)
            if (found := self._cured(search, start, may_freeze)) is None:
                break
            found = search.without_needless_steps(start, found, self._at)
            verified = self._verified(search, found, seed=2 + number)
            if verified.works:
                return verified
            if not (finding := verified.verdict.finding):
                return Blocked((verified,) if verified.chain else search.attempts)
            whole, index = start.whole, finding.whole_index
            usual = [each for each in whole.samples if not each.edge]
            failing = verified.whole.samples[index : index + 1]  # none for a part's own edge
            samples = [*usual, *failing, *(each for each in whole.samples if each.edge)]
            data = store(replace(whole.data.value, samples=samples), self._scratch)
            start = search.on(start, replace(whole, data=data))
        return Blocked(search.attempts)

    def _verified(self, search: RewriteSearch, found: Attempt, seed: int) -> Attempt:
        self._judge.tell("verifying the written file on fresh inputs")
        found = search.resampled(found, seed, is_thorough=True)
        if found.obstacle:  # a rewrite has refused the part as it is cut for these inputs
            return found
        chain, folder = found.chain, self._scratch / f"written-{seed}"
        sides = {side: each.value for side, each in chain.sides.items()} if chain else {}
        staged, staged_sides = self._staging.stage(found.trial.model.value, sides)
        trial = replace(found.trial, model=store(load_model(staged), folder))
        verified = search.examined(replace(found, trial=trial), keep_runs=True)
        verdict = noting_downloaded_tolerance(
            self._case, verified.verdict, lambda case: self._judge.examine(held_to(trial, case))
        )
        verified = replace(verified, verdict=verdict)
        if not chain or not verified.works:
            return verified
        self._judge.tell("verifying the parts together")
        written = {side: store(load_model(path), folder) for side, path in staged_sides.items()}
        joined = self._judge.make(JoinChain(replace(chain, sides=written), verdict.runs))
        if joined.wrong:
            message = f"the parts together differ from the original in {describe([joined.wrong])}"
            return replace(verified, verdict=Verdict(Status.INCONCLUSIVE, message))
        return replace(verified, joined=joined)
