"""Reading the Python statement at which a traceback ends."""

import ast
import copy
import functools
import linecache
from typing import NamedTuple


class Skeleton(NamedTuple):
    """What is left of a statement without its message, and without the names of what it calls."""

    statement: str
    #: The condition of the nearest `if` around it.
    guard: str


def text(file: str, first: int | None, last: int | None) -> str:
    """Those lines, with single spaces."""
    return " ".join("".join(linecache.getlines(file)[(first or 1) - 1 : last or 0]).split())


@functools.cache
def top_level(file: str) -> list[ast.stmt]:
    """Empty if the file's source is not at hand."""
    try:
        return ast.parse("".join(linecache.getlines(file))).body
    except SyntaxError:  # it was edited after it was imported
        return []


def skeleton_at(file: str, line: int) -> Skeleton | None:
    """`if k < 0: raise ValueError("bad k")` gives "raise" and "k < 0"."""
    around: list[ast.stmt] = []
    inside = top_level(file)
    while found := next((s for s in inside if s.lineno <= line <= (s.end_lineno or 0)), None):
        around.append(found)
        inside = _statements_in(found)
    if not around:
        return None
    *outer, statement = around
    guard = ""
    for each, inner in zip(outer, around[1:], strict=True):
        if isinstance(each, ast.If):
            guard = ("" if inner in each.body else "not ") + _without_names(each.test)
    if isinstance(statement, ast.Raise):
        return Skeleton("raise", guard)
    # Of an `assert`, an `if` or a `for`, only the head counts.
    head = getattr(statement, "test", None) or getattr(statement, "iter", None) or statement
    return Skeleton(_without_names(head), guard)


def _statements_in(node: ast.AST) -> list[ast.stmt]:
    return [
        each
        for child in ast.iter_child_nodes(node)
        if not isinstance(child, ast.expr)
        for each in ([child] if isinstance(child, ast.stmt) else _statements_in(child))
    ]


def _without_names(node: ast.AST) -> str:
    node = copy.deepcopy(node)
    for each in ast.walk(node):
        match each:
            case ast.Call(func=ast.Name() as function):
                function.id = "_"
            case ast.Call(func=ast.Attribute() as method):
                method.attr = "_"
    return ast.unparse(node)
