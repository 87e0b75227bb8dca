"""What the source of TVM's ONNX frontend says about its converters."""

import ast
import functools
import linecache
import re
from typing import Any, NamedTuple

from tvm.relax.frontend.onnx import onnx_frontend


class _Definition(NamedTuple):
    #: With single spaces.
    text: str
    #: None for a function.
    bases: frozenset[str] | None


def converters() -> dict[str, Any]:
    """By operator. Empty if TVM's table has moved."""
    table = getattr(onnx_frontend, "_get_convert_map", None)
    return dict(table()) if table else {}


def sharers_of(statement: str) -> str | None:
    """A name for the converters that run a statement, if it is in a base class or is copied."""
    classes = {name: each for name, each in _definitions().items() if each.bases is not None}
    copies = [name for name, each in classes.items() for _ in range(each.text.count(statement))]
    owners = sorted(set(copies))
    is_inherited = any(each.bases and each.bases.intersection(owners) for each in classes.values())
    if len(copies) < 2 and not is_inherited:
        return None
    # ReduceMax and ReduceMin share "Reduce".
    firsts = {re.split("(?<=[a-z])(?=[A-Z])", owner)[0] for owner in owners}
    return owners[0] if len(owners) == 1 else firsts.pop() if len(firsts) == 1 else "converters"


def unread_attributes(op: str, names: frozenset[str]) -> frozenset[str]:
    """Those that stand in quotes neither in the converter, nor in its bases or what it calls."""
    definitions, name = _definitions(), getattr(converters().get(op), "__name__", "")
    if name not in definitions:
        return frozenset()
    reached = [name]
    for each in reached:
        found = definitions[each]
        called = re.findall(r"(?<![\w.])(\w+)[(.]", found.text)
        reached += sorted(definitions.keys() & {*called, *(found.bases or ())} - {*reached})
    text = " ".join(definitions[each].text for each in reached)
    return frozenset(each for each in names if f'"{each}"' not in text)


@functools.cache
def _definitions() -> dict[str, _Definition]:
    lines = linecache.getlines(onnx_frontend.__file__)
    return {
        each.name: _Definition(
            " ".join("".join(lines[each.lineno : each.end_lineno]).split()),
            frozenset(map(ast.unparse, each.bases)) if isinstance(each, ast.ClassDef) else None,
        )
        for each in ast.parse("".join(lines)).body
        if isinstance(each, ast.ClassDef | ast.FunctionDef)
    }
