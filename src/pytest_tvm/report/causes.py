"""Failures grouped by root cause, and missing operators ranked by the models they block."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from pytest_tvm.core.result import Result, Status


@dataclass(frozen=True)
class Cause:
    cases: list[Result]
    #: The case that stands for the rest.
    example: Result
    models: int
    is_known: bool


@dataclass(frozen=True)
class MissingOperator:
    op: str
    models: list[str]
    #: How many of those models lack no other operator.
    sole_blocker_of: int
    tvm_versions: list[str]


def cause_key(case: Result) -> Hashable:
    return case.cause or (case.status, case.message)


def best_example(cases: list[Result]) -> Result:
    return min(cases, key=lambda case: (not case.reproducer, case.baseline == "known"))


def count_models(cases: Iterable[Result]) -> int:
    return len({case.model for case in cases})


def group_by_cause(cases: Iterable[Result]) -> list[Cause]:
    """Causes with news come first, then those that reach the most models."""
    groups: dict[Hashable, list[Result]] = defaultdict(list)
    for case in cases:
        if case.status.is_red:
            groups[cause_key(case)].append(case)
    causes = [
        Cause(g, best_example(g), count_models(g), all(case.baseline == "known" for case in g))
        for g in groups.values()
    ]
    return sorted(causes, key=lambda c: (c.is_known, -c.models, -len(c.cases), c.example.id))


def rank_missing_operators(cases: Iterable[Result]) -> list[MissingOperator]:
    blocked: dict[str, list[Result]] = defaultdict(list)
    lacked_by: dict[str, set[str]] = defaultdict(set)
    for case in cases:
        if case.status is Status.UNSUPPORTED:
            for op in case.unsupported_ops:
                blocked[op].append(case)
                lacked_by[case.model].add(op)
    operators = []
    for op, group in blocked.items():
        models = sorted({case.model for case in group})
        alone = sum(len(lacked_by[model]) == 1 for model in models)
        operators.append(MissingOperator(op, models, alone, sorted({case.tvm for case in group})))
    return sorted(operators, key=lambda o: (-len(o.models), -o.sole_blocker_of, o.op))
