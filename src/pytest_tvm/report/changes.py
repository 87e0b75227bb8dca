"""What moved between two runs, apart from the verdict: the model file or the libraries."""

import math
import re
from collections.abc import Sequence

from pytest_tvm.core.result import Difference, Result
from pytest_tvm.core.text import quoted
from pytest_tvm.report.history import History

LIBRARIES = ("tvm", "tvm_ffi", "onnx", "onnxruntime")
#: A known mismatch is news once its error is this many times the recorded one.
_FAR_WORSE = 10


def error_of(differences: Sequence[Difference]) -> float | None:
    """How far off the worst output is. Infinite for NaN or a wrong shape."""
    return max((math.inf if d.error is None else d.error for d in differences), default=None)


def worsening(old: float | None, new: float | None) -> list[str]:
    is_far_worse = old and new and new > _FAR_WORSE * old
    return [f"its error grew from {old:g} to {new:g}"] if is_far_worse else []


def model_changes(
    history: History, old_digest: str, old_inputs: dict[str, str], now: Result
) -> list[str]:
    if now.model in history.old_paths:
        return [f"this model moved here from {history.old_paths[now.model]}"]
    if not old_digest or old_digest == now.model_sha256:
        return []
    if not now.model_sha256:
        return [] if now.provisional else ["this model file can no longer be read"]
    details = [
        _input_change(name, old_inputs.get(name), now.model_inputs.get(name))
        for name in old_inputs | now.model_inputs
        if old_inputs.get(name) != now.model_inputs.get(name)
    ]
    if opsets := history.opsets.get(now.model):
        details.insert(0, f"its opset went from {opsets[0]} to {opsets[1]}")
    return [f"this model file changed: {'; '.join(details[:3]) or 'its inputs are the same'}"]


def library_changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [
        f"{name} went from {old[name]} to {new[name]}"
        for name in LIBRARIES
        if name in old and name in new and old[name] != new[name]
    ]


def _input_change(name: str, old: str | None, new: str | None) -> str:
    if old is None or new is None:
        return f"input {quoted(name)} was {'added' if old is None else 'removed'}"
    before, after = (re.split(r"[\[,]", each.removesuffix("]")) for each in (old, new))
    changed = [i for i, pair in enumerate(zip(before, after, strict=False)) if len(set(pair)) > 1]
    if len(before) != len(after) or len(changed) != 1 or changed == [0]:
        return f"input {quoted(name)} went from {old} to {new}"
    part = changed[0]
    dim = "the batch dim" if part == 1 and len(before) > 2 else f"dim {part - 1}"
    return f"{dim} of input {quoted(name)} went from {before[part]} to {after[part]}"
