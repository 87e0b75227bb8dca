"""Copies of TVM's Python package in which one file is edited, as a nightly's may be."""

import importlib.util
from pathlib import Path

FRONTEND = "relax/frontend/onnx/onnx_frontend.py"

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


def copy_of_tvm(folder, edits, appended="", file=FRONTEND):
    """Gives the folder for `sys.path`. All files but that one are links."""
    file = Path("tvm", file)
    original = Path(importlib.util.find_spec("tvm").origin).parents[1]
    for parent in reversed(file.parents[:-1]):
        (folder / parent).mkdir(parents=True)
        for each in (original / parent).iterdir():
            inner = parent / each.name
            if inner not in (file, *file.parents, file.with_name("__pycache__")):
                (folder / inner).symlink_to(each)
    source = (original / file).read_text(encoding="utf-8")
    for old, new in edits.items():
        source = source.replace(old, new)
    (folder / file).write_text(source + appended, encoding="utf-8")
    return folder
