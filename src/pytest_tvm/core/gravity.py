"""How much a fault matters to those who would mend it."""

import re
from collections.abc import Collection

from pytest_tvm.core.result import Gravity, Status

NAN_NOTE = "only the handling of NaN differs"
#: How TVM's frontend words a refusal that it means. An internal check is never one.
_STATED_LIMIT = re.compile(
    r"NotImplementedError\b|(?:ValueError|AssertionError|OpAttribute\w+): .*?(?i:"
    r"\b(?:not (?:yet |currently )?support|(?:is|are|currently) unsupported|only\b.*\bsupport"
    r"|support(?:s|ed) only|requires a statically|must be a constant|must be \w+ for relax"
    r"|cannot handle))"
)


def gravity_of(status: Status, message: str, notes: Collection[str]) -> Gravity:
    if status is Status.MISMATCH:
        return Gravity.NAN_ONLY if NAN_NOTE in notes else Gravity.WRONG_RESULT
    if status is Status.IMPORT_ERROR and _STATED_LIMIT.match(message):
        return Gravity.STATED_LIMIT
    by_status = {Status.CRASH: Gravity.CRASH, Status.UNSUPPORTED: Gravity.UNSUPPORTED}
    return by_status.get(status, Gravity.ERROR)
