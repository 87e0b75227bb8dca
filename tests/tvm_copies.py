"""Copies of TVM's Python package in which the ONNX frontend is edited, as a nightly's may be."""

import importlib.util
from pathlib import Path

_FRONTEND = Path("tvm/relax/frontend/onnx/onnx_frontend.py")

#: New names and new words, and no change of behaviour.
RENAMED = {
    "_construct_nodes": "_build_nodes",
    "_convert_subgraph": "_build_branch",
    "_get_convert_map": "_converters",
    "get_constant": "_as_constant",
    "operators are not supported for frontend ONNX": "have no converter",
    "cannot handle ShapeExpr inputs": "reads a shape",
    'ValueError("': 'ValueError("Sorry: ',
    "has a symbolic extent": "has an unknown size",
    "Only constant axes": "Only fixed axes",
}


def copy_of_tvm(folder, edits, appended=""):
    """Gives the folder for `sys.path`. All files but the frontend's are links."""
    original = Path(importlib.util.find_spec("tvm").origin).parents[1]
    for parent in reversed(_FRONTEND.parents[:-1]):
        (folder / parent).mkdir(parents=True)
        for each in (original / parent).iterdir():
            inner = parent / each.name
            if inner not in (_FRONTEND, *_FRONTEND.parents, _FRONTEND.with_name("__pycache__")):
                (folder / inner).symlink_to(each)
    source = (original / _FRONTEND).read_text(encoding="utf-8")
    for old, new in edits.items():
        source = source.replace(old, new)
    (folder / _FRONTEND).write_text(source + appended, encoding="utf-8")
    return folder
