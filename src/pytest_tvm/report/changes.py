"""What moved between two runs, apart from the verdict: the model file or the libraries."""

import re

from pytest_tvm.core.text import quoted

LIBRARIES = ("tvm", "tvm_ffi", "onnx", "onnxruntime")


def model_change(
    old_digest: str, old_inputs: dict[str, str], new_digest: str, new_inputs: dict[str, str]
) -> list[str]:
    if not old_digest or not new_digest or old_digest == new_digest:
        return []
    details = [
        _input_change(name, old_inputs.get(name), new_inputs.get(name))
        for name in old_inputs | new_inputs
        if old_inputs.get(name) != new_inputs.get(name)
    ]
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
