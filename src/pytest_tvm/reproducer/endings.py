"""The ways in which a run of repro.py may end that count as its fault."""

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status

_STAGES = ("import", "compile", "run", "compare")
_CRASHES_AT_RUN_TIME = ["run: crashed", "compare: crashed"]  # a damaged heap may show late
_WRONG = {"shape": "shape", "dtype": "dtype", "count": "structure", "type": "structure"}


def endings_of(finding: Finding, *, is_remote: bool) -> list[str]:
    """How the script's line "stage: what happened" begins. No wording of TVM's is part of it."""
    stage, status = finding.position.stage, finding.status
    if status is Status.TIMEOUT:  # the stage in which a limit strikes is chance
        return [f"{each}: timed out" for each in _STAGES]
    if status is Status.OUT_OF_MEMORY:
        ways = ("out of memory", "TVM raised MemoryError", "crashed")
        return [f"{each}: {way}" for each in _STAGES for way in ways]
    if status is Status.MISMATCH:
        kinds = dict.fromkeys(_WRONG.get(each.kind, "values") for each in finding.differences)
        wrong = [f"compare: wrong {kind}" for kind in kinds]
        # Wrong values may be read out of bounds, which crashes on another day.
        return wrong + (_CRASHES_AT_RUN_TIME if "values" in kinds else [])
    if stage in ("import", "compile"):
        if status is Status.CRASH:
            return [f"{stage}: crashed"]
        where = f" at {finding.symptom.op}" if finding.symptom.op else ""
        return [f"{stage}: TVM raised {finding.error}{where}."]
    # Any other trouble with an upload is the device's.
    upload = ["upload: TVM raised"] if "undefined symbol" in finding.message else []
    if status is Status.CRASH:  # reading out of bounds may also raise, or give wrong values
        return [*upload, *_CRASHES_AT_RUN_TIME, "run: TVM raised", "compare: wrong values"]
    # RPC does not keep the class of an exception.
    return [*upload, "run: TVM raised" if is_remote else f"run: TVM raised {finding.error}."]
