"""Checking the next cases on spare cores. Nothing of it shows before a case's turn."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from pytest_tvm.core.case import Case
from pytest_tvm.core.rewrites import parse_rewrite
from pytest_tvm.engine.trials import Trials
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.isolation.tasks import Task
from pytest_tvm.zoo.plan import Model

#: Cases differ in length, so each core has a few in reach.
_SERIES_FOR_EACH_CORE = 4

T = TypeVar("T")
Planned = tuple[Model, Case]


class _Series(Generic[T]):
    """The opsets of one case. One worker takes them all, since they may share a build."""

    def __init__(
        self,
        pool: Pool,
        planned: list[Planned],
        check: Callable[[Trials, Model, Case], T],
        go_on: Callable[[T], None],
    ) -> None:
        self._pool = pool
        self._trials = Trials(pool)
        self._go_on = go_on
        self._is_wanted = True
        self._has_begun = threading.Event()
        self.ids = [case.id for _, case in planned]
        self._checks = {
            case.id: Task(functools.partial(check, self._trials, model, case))
            for model, case in planned
        }
        self.task = Task(self._run)

    def take(self, case: Case) -> T | None:
        """Call it only once a core has the series. A rerun of a test runs the case again."""
        self._has_begun.wait()
        task = self._checks.pop(case.id, None)
        return self._pool.result(task) if task else None

    def drop(self) -> None:
        """Its files go once no core works on them."""
        self._is_wanted = False
        self.task.cancel()
        self.task.future.add_done_callback(lambda _: self._trials.clear())

    def _run(self) -> None:
        tasks = [each for each in self._checks.values() if each.claim()]
        self._has_begun.set()
        for task in tasks:
            if self._is_wanted:
                task.run()
            if self._is_wanted and not task.future.exception():
                self._go_on(task.future.result())


class Ahead(Generic[T]):
    """Hands the cases that come next to the pool, and their verdicts back in their turn."""

    def __init__(self, pool: Pool, go_on: Callable[[T], None]) -> None:
        """`go_on` is what else a core may do for a case that it has checked."""
        self._pool = pool
        self._go_on = go_on
        self._series: dict[str, _Series[T]] = {}

    def expect(
        self,
        upcoming: Iterable[Planned],
        check: Callable[[Trials, Model, Case], T],
        has_room: Callable[[Model, Model], bool],
    ) -> None:
        """`upcoming` begins with the case whose turn it is. It is read only as far as needed."""
        groups = itertools.groupby(upcoming, lambda planned: _without_opset(planned[1]))
        reach = _SERIES_FOR_EACH_CORE * self._pool.cores if self._pool.cores > 1 else 0
        near = [list(group) for _, group in itertools.islice(groups, reach)]
        ids = {case.id for group in near for _, case in group}
        kept = {each for name, each in self._series.items() if name in ids}
        for series in set(self._series.values()) - kept:
            self._drop(series)
        for before, group in itertools.pairwise(near):
            (model, case), (present, present_case) = group[0], near[0][0]
            if present_case.measure or not (model is present or has_room(present, model)):
                break
            is_new = all(each.id not in self._series for _, each in group)
            if is_new and _may_run_unasked(case) and has_room(before[0][0], model):
                series = _Series(self._pool, group, check, self._go_on)
                self._series |= dict.fromkeys(series.ids, series)
                self._pool.offer(series.task)

    def take(self, case: Case) -> T | None:
        """Waits for the core that has the case. None if no core has taken it."""
        if (series := self._series.get(case.id)) is None:
            return None
        if series.task.owner:
            return series.take(case)
        self._drop(series)
        return None

    def _drop(self, series: _Series[T]) -> None:
        series.drop()
        self._series = {name: each for name, each in self._series.items() if each is not series}


def _without_opset(case: Case) -> object:
    return case.label, case.shape_mode, case.shape_sets, case.toolchain, case.rewrite


def _may_run_unasked(case: Case) -> bool:
    """Whether nobody could tell that it ran early."""
    is_users = any(step.is_users for step in parse_rewrite(case.rewrite))
    is_plain = not (case.settled or case.explore or case.measure or is_users)
    return is_plain and case.toolchain.is_self_contained
