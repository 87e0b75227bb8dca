"""Leaving to onnxruntime the nodes that block TVM, until TVM runs the rest."""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pytest_tvm.adapt.blocking import Blame
from pytest_tvm.adapt.outcome import Blocked
from pytest_tvm.adapt.search import Attempt, furthest
from pytest_tvm.core.chain import Chain
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import CutChain, Weigh
from pytest_tvm.core.result import Status
from pytest_tvm.core.symptom import Symptom
from pytest_tvm.core.text import count, percent
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.splitting import Splitter, draws_random_numbers

_MOST_PARTS = 12
#: Once so many nodes have failed in one way, all that are like them are taken to.
_ALIKE_FAILURES = 3
#: Dims stay symbolic for as long as that leaves TVM so much of the work.
_ENOUGH = 0.8

#: Told how the rewrites have failed, it says whether frozen dims are to be tried next.
MayFreeze = Callable[[Sequence[Attempt]], bool]
Adapt = Callable[[Attempt, MayFreeze], Attempt | Blocked]


class SplitSearch:
    """Cuts ever smaller parts from one model, and has each adapted."""

    def __init__(self, judge: Judge, start: Attempt, scratch: Path) -> None:
        """`start` is the whole model, without rewrites."""
        self._judge = judge
        self._start = start
        self._scratch = scratch
        self._model = model = start.trial.model.value
        self._blame = Blame(judge, model, scratch)
        nodes = enumerate(model.graph.node)
        self._blocked = {index for index, node in nodes if draws_random_numbers(node)}
        self._failures = collections.Counter[Symptom]()

    def run(self, whole: Blocked, adapt: Adapt) -> Attempt | Verdict:
        """The first part that `adapt` makes run, or else why there is none."""
        try:
            return self._first_that_runs(whole, adapt)
        except NoVerdictError as error:
            return error.verdict

    def _first_that_runs(self, last: Blocked, adapt: Adapt) -> Attempt | Verdict:
        tried = set[tuple[int, ...]]()
        for _ in range(_MOST_PARTS):
            self._leave_out(last.attempts)
            if (chain := self._cut()) is None:
                return Verdict(Status.SKIPPED, "no work is left beside the nodes that block TVM")
            if chain.split.tvm in tried or not chain.sides:
                break
            tried.add(chain.split.tvm)
            nodes, share = count(len(chain.split.tvm), "node"), percent(chain.split.share)
            self._judge.tell(f"trying a part of {nodes}, with {share} of the work")
            start = Attempt(chain.part, frozen=self._start.frozen, chain=chain)
            outcome = adapt(start, self._would_cost_much)
            if isinstance(outcome, Attempt):
                return outcome
            last = outcome
        return last.furthest.verdict

    @functools.cached_property
    def _splitter(self) -> Splitter:
        work = self._judge.make(Weigh(self._start.trial, self._scratch))
        return Splitter(self._model.graph, work)

    def _leave_out(self, attempts: Sequence[Attempt]) -> None:
        finding, nodes = self._cheapest_fault(attempts)
        if finding and not finding.unsupported_ops:
            self._failures[finding.symptom] += 1
            if self._failures[finding.symptom] >= _ALIKE_FAILURES:
                nodes = self._alike(nodes)
        self._blocked |= nodes

    def _would_cost_much(self, attempts: Sequence[Attempt]) -> bool:
        """Whether leaving out what blocks these leaves TVM too little."""
        _, nodes = self._cheapest_fault(attempts)
        return not nodes or self._share_without(nodes) < _ENOUGH

    def _cheapest_fault(self, attempts: Sequence[Attempt]) -> tuple[Finding | None, set[int]]:
        """The fault to be rid of next, with its nodes.

        A rewrite may bring a fault of its own, or refuse a model for one operator of several. So
        of all that the furthest attempts name, that goes first which leaves TVM the most.
        """
        best = furthest(attempts)
        rivals = [each for each in attempts if each.reach == best.reach]
        rivals.sort(key=lambda each: -len(each.steps))
        findings = [each.verdict.finding for each in rivals if each.verdict.finding]
        named = {frozenset(n): f for f in findings for n in self._blame.named_groups(f)}
        if named:
            nodes = max(named, key=self._share_without)
            return named[nodes], set(nodes)
        return (findings[-1], self._blame.nodes(findings[-1])) if findings else (None, set())

    def _share_without(self, nodes: Iterable[int]) -> float:
        split = self._splitter.split(self._blocked.union(nodes))
        return split.share if split else 0.0

    def _alike(self, indices: set[int]) -> set[int]:
        """All nodes with the operator and the attributes of one of these."""
        kinds = [(node.op_type, list(node.attribute)) for node in self._model.graph.node]
        failing = [kinds[index] for index in indices]
        return {index for index, kind in enumerate(kinds) if kind in failing}

    def _cut(self) -> Chain | None:
        while split := self._splitter.split(self._blocked):
            answer = self._judge.make(CutChain(self._start.trial, self._scratch, split))
            if isinstance(answer, Chain):
                return answer
            if answer <= self._blocked:
                break
            self._blocked |= answer
        return None
