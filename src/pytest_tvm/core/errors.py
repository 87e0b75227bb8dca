"""The errors that say whose fault something is."""

import difflib
import errno
import os
from collections.abc import Iterable

OUR_BUG = "This is a bug in pytest-tvm, not in TVM or the model. Please report it"


class UsageError(Exception):
    """An option, a settings file or a stored file is wrong. The text names the fix."""


class CaseUsageError(UsageError):
    """One case's target or pipeline is wrong. Other cases may still run."""


class InvalidModelError(Exception):
    """One model's file, data or settings are broken. The rest of the zoo still runs."""


class PluginError(Exception):
    """A bug in pytest-tvm itself."""


def is_disk_full(message: str) -> bool:
    """By its words, since the error may be a C++ compiler's or TVM's."""
    return any(os.strerror(code) in message for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def full_disk() -> UsageError:
    return UsageError(
        "The disk that holds the temporary files is full, so no case can be checked. "
        "Free some space, or point TMPDIR at another disk."
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the nearest real one."""
    names = sorted(set(known))
    if not names:
        return ""
    lowered = {known_name.lower(): known_name for known_name in names}
    nearest = difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=0.4)
    if nearest:
        return f" Did you mean {lowered[nearest[0]]!r}?"
    return f" Known: {', '.join(map(repr, names[:8]))}{', …' if len(names) > 8 else ''}."
