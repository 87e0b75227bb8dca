"""What a look inside a passing trial gives."""

import enum
from dataclasses import dataclass

from pytest_tvm.core.trial import Trial


class Cover(enum.Enum):
    """What keeps a node's result from the comparison. Each value is a note for its finding."""

    GATE = "these inputs do not carry its error to the model's outputs, so it was made an output"
    SCALE = "larger values in the same output hide it, so its part was made an output"
    UNTAKEN_BRANCH = "it lies in a branch that these inputs do not take, which was run alone"
    TAKEN_BRANCH = "it lies in a branch, which was run alone"

    @property
    def is_branch(self) -> bool:
        return self in (Cover.UNTAKEN_BRANCH, Cover.TAKEN_BRANCH)


@dataclass(frozen=True)
class Lead:
    """A trial whose outputs would show what the case's do not."""

    cover: Cover
    trial: Trial
    #: The sample of the case's trial that it is made from.
    sample: int
    #: For a branch: how many of the model's nodes it stands for.
    nodes: int = 0


@dataclass(frozen=True)
class Inside:
    #: In how many nodes a fault would have shown, leaving out those of the leads.
    shown: int
    #: How many nodes some input could bring to an output.
    total: int
    leads: tuple[Lead, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hidden:
    """Says of a finding that it was found by following a lead."""

    cover: Cover
    #: The trial that passed.
    whole: Trial
    sample: int
