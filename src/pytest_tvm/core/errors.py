"""The errors that say whose fault something is."""

import contextlib
import difflib
import errno
import functools
import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

OUR_BUG = "This is a bug in pytest-tvm, not in TVM or the model. Please report it"


class UsageError(Exception):
    """An option, a settings file or a stored file is wrong. The text names the fix."""


class CaseUsageError(UsageError):
    """One case's target or pipeline is wrong. Other cases may still run."""


class SourceError(UsageError):
    """A source of models is wrong. `problem` says how, for a caller that has no --tvm-models."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"--tvm-models: {self.problem}"


class InvalidModelError(Exception):
    """One model's file, data or settings are broken. The rest of the zoo still runs."""


class PluginError(Exception):
    """A bug in pytest-tvm itself."""


class RewriteError(Exception):
    """A rewrite or an opset conversion cannot be done on this model. The text says why."""


def traceback_of(bug: Exception) -> str:
    """Where a bug of ours struck: in a worker, or in this process."""
    return str(bug) if isinstance(bug, PluginError) else "".join(traceback.format_exception(bug))


@functools.cache
def is_our_file(filename: str) -> bool:
    return PurePath(filename).is_relative_to(PurePath(__file__).parents[1])


def is_ours(error: BaseException) -> bool:
    """Whether a line of this package raised it, and not a library or the user's code."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return is_our_file(frame.f_code.co_filename)


@contextlib.contextmanager
def foreign_errors(convert: Callable[[Exception], Exception]) -> Iterator[None]:
    """Raises `convert(error)` for whatever a library or the user's code raises in the block.

    Their errors have no common base. One from a line of ours, such as a typo in an argument or
    in a callback, goes through as it is, and so ends as a `plugin-error`.
    """
    try:
        yield
    except Exception as error:
        if is_ours(error) or is_disk_full(str(error)):
            raise
        raise convert(error) from error


def is_disk_full(message: str) -> bool:
    """By its words, since the error may be a C++ compiler's or TVM's."""
    return any(os.strerror(code) in message for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def full_disk() -> UsageError:
    return UsageError(
        "The disk that holds the temporary files is full, so no case can be checked. "
        "Free some space, or point TMPDIR at another disk."
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the nearest real one, or lists them."""
    names = sorted(set(known))
    if not names:
        return ""
    listed = f" Known: {', '.join(map(repr, names[:8]))}{', …' if len(names) > 8 else ''}."
    return did_you_mean(name, names) or listed


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question that names the nearest real one. Empty if none is near."""
    lowered = {known_name.lower(): known_name for known_name in known}
    nearest = difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=0.4)
    return f" Did you mean {lowered[nearest[0]]!r}?" if nearest else ""
