"""Where a fault lies, and how that was found out."""

import enum
from dataclasses import dataclass, field

from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.imported import RelaxTypes


class Method(enum.Enum):
    #: The finding, or the baseline, named the culprit, and nothing was cut.
    AS_SEEN = enum.auto()
    #: Cutting ended before every node that is left was needed.
    UNFINISHED = enum.auto()
    CUT = enum.auto()


@dataclass(frozen=True)
class Location:
    """What `locate` gives, and what naming, reducing and looking behind the fault start from."""

    #: The fault as the trial showed it.
    seen: Finding
    #: With its culprit. Its finding is a plainer one than `seen` where that only follows from it.
    diagnosis: Diagnosis
    #: That finding in the smallest model so far.
    smallest: Finding
    method: Method = Method.AS_SEEN
    seconds: float = 0.0
    #: The first pass after which the outputs are wrong.
    wrong_pass: str | None = None
    #: The first operator after the coarse cuts alone. 70f5ec0 named causes after it.
    coarse_op: str | None = None
    #: The operator that 5c7d92b took for the culprit.
    former_op: str | None = None
    #: Of the values in `smallest`, if the search for the culprit has asked for them.
    types: RelaxTypes = field(default_factory=dict)
