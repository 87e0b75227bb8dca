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
    if not (around := _statements_around(file, line)):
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


def function_at(file: str, line: int) -> str:
    """Such as "Resize._impl_v18". Empty if no `def` holds that line."""
    around = _statements_around(file, line)
    return ".".join(s.name for s in around if isinstance(s, ast.FunctionDef | ast.ClassDef))


def line_of_def(file: str, first: int) -> int:
    """The line of the `def` that follows the decorators which begin at `first`."""
    lines = enumerate(linecache.getlines(file)[first - 1 :], first)
    return next((number for number, line in lines if line.lstrip().startswith("def ")), first)


def registration_of(name: str, file: str) -> tuple[int, str] | None:
    """The line and the name of what `f("name", …)` or `@f("name")` registers at the top level."""
    for statement in top_level(file) if f'"{name}"' in "".join(linecache.getlines(file)) else ():
        match statement:
            case ast.FunctionDef(decorator_list=calls, name=function):
                pass
            case ast.Expr(value=ast.Call(args=[_, registered]) as call):
                calls, function = [call], ast.unparse(registered).partition("(")[0]
            case _:
                continue
        firsts = (each.args[0] for each in calls if isinstance(each, ast.Call) and each.args)
        if any(isinstance(each, ast.Constant) and each.value == name for each in firsts):
            return statement.lineno, function
    return None


def _statements_around(file: str, line: int) -> list[ast.stmt]:
    """The outermost first."""
    around: list[ast.stmt] = []
    inside = top_level(file)
    while found := next((s for s in inside if s.lineno <= line <= (s.end_lineno or 0)), None):
        around.append(found)
        inside = _statements_in(found)
    return around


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
