"""Cases that pytest ends by itself: a timeout, a fixture's error, an assert, a skip mark."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

import msgspec
import pytest

from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import OUR_BUG, UsageError, is_our_file, is_ours
from pytest_tvm.core.result import Gravity, Result, Status
from pytest_tvm.core.text import shorten
from pytest_tvm.core.trial import Sample
from pytest_tvm.plugin.selection import planned_case


@dataclass(frozen=True)
class Seen:
    """A case whose outputs in TVM a test has read."""

    case: Case
    result: Result
    samples: list[Sample]


def ending_of(
    item: pytest.Item,
    call: pytest.CallInfo[None],
    report: pytest.TestReport,
    results: Mapping[str, Result],
) -> Result | None:
    """A result for what pytest reports, unless the test's `results` so far account for it."""
    reason = shorten(call.excinfo.exconly() if call.excinfo else report.longreprtext, 300)
    planned = planned_case(item)
    if report.skipped and planned and not results:
        status, message = Status.SKIPPED, f"by pytest: {reason}"
    elif not report.failed or any(map(_is_news, results.values())):
        return None
    elif reason.startswith("Failed: Timeout"):
        status, message = Status.TIMEOUT, f"pytest-timeout ended the test. {reason}"
    elif call.excinfo and _is_our_bug(call.excinfo.value):
        status, message = Status.PLUGIN_ERROR, f"{OUR_BUG}: {reason}"
    else:
        status, message = Status.INVALID_MODEL, f"The test failed in its {report.when}: {reason}"
    result = results.get(item.nodeid)
    if result:
        note = f"the comparison with onnxruntime gave {result.status}"
        result = msgspec.structs.replace(
            result, notes=[note], stage=None, gravity=None, cause=None, culprit=None, differences=[]
        )
    elif planned:
        model, case = planned
        result = Result(
            id=item.nodeid,
            model=case.label,
            opset=case.opset or (model.signature.opset if model.signature else None),
            shape_mode=case.shape_mode,
            target=case.toolchain.target,
            pipeline=case.toolchain.pipeline,
            status=status,
        )
    return msgspec.structs.replace(
        result or Result(id=item.nodeid, model=item.nodeid, status=status),
        status=status,
        message=message,
        log=report.longreprtext[-8000:] if report.failed else "",
        provisional=report.failed,
        excused=report.skipped,
    )


def rejection_of(
    item: pytest.Item, call: pytest.CallInfo[None], ending: Result, seen: Seen
) -> Result | None:
    """The `ending` as a mismatch of the case that was `seen`, if a check of the test's failed."""
    error = call.excinfo if call.when == "call" and ending.status is Status.INVALID_MODEL else None
    if not (error and error.errisinstance((AssertionError, pytest.fail.Exception))):
        return None
    # The plugin's own refusals fail a test too.
    frames = [each for each in error.traceback if not is_our_file(str(each.path))]
    if isinstance(error.value, pytest.fail.Exception) and is_our_file(
        str(error.traceback[-2].path)
    ):
        return None
    own = [each for each in frames if each.path == item.path] or frames
    place = f"{PurePath(own[-1].path).name}:{own[-1].lineno + 1}"
    reason = shorten(" ".join(error.exconly(tryshort=True).split()), 300)
    return msgspec.structs.replace(
        seen.result,
        status=Status.MISMATCH,
        message=f"your own check in {item.name} ({place}) rejects TVM's outputs: {reason}",
        notes=[f"the comparison with onnxruntime gave {seen.result.status}"],
        stage="compare",
        gravity=Gravity.WRONG_RESULT,
        cause=None,
        culprit=None,
        findings=[],
        differences=[],
        reduction=None,
        log=ending.log,
        provisional=True,
    )


def _is_our_bug(error: BaseException) -> bool:
    """A wrong argument to one of our public functions is refused with a ValueError or TypeError."""
    is_refusal = isinstance(error, ValueError | TypeError | UsageError | pytest.UsageError)
    return isinstance(error, Exception) and is_ours(error) and not is_refusal


def _is_news(result: Result) -> bool:
    return result.status.is_red and result.baseline != "known"
