"""The other build of TVM, with which --tvm-against compares each case."""

from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvm.core.result import BaselineVerdict, Status
from pytest_tvm.core.symptom import Symptom
from pytest_tvm.core.toolchain import Installation
from pytest_tvm.core.trial import Trial


@dataclass(frozen=True)
class Rival:
    installation: Installation
    #: Whether the two builds make the same machine code of equal lowered modules.
    is_alike_after_lowering: bool

    def taking(self, trial: Trial) -> Trial:
        return replace(trial, toolchain=replace(trial.toolchain, tvm=self.installation))


@dataclass(frozen=True)
class OnRival:
    """How a trial goes on the other build."""

    status: Status
    message: str = ""
    symptom: Symptom | None = None
    #: Whether it gets past the sample that fails here, and fails only on a later one.
    fails_later: bool = False

    def standing_of(self, here: Symptom) -> BaselineVerdict:
        """Words and statements differ between builds, so only what a user would notice counts."""
        if self.symptom is None or self.fails_later:
            return "new"
        return "known" if _noticed(here) == _noticed(self.symptom) else "changed"


@dataclass(frozen=True)
class Whereabouts:
    """The files of the TVM that a worker has loaded."""

    package: Path
    #: By name.
    libraries: dict[str, Path]


@dataclass(frozen=True)
class Stage:
    """A module on its way through TVM."""

    #: "import", or the pass that gave it.
    name: str
    digest: int
    text: str


def _noticed(symptom: Symptom) -> object:
    return symptom.status, symptom.op, symptom.raised and symptom.raised.error
