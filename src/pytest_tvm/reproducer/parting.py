"""How the other build of TVM does on a reproducer, and where the two builds' IR parts."""

import contextlib
import difflib
import itertools
from dataclasses import dataclass, replace

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import Stages
from pytest_tvm.core.result import Status
from pytest_tvm.core.rival import Stage
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge

FILE_NAME = "against.diff"


@dataclass(frozen=True)
class Parting:
    """What the two builds make of one reproducer."""

    #: The other build's version, and how the reproducer ends there.
    version: str
    status: Status
    #: "import" or a pass. None if no Relax pass parts them, or if that is not known.
    stage: str | None = None
    diff: str = ""


def parting_of(judge: Judge, finding: Finding) -> Parting | None:
    """None if there is no other build."""
    if judge.rival is None:
        return None
    there = replace(finding, trial=judge.rival.taking(finding.trial))
    parting = Parting(judge.environment(there.trial)["tvm"], judge.on_rival(finding.trial).status)
    with contextlib.suppress(WorkerDiedError):
        stages = (judge.ask(Stages(each)) for each in (there, finding))
        for old, new in itertools.zip_longest(*stages):
            if not (old and new) or (old.digest != new.digest and old.text != new.text):
                return replace(parting, stage=(new or old).name, diff=_diff(old, new))
    return parting


def _diff(old: Stage | None, new: Stage | None) -> str:
    lines = [each.text.splitlines() if each else [] for each in (old, new)]
    names = [f"after {each.name}" if each else "no such module" for each in (old, new)]
    titles = f"the other build, {names[0]}", f"this build, {names[1]}"
    return "\n".join(difflib.unified_diff(lines[0], lines[1], *titles, lineterm="")) + "\n"
