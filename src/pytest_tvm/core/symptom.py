"""How a trial fails, as facts that stay the same for one bug.

`str()` of each is the text that cause ids hash, so it must never change.
"""

from dataclasses import dataclass, field

from pytest_tvm.core.result import Status
from pytest_tvm.core.source import Place

#: Stands for a pass where compiling fails outside any.
CODEGEN = "codegen"


@dataclass(frozen=True)
class SharedCode:
    """A statement that several converters run, since it is in a base class or was copied."""

    #: Such as "Reduce".
    name: str
    statement: str


@dataclass(frozen=True)
class Raised:
    """TVM raised an exception. Only the first five fields say whether two are the same."""

    #: The exception's class.
    error: str
    #: The Python function, or the C++ file.
    place: str
    #: The statement that raised, or the words of the message that no name or size changes.
    words: str
    #: The pass, if it was compiling.
    step: str | None = None
    #: The Relax operator at which the error surfaced. One bug can surface at several, so this
    #: is no part of its cause, but it keeps a reduction from drifting to another bug.
    site: str | None = None
    #: A digest of what stays when TVM renames a function or rewords a message.
    way: str = field(default="", compare=False)
    #: Whether the statement is a `raise` or an `assert`, and so a check that someone wrote.
    is_deliberate: bool = field(default=False, compare=False)
    #: Whether a check in the frontend says that it does not support this.
    is_stated_limit: bool = field(default=False, compare=False)
    #: Whether the importer refused a Shape's result, before it called any converter.
    refuses_shape: bool = field(default=False, compare=False)
    #: Whether it came from TOPI, the code that lowers operators.
    in_lowering: bool = field(default=False, compare=False)
    #: Whether a Relax operator's type check refused the call that it was given.
    refuses_call: bool = field(default=False, compare=False)
    shared: SharedCode | None = field(default=None, compare=False)
    #: Its last statements in TVM's converters, legalizations and TOPI.
    places: tuple[Place, ...] = field(default=(), compare=False)
    #: The message in a few words.
    gist: str = field(default="", compare=False)
    #: The place and the words, had the frames that unpack a C++ call's arguments counted.
    unpacker: tuple[str, str] | None = field(default=None, compare=False)

    @property
    def check(self) -> str:
        """What raised, under whichever pass."""
        return f"{self.error} in {self.place}: {self.words}"

    def __str__(self) -> str:
        return f"{self.step}: {self.check}" if self.step else self.check


@dataclass(frozen=True)
class Died:
    """The process crashed, or broke a limit."""

    stage: str
    #: A signal's name, "exit code N", or what became of a device. None at a limit.
    signal: str | None = None
    #: The pass or the kernel. None at a limit, which strikes in any by chance.
    step: str | None = None

    def __str__(self) -> str:
        return f"{self.signal} in {self.stage} {self.step}" if self.signal else self.stage


@dataclass(frozen=True)
class Differs:
    """TVM ran, and its result is wrong."""

    #: A `Difference.kind`, or one of those below.
    kind: str

    def __str__(self) -> str:
        return self.kind


ONLY_NAN = Differs("nan")
#: The values are right, but a Shape of them is not.
DECLARED_SHAPE = Differs("declared shape")
#: The user's own comparison rejects the outputs.
OBJECTION = Differs("pytest_tvm_compare")


@dataclass(frozen=True)
class Symptom:
    """How a trial fails, free of paths, addresses, node names, sizes and seeds."""

    status: Status
    #: None for an operator that TVM lacks.
    how: Raised | Died | Differs | None = None
    op: str | None = None
    #: What sets this use of the operator apart from other uses, such as "mode=cubic".
    traits: tuple[str, ...] = ()

    @property
    def raised(self) -> Raised | None:
        return self.how if isinstance(self.how, Raised) else None

    @property
    def signal(self) -> str | None:
        return self.how.signal if isinstance(self.how, Died) else None

    def covers(self, other: "Symptom") -> bool:
        """Whether that is the same fault. It may know the operator where this does not."""
        if (self.status, self.how) != (other.status, other.how):
            return False
        return self.op is None or (self.op, self.traits) == (other.op, other.traits)
