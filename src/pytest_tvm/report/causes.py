"""Failures grouped by root cause, and missing operators ranked by the models they block."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import msgspec

from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.result import Fault, Gravity, Result, Status


@dataclass(frozen=True)
class Cause:
    """The cases that share a fault, each seen as if that were its only one."""

    cases: list[Result]
    #: The case that stands for the rest.
    example: Result
    models: int
    is_known: bool
    #: How many of those models have no other fault.
    frees: int

    @property
    def gravity(self) -> Gravity:
        return _gravity(self.example)

    @property
    def is_generated(self) -> bool:
        """Whether only generated graphs have it."""
        return all(is_generated(case.model) for case in self.cases)


@dataclass(frozen=True)
class MissingOperator:
    """An operator for which TVM has no converter."""

    op: str
    models: list[str]
    #: How many of those models have no other fault.
    sole_blocker_of: int
    tvm_versions: list[str]


def each_fault(case: Result) -> list[Result]:
    """The case once for each of its faults, as if that were its first."""
    if len(case.findings) < 2:
        return [case]
    first, *later = case.findings
    shared = [name for name in Fault.__struct_fields__ if name in Result.__struct_fields__]
    rest = msgspec.structs.replace(case, log="", remedies=[], unsupported_ops=[])
    return [
        msgspec.structs.replace(case, baseline=first.baseline),
        *(msgspec.structs.replace(rest, **{n: getattr(each, n) for n in shared}) for each in later),
    ]


def cause_key(case: Result) -> Hashable:
    return case.cause or (case.status, case.message)


def _gravity(case: Result) -> Gravity:
    return case.gravity or Gravity.of(case.status)


def precedence(cases: list[Result]) -> int:
    """What blocks the user's own models leads, then generated faults by gravity. NaN is last."""
    gravity = _gravity(cases[0])
    is_ranked = gravity is Gravity.NAN_ONLY or all(is_generated(case.model) for case in cases)
    return gravity.rank if is_ranked else -1


def best_example(cases: list[Result]) -> Result:
    def flaws(case: Result) -> tuple[object, ...]:
        # A small graph that has this fault first shows it best.
        is_behind = bool(case.findings) and case.findings[0].cause != case.cause
        clutter = (is_behind, len(case.operators)) if is_generated(case.model) else ()
        return not case.reproducer, case.baseline == "known", -len(case.moved), clutter

    return min(cases, key=flaws)


def culprit_operators(cases: Iterable[Result]) -> list[str]:
    """The most frequent first. One cause may show in several."""
    ops = Counter(case.culprit.op for case in cases if case.culprit and case.culprit.op)
    return [op for op, _ in ops.most_common()]


def count_models(cases: Iterable[Result]) -> int:
    return len({case.model for case in cases})


def _obstacle(fault: Result) -> Hashable:
    """What must be mended. A missing operator is one thing, whichever cause it comes under."""
    op = fault.culprit and fault.culprit.op
    return op if op and fault.status is Status.UNSUPPORTED else cause_key(fault)


def _obstacles_by_model(cases: Iterable[Result]) -> dict[str, set[Hashable]]:
    found: dict[str, set[Hashable]] = defaultdict(set)
    for case in cases:
        found[case.model].update(case.unsupported_ops, map(_obstacle, each_fault(case)))
    return found


def group_by_cause(cases: Iterable[Result]) -> list[Cause]:
    """Causes with news come first, then those whose mending would free the most models."""
    groups: dict[Hashable, list[Result]] = defaultdict(list)
    failing = [case for case in cases if case.status.is_red]
    obstacles = _obstacles_by_model(failing)
    for fault in (each for case in failing for each in each_fault(case)):
        groups[cause_key(fault)].append(fault)
    causes = [
        Cause(
            group,
            best_example(group),
            count_models(group),
            is_known=all(case.baseline == "known" for case in group),
            frees=count_models(
                c for c in group if obstacles[c.model] <= own and not is_generated(c.model)
            ),
        )
        for group in groups.values()
        for own in [set(map(_obstacle, group))]
    ]
    return sorted(
        causes,
        key=lambda c: (
            c.is_known,
            precedence(c.cases),
            -c.frees,
            -c.models,
            -len(c.cases),
            c.example.id,
        ),
    )


def rank_missing_operators(cases: Iterable[Result]) -> list[MissingOperator]:
    blocked: dict[str, list[Result]] = defaultdict(list)
    failing = [case for case in cases if case.status.is_red and not is_generated(case.model)]
    obstacles = _obstacles_by_model(failing)
    for case in failing:
        for op in case.unsupported_ops:
            blocked[op].append(case)
    operators = []
    for op, group in blocked.items():
        models = sorted({case.model for case in group})
        alone = sum(obstacles[model] == {op} for model in models)
        operators.append(MissingOperator(op, models, alone, sorted({case.tvm for case in group})))
    return sorted(operators, key=lambda o: (-len(o.models), -o.sole_blocker_of, o.op))
