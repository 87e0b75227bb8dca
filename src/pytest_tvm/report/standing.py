"""What each model's cases say together: it runs, it runs after a rewrite, or it is blocked."""

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_tvm.core.result import Remedy, Report, Result, Status
from pytest_tvm.core.rewrites import NO_REWRITE
from pytest_tvm.report.causes import cause_key, each_fault
from pytest_tvm.report.generated import own_cases


class ModelVerdict(enum.StrEnum):
    """Skipped cases count for nothing."""

    PASSING = "passing"
    REWRITTEN = "passing after a rewrite"
    PARTLY_FAILING = "partly failing"
    FAILING = "failing"
    UNCHANGED = "unchanged"
    UNCHECKED = "unchecked"
    GONE = "gone"


@dataclass(frozen=True)
class Standing:
    """One model."""

    model: str
    verdict: ModelVerdict
    #: One failure for each cause and operator that blocks it as it is.
    faults: list[Result]
    #: What its failing cases need, if each of them has a workaround.
    workarounds: list[Remedy]
    #: Whether its cases were only compiled.
    only_compiles: bool

    @property
    def runs(self) -> bool:
        """As it is. A model that has only become slower does."""
        stands = ModelVerdict.PASSING, ModelVerdict.PARTLY_FAILING, ModelVerdict.FAILING
        return self.verdict in stands and not self.faults

    @property
    def is_blocked(self) -> bool:
        return bool(self.faults) and not self.workarounds


def standings(cases: Iterable[Result]) -> list[Standing]:
    by_model: dict[str, list[Result]] = defaultdict(list)
    for case in cases:
        by_model[case.model].append(case)
    return [standing_of(model, by_model[model]) for model in sorted(by_model)]


def standing_of(model: str, cases: list[Result]) -> Standing:
    checked = [case for case in cases if not case.status.is_skip]
    only_compiles = bool(checked) and all(case.device == "none" for case in checked)
    failing = [case for case in cases if case.status.is_red and case.status is not Status.SLOWER]
    faults = {
        (cause_key(each), each.culprit and each.culprit.op): each
        for case in failing
        for each in each_fault(case)
    }
    workarounds = _workarounds(failing, [case for case in cases if case.status.is_green])
    verdict = ModelVerdict.REWRITTEN if workarounds and not only_compiles else _verdict(cases)
    return Standing(model, verdict, list(faults.values()), workarounds, only_compiles)


def count_verdicts(models: Iterable[Standing]) -> dict[ModelVerdict, int]:
    counts = Counter(each.verdict for each in models)
    return {verdict: counts[verdict] for verdict in ModelVerdict if counts[verdict]}


def workaround_hint(report: Report) -> str:
    """For a baseline that may never have been searched for any, such as one from 0.1.0."""
    known = [
        case for case in own_cases(report) if case.baseline == "known" and case.status.is_fault
    ]
    if not known or report.against is not None or any(case.remedies for case in known):
        return ""
    return "The baseline has no workaround for these failures. An update searches for them."


def _verdict(cases: list[Result]) -> ModelVerdict:
    statuses = {case.status for case in cases}
    if any(status.is_red for status in statuses):
        return ModelVerdict.PARTLY_FAILING if Status.PASSED in statuses else ModelVerdict.FAILING
    if Status.PASSED in statuses:
        return ModelVerdict.PASSING
    if Status.UNCHANGED in statuses:
        return ModelVerdict.UNCHANGED
    return ModelVerdict.UNCHECKED if cases else ModelVerdict.GONE


def _workarounds(failing: list[Result], green: list[Result]) -> list[Remedy]:
    """A case's own, or else the rewrite with which the same case passes in this run."""

    def setting(case: Result) -> object:
        return case.target, case.pipeline, case.opset, case.shape_mode, case.device, case.tvm

    rewritten = {
        setting(case): Remedy(case.rewrite, True, how=f"--tvm-rewrite={case.rewrite}")
        for case in green
        if case.rewrite != NO_REWRITE
    }
    plain = [case for case in failing if case.rewrite == NO_REWRITE]
    if not plain and green:  # a rewrite that breaks the model is not needed either
        is_needed = all(case.rewrite != NO_REWRITE for case in green)
        found: list[Remedy | None] = [*rewritten.values()] * is_needed
    else:
        found = [case.workaround or rewritten.get(setting(case)) for case in plain or failing]
    if not all(found):
        return []
    return list({(each.name, each.how, each.command): each for each in found if each}.values())
